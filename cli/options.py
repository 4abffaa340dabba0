"""The arguments that several commands share, and what they mean."""

import argparse
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ..sim.designs import UNITS
from ..spec.config import MAX_PLANES, Config
from ..spec.presets import DEFAULT_PRESET, PRESETS
from ..spec.sampling import MAX_ADDED_PENALTY, MAX_MARGIN, MAX_PENALTY, MIN_PENALTY
from ..spec.settings import load_config, parse_overrides
from ..support.errors import InputError
from ..support.limits import MAX_CASES, MAX_GRAMMAR_BYTES
from ..support.textfile import read_text
from . import paths
from .values import number, token_ids, variable, whole_number

if TYPE_CHECKING:
    from ..compiler.image import Image
    from ..compiler.lowering.executable import Executable
    from ..compiler.options import CompileOptions
    from ..host.options import Options
    from ..host.runner import Runner
    from ..model.weights import Model
    from ..spec.device import Device


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    """--config and --set. Read them with `config_from`."""
    parser.add_argument(
        "--config",
        type=paths.CONFIG,
        metavar="PRESET|FILE",
        help=f"{', '.join(PRESETS)} or a TOML file (default: {DEFAULT_PRESET}, or an image's own)",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override one key of the configuration; may be repeated",
    )


def add_unit_arguments(parser: argparse.ArgumentParser, default: str | None = "core") -> None:
    """UNIT, --config and --set."""
    parser.add_argument(
        "unit", nargs="?", choices=UNITS, default=default, help=f"(default: {default or 'all'})"
    )
    add_config_arguments(parser)


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """MODEL, --planes, --config and --set. Read them with `model_from`."""
    parser.add_argument(
        "model",
        nargs="?",
        type=paths.MODEL,
        metavar="MODEL",
        help="a Hugging Face id, a checkpoint folder, a .gguf file or a .tercet image (default: "
        "the demo model)",
    )
    parser.add_argument(
        "--adapter", type=paths.ADAPTER, metavar="DIR", help="a PEFT LoRA to merge into the model"
    )
    parser.add_argument(
        "--planes",
        type=whole_number(1, MAX_PLANES),
        metavar="N",
        help="trit planes of every matrix that is not already ternary (default: 4)",
    )
    add_config_arguments(parser)


def add_storage_arguments(parser: argparse.ArgumentParser) -> None:
    """The model's arguments, and those that decide its size and speed. Read them with
    `storage_from`.
    """
    add_model_arguments(parser)
    for part in ("key", "value"):
        parser.add_argument(
            f"--{part}-bits",
            type=whole_number(4, 8),
            choices=(8, 4),
            help=f"bits of each element of a cached {part} (default: 8)",
        )
    parser.add_argument(
        "--head",
        choices=("full", "shortlist"),
        help="shortlist scores every token coarsely, and only the best in full (default: full)",
    )
    parser.add_argument(
        "--draft-head",
        action="store_true",
        help="store a small network that guesses the next tokens, and train it if need be",
    )


def add_template_argument(parser: argparse.ArgumentParser) -> None:
    """`model_from` applies it."""
    parser.add_argument(
        "--chat-template",
        type=Path,
        metavar="FILE",
        help="a Jinja file or a tokenizer_config.json, in place of the model's chat template",
    )


def add_prompt_arguments(parser: argparse.ArgumentParser) -> None:
    """The prompt in its three forms, --chat, and the arguments of a conversation."""
    given = parser.add_mutually_exclusive_group()
    given.add_argument("--prompt", metavar="TEXT", help="the text to continue")
    given.add_argument(
        "--prompt-file", type=Path, metavar="FILE", help="read it there; - is standard input"
    )
    given.add_argument("--tokens", type=token_ids, metavar="1,2,3", help="token ids, used as given")
    parser.add_argument("--chat", action="store_true", help="apply the model's chat template")
    add_conversation_arguments(parser)


def add_conversation_arguments(parser: argparse.ArgumentParser) -> None:
    """--system, --stop, the template and the answer's format. Read them with `answer_from`."""
    parser.add_argument("--system", metavar="TEXT", help="the system prompt of a conversation")
    parser.add_argument(
        "--stop",
        action="append",
        default=[],
        metavar="TEXT",
        help="end the text just before this string; may be repeated",
    )
    add_template_argument(parser)
    parser.add_argument(
        "--template-var",
        type=variable,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a variable of the chat template, such as enable_thinking=false; may be repeated",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument(
        "--json-schema", type=Path, metavar="FILE", help="the answer is JSON that fits this schema"
    )
    form.add_argument("--regex", metavar="TEXT", help="the answer matches this regular expression")


