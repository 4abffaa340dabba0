"""`tercet eval`: the perplexity of the hardware's arithmetic, against floating point."""

import argparse
from dataclasses import asdict
from pathlib import Path

from ...support.tables import table
from .. import options, paths

HELP = "measure perplexity on a text, golden against float"
_SHOWN = (
    ("predictions", "predictions", ","),
    ("perplexity", "perplexity", ".3f"),
    ("float perplexity", "float_perplexity", ".3f"),
    ("ratio", "ratio", ".4f"),
    ("KL to float", "kl", ".4f"),
    ("same top token", "top1", ".1%"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    parser.add_argument("--text", type=Path, required=True, metavar="FILE", help="a plain text")
    parser.add_argument(
        "--windows",
        type=options.whole_number(1),
        default=8,
        metavar="N",
        help="how many windows of 512 tokens to score, from the start (default: 8)",
    )
    parser.add_argument(
        "--reference",
        type=paths.MODEL,
        metavar="MODEL",
        help="for an image: the checkpoint to compare with (default: the one it was made from)",
    )


def run(args: argparse.Namespace) -> dict:
    from ...checks.evaluate import evaluate, read_windows
    from ...checks.float_reference import find_reference
    from ...host import load
    from ...model.forward import FloatModel
    from ...model.text.corpus import check_window_count, open_text

    check_window_count(args.windows)
    text = open_text(args.text)
    model, config = options.model_from(args, golden=True)
    windows = read_windows(text, model, config, args.windows)
    reference = find_reference(model, args.model, args.reference)
    floats = FloatModel(reference.model).logits if reference else None
    storage: dict = {"planes": args.planes, "attend_within": args.attend_within}
    with load(model, backend="golden", config=config, draft=None, **storage) as runner:
        result = asdict(evaluate(windows, runner.logits, floats))

    result["ratio"] = result["perplexity"] / result["float_perplexity"] if reference else None
    result["reference"] = reference.name if reference else None
    result["reference_verified"] = reference.verified if reference else None
    if not args.json:
        rows = [
            (label, format(result[key], style))
            for label, key, style in _SHOWN
            if result[key] is not None
        ]
        if reference:
            doubt = "" if reference.verified else " (not known to have the same weights)"
            rows.append(("reference", reference.name + doubt))
        print(table(rows))
    return result
