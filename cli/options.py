"""The arguments that several commands share, and what they mean."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ..sim.designs import UNITS
from ..spec.config import MAX_PLANES, Config
from ..spec.presets import DEFAULT_PRESET, PRESETS
from ..spec.settings import load_config, parse_overrides
from ..support.errors import InputError
from ..support.limits import MAX_ATTEND_WITHIN, MAX_CASES
from . import paths
from .values import number, whole_number

if TYPE_CHECKING:
    from ..compiler.image import Image
    from ..compiler.lowering.executable import Executable
    from ..compiler.options import CompileOptions
    from ..model.weights import Model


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
    """MODEL, --planes, --attend-within, --config and --set. Read them with `model_from`."""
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
    parser.add_argument(
        "--attend-within",
        type=number(0, MAX_ATTEND_WITHIN),
        metavar="X",
        help="lossy: skip a page of values if none weighs over 2^-X of a query's largest "
        "(default: 0, which skips none, or an image's own)",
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