def add_generation_arguments(parser: argparse.ArgumentParser, max_new: int = 64) -> None:
    """--max-new, sampling and drafts. Read them with `runner_from` and `generation_from`."""
    parser.add_argument(
        "--max-new",
        type=whole_number(0),
        default=max_new,
        metavar="N",
        help=f"at most this many new tokens (default: {max_new})",
    )
    sampling = parser.add_argument_group("sampling (default: the model's own, or else greedy)")
    sampling.add_argument(
        "--temperature",
        type=float,
        metavar="T",
        help="0 is greedy; --top-k, --top-p or --min-p alone imply 1",
    )
    sampling.add_argument(
        "--top-k", type=whole_number(0), metavar="K", help="keep the K likeliest tokens"
    )
    sampling.add_argument(
        "--top-p", type=float, metavar="P", help="keep the likeliest tokens that add up to P"
    )
    sampling.add_argument(
        "--min-p",
        type=float,
        metavar="P",
        help="keep tokens at least P times as likely as the best",
    )
    sampling.add_argument(
        "--repetition-penalty",
        type=number(MIN_PENALTY, MAX_PENALTY),
        metavar="X",
        help="above 1, tokens already in the text are less likely; try 1.2",
    )
    for name, when in (("presence", "if"), ("frequency", "for each time that")):
        sampling.add_argument(
            f"--{name}-penalty",
            type=number(-MAX_ADDED_PENALTY, MAX_ADDED_PENALTY),
            metavar="X",
            help=f"take X off a token's logit {when} it is in the answer",
        )
    sampling.add_argument(
        "--seed", type=whole_number(0, 2**32 - 1), default=0, metavar="N", help="(default: 0)"
    )
    add_draft_arguments(parser).add_argument(
        "--accept-within",
        type=number(0, MAX_MARGIN),
        default=0.0,
        metavar="X",
        help="lossy: also accept a guess that scores less than X below the sample (default: 0)",
    )


def add_draft_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    speculation = parser.add_argument_group("speculation")
    speculation.add_argument(
        "--draft",
        type=paths.DRAFT,
        default="auto",
        metavar="NAME|FILE.py:Class|MODEL",
        help="what proposes tokens: none, lookup, recycle, head, jacobi, skip, auto, a drafter of "
        "your own, or a second model (default: auto)",
    )
    speculation.add_argument(
        "--draft-nodes",
        type=whole_number(1),
        metavar="N",
        help="nodes of a tree, with its root (default: the configuration's tokens per pass)",
    )
    speculation.add_argument(
        "--draft-planes",
        type=whole_number(1, MAX_PLANES),
        metavar="N",
        help="trit planes of a draft model (default: as --planes)",
    )
    return speculation


def add_backend_arguments(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    """--backend, --port and --key. Read them with `backend_name` and `backend_from`."""
    parser.add_argument(
        "--backend",
        choices=("rtl", "golden", "board"),
        default=default,
        help=f"(default: {default or 'board with --port, otherwise golden'})",
    )
    parser.add_argument(
        "--port", help="of a board: a serial device, udp://HOST, uio:NAME or xdma:N"
    )
    add_key_argument(parser)


def add_key_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--key",
        type=Path,
        metavar="FILE",
        help="the key of a board on Ethernet (default: link.key in your configuration folder)",
    )


def add_output_argument(
    parser: argparse.ArgumentParser,
    names: Callable[[argparse.Namespace], Iterable[str]],
    default: str = "build",
) -> None:
    """-o DIR. `names` gives the files that the command writes there."""
    parser.add_argument(
        "-o",
        "--output",
        type=paths.Output(names=names),
        default=Path(default),
        metavar="DIR",
        help=f"the folder to write to (default: {default})",
    )


def add_plot_argument(parser: argparse.ArgumentParser, shows: str) -> None:
    parser.add_argument("--plot", type=paths.PLOT, metavar="FILE.png", help=f"draw {shows}")


def add_case_arguments(parser: argparse.ArgumentParser) -> None:
    """--cases and --seed of the random cases, --config and --set."""
    add_config_arguments(parser)
    parser.add_argument(
        "--cases",
        type=whole_number(1, MAX_CASES),
        default=100,
        metavar="N",
        help="random cases to run (default: 100)",
    )
    parser.add_argument(
        "--seed",
        type=whole_number(0, 2**32 - 1),
        default=0,
        metavar="N",
        help="of the first case (default: 0)",
    )


