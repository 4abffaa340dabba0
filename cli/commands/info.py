"""`tercet info`: a model's architecture, how it is stored, and the presets that hold it."""

import argparse
from collections import Counter
from dataclasses import asdict, replace

from ...model.architecture import is_expert, plain_role
from ...spec.settings import preset_name, to_toml
from ...support.progress import notice
from ...support.tables import table
from .. import options

HELP = "show a model's architecture, its storage, and the presets that hold it"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_storage_arguments(parser)
    options.add_template_argument(parser)
    parser.add_argument(
        "--toml", action="store_true", help="print only the configuration, as a file for --config"
    )


def run(args: argparse.Namespace) -> dict:
    from ...compiler.pipeline import open_model, outline
    from ...compiler.summary import summarise
    from ...model.checkpoint import NoWeightsError, read_settings
    from ...model.random import random_model

    try:
        model, config = options.model_from(args)
    except NoWeightsError:
        architecture, text = read_settings(args.model)
        notice(f"{args.model} has no weights, so its storage is worked out from its shape alone")
        stand_in = replace(random_model(args.model, architecture), text=text)
        model = open_model(stand_in, chat_template=args.chat_template)
        config = options.config_from(args)
    if args.toml:
        others = args.given.keys() - {"toml", "json", "config", "set"}
        options.refuse(args, sorted(others), "--toml prints only the configuration")
        if not args.json:
            print(to_toml(config), end="")
        return {"config": asdict(config)}

    result = summarise(outline(model, options.storage_from(args)), config)
    if not args.json:
        _print_architecture(result)
        _print_storage(result["matrices"], result["bytes"])
        _print_fits(result["presets"] | ({} if preset_name(config) else {"this one": result}))
    return result


def _print_architecture(result: dict) -> None:
    shape = result["architecture"]
    norms = ("post_norms", "sub_norms", "qk_norms")
    flags = ("ternary", "int8_activations", *norms, "qkv_bias", "tied_head")
    features = [shape["activation"], *(x.replace("_", " ") for x in flags if shape[x])]
    text = [x.replace("_", " ") for x in ("tokenizer", "chat_template") if result[x]]
    mixers = (f"{count} of {name}" for name, count in Counter(shape["mixers"]).items())
    state = "{value_heads} of {key_size} x {value_size}, {key_heads} for Q and K".format_map(shape)
    experts, within = "{chosen} of {experts}, each of {ffn:,}", result["attend_within"]
    rows = (
        ("model", result["name"]),
        ("family", f"{shape['family']} ({', '.join(features)})"),
        ("weights", f"{result['weights']:,} in matrices"),
        ("layers", ", ".join([str(shape["layers"]), *mixers])),
        ("hidden, FFN", f"{shape['hidden']:,}, {shape['ffn']:,}"),
        (
            "heads",
            f"{shape['heads']} of size {shape['head_size']}, {shape['kv_heads']} for K and V"
            if shape["heads"]
            else "none",
        ),
        *([("recurrent heads", state)] if shape["value_heads"] else []),
        *([("experts", experts.format_map(shape["mixture"]))] if shape["mixture"] else []),
        *([("diffusion", f"blocks of {shape['block_size']}")] if shape["block_size"] else []),
        ("vocabulary", f"{shape['vocab']:,}"),
        ("context", f"{shape['context']:,}"),
        ("windows", _windows(shape["windows"])),
        ("cache", f"{result['key_bits']}-bit keys, {result['value_bits']}-bit values"),
        *([("value pages", f"lossy, with --attend-within {within:g}")] if within else []),
        ("LM head", result["head"]),
        ("draft head", "yes" if result["draft_head"] else "no"),
        ("text", ", ".join(text) or "token ids only"),
        ("stop ids", ", ".join(map(str, result["stop_ids"])) or "none"),
        ("sampling", ", ".join(f"{x} {y:g}" for x, y in result["sampling"].items()) or "greedy"),
    )
    print(table(rows))


def _windows(windows: tuple[int, ...]) -> str:
    counts = Counter(filter(None, windows))
    return ", ".join(f"{size:,} positions in {n} layers" for size, n in counts.items()) or "none"


def _role(role: str) -> str:
    return f"expert {plain_role(role)}" if is_expert(role) else role


def _print_storage(matrices: list[dict], size: int) -> None:
    kinds = Counter(
        (_role(x["role"]), x["rows"], x["columns"], x["planes"], x["scales"]) for x in matrices
    )
    rows = ((role, count, *sizes) for (role, *sizes), count in kinds.items())
    print("\n" + table(rows, ("matrix", "count", "rows", "columns", "planes", "scales a row")))
    print(f"\nimage  {size:,} bytes ({size / 2**20:,.1f} MiB)\n")


def _print_fits(fits: dict[str, dict]) -> None:
    verdicts = (
        f"yes, with a context of {x['context']:,}" if x["fits"] else f"no: {x['reason']}"
        for x in fits.values()
    )
    print(table(zip(fits, verdicts, strict=True)))