def refuse(args: argparse.Namespace, names: Iterable[str], why: str) -> None:
    """Those of these flags that were typed would do nothing."""
    if flags := [args.given[name] for name in names if name in args.given]:
        raise InputError(f"{why}. Leave out {', '.join(flags)}.")


def config_from(args: argparse.Namespace, default: Config | None = None) -> Config:
    """What --config and --set ask for. `default` stands in when there is no --config."""
    return load_config(default if args.config is None else args.config, parse_overrides(args.set))


def model_from(args: argparse.Namespace, golden: bool = False) -> tuple["Model | Image", Config]:
    """MODEL or --shape, opened but not compiled, and the configuration to run it on."""
    from ..compiler.image_file import is_image_file
    from ..compiler.pipeline import open_model
    from ..host.loading import usual_config

    if vars(args).get("draft") == "none":
        refuse(args, ["draft_nodes", "accept_within"], "--draft none guesses nothing")
    # First, so that a mistyped key does not wait for a download.
    if not is_image_file(args.model):
        config_from(args)
    shape, template = vars(args).get("shape"), vars(args).get("chat_template")
    model = open_model(args.model, shape=shape, chat_template=template, adapter=args.adapter)
    return model, config_from(args, usual_config(model, golden))


def storage_from(args: argparse.Namespace) -> "CompileOptions":
    from ..compiler.options import STORAGE_KEYS, CompileOptions

    return CompileOptions(**{name: vars(args)[name] for name in STORAGE_KEYS if name in args})


def executable_from(
    args: argparse.Namespace, model: "Model | Image", config: Config
) -> "Executable":
    from ..compiler.lowering.executable import lower
    from ..compiler.pipeline import make_image

    return lower(make_image(model, storage_from(args), config), config)


def generation_from(args: argparse.Namespace) -> "Options":
    """Keyword arguments for `Runner.generate`."""
    return {
        "max_new": args.max_new,
        "temperature": args.temperature,
        "top_k": args.top_k,
        "top_p": args.top_p,
        "min_p": args.min_p,
        "repetition_penalty": args.repetition_penalty,
        "presence_penalty": args.presence_penalty,
        "frequency_penalty": args.frequency_penalty,
        "seed": args.seed,
        "accept_within": args.accept_within,
    }


def answer_from(args: argparse.Namespace) -> "Options":
    """Those of the answer's format, which is checked now, before the long work."""
    from ..host.options import grammar_for
    from ..host.structured.vocabulary import check_grammar

    schema = args.json_schema and read_text(args.json_schema, MAX_GRAMMAR_BYTES)
    if grammar := grammar_for({"json_schema": schema, "regex": args.regex}):
        check_grammar(grammar)
    return {"grammar": grammar}


def backend_name(args: argparse.Namespace) -> str:
    from ..host.backends import check_backend

    name = args.backend or ("golden" if args.port is None else "board")
    check_backend(name, args.port, args.key)
    return name


@contextmanager
def backend_from(
    args: argparse.Namespace, config: Config
) -> Iterator[tuple[Config, "str | Device"]]:
    """The last two arguments of `runner_from`. A board is opened, to learn its configuration."""
    from ..host.backends import open_device

    if (name := backend_name(args)) != "board":
        yield config, name
        return
    with closing(open_device(name, config, args.port, args.key)) as device:
        yield config_from(args, device.config), device


def runner_from(
    args: argparse.Namespace,
    model: "Model | Image",
    config: Config,
    backend: "str | Device",
    *,
    talking: bool = False,
) -> "Runner":
    """The model on a device, with the drafter that the flags ask for.

    Who is `talking` to the golden model wants a quick answer, not the passes that a core would run.
    """
    from ..host import load
    from ..host.drafting.auto import Auto
    from ..host.drafting.cost import GOLDEN_COST
    from ..host.options import sampler_for

    if "temperature" in args:
        sampler_for(config, generation_from(args))  # refuses bad values before the long work
    for_golden = talking and (backend, args.draft) == ("golden", "auto")
    return load(
        model,
        backend=backend,
        config=config,
        planes=args.planes,
        draft=Auto(GOLDEN_COST) if for_golden else args.draft,
        draft_nodes=args.draft_nodes,
        draft_planes=args.draft_planes,
    )
