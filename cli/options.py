"""The arguments that several commands share, and what they mean."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ..sim.designs import UNITS
from ..spec.config import DEFAULT_PRESET, MAX_PLANES, PRESETS, Config
from ..spec.settings import load_config, parse_overrides

if TYPE_CHECKING:
    from ..compiler.image import Image
    from ..host.device import Device
    from ..host.runner import Options, Runner
    from ..spec.model import Model


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    """--config and --set. Read them with `config_from`."""
    parser.add_argument(
        "--config",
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


def add_model_arguments(parser: argparse.ArgumentParser, required: bool = False) -> None:
    """MODEL, --planes, --config and --set. Read them with `model_from` or `image_from`."""
    parser.add_argument(
        "model",
        nargs=None if required else "?",
        metavar="MODEL",
        help="a Hugging Face id, a checkpoint folder, a .gguf file or a .tercet image"
        + ("" if required else " (default: the demo model)"),
    )
    parser.add_argument(
        "--planes",
        type=whole_number(1, MAX_PLANES),
        default=4,
        metavar="N",
        help="trit planes of every matrix that is not already ternary (default: 4)",
    )
    add_config_arguments(parser)


def add_prompt_arguments(parser: argparse.ArgumentParser) -> None:
    """--prompt, --tokens and --chat."""
    given = parser.add_mutually_exclusive_group()
    given.add_argument("--prompt", metavar="TEXT", help="the text to continue")
    given.add_argument(
        "--tokens", type=_token_ids, metavar="1,2,3", help="token ids, used as given"
    )
    parser.add_argument("--chat", action="store_true", help="apply the model's chat template")


def add_generation_arguments(parser: argparse.ArgumentParser, max_new: int = 64) -> None:
    """--max-new, sampling and drafts. Read them with `runner_from` and `generation_from`."""
    parser.add_argument(
        "--max-new",
        type=whole_number(0),
        default=max_new,
        metavar="N",
        help=f"at most this many new tokens (default: {max_new})",
    )
    sampling = parser.add_argument_group("sampling (default: greedy)")
    sampling.add_argument(
        "--temperature",
        type=float,
        metavar="T",
        help="0 is greedy (default: 1 with --top-k, --top-p or --min-p, otherwise 0)",
    )
    sampling.add_argument("--top-k", type=int, metavar="K", help="keep the K likeliest tokens")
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
        "--seed", type=whole_number(0, 2**32 - 1), default=0, metavar="N", help="(default: 0)"
    )
    speculation = parser.add_argument_group("speculation")
    speculation.add_argument(
        "--draft",
        default="auto",
        metavar="none|lookup|recycle|auto|MODEL",
        help="what proposes tokens (default: auto)",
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


def add_output_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("build"), metavar="DIR", help="(default: build)"
    )


def add_case_arguments(parser: argparse.ArgumentParser) -> None:
    """--cases and --seed of the random cases, --config and --set."""
    add_config_arguments(parser)
    parser.add_argument(
        "--cases",
        type=whole_number(1, 1_000_000),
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


def config_from(args: argparse.Namespace, default: Config | None = None) -> Config:
    """What --config and --set ask for. `default` stands in when there is no --config."""
    return load_config(default if args.config is None else args.config, parse_overrides(args.set))


def model_from(args: argparse.Namespace) -> tuple["Model | Image", Config]:
    """MODEL, opened but not compiled, and the configuration to run it on."""
    from ..compiler.image import Image
    from ..host.models import is_image_file, open_model

    if is_image_file(args.model):
        image = open_model(args.model)
        assert isinstance(image, Image)
        return image, config_from(args, image.config)
    config = config_from(args)  # first, so that a mistyped key does not wait for a download
    return open_model(args.model), config


def image_from(args: argparse.Namespace) -> tuple["Image", Config]:
    """MODEL, compiled unless it is an image, and a configuration that can run it."""
    from ..host.models import image_for

    model, config = model_from(args)
    return image_for(model, config, args.planes), config


def generation_from(args: argparse.Namespace) -> "Options":
    """Keyword arguments for `Runner.generate`."""
    return {
        "max_new": args.max_new,
        "temperature": args.temperature,
        "top_k": args.top_k,
        "top_p": args.top_p,
        "min_p": args.min_p,
        "seed": args.seed,
    }


def runner_from(
    args: argparse.Namespace, model: "Model | Image", config: Config, backend: "str | Device"
) -> "Runner":
    """The model on a device, with the drafter that the flags ask for."""
    from ..host import load
    from ..host.runner import sampler_for

    sampler_for(config, generation_from(args))  # refuses bad values before the long work
    return load(
        model,
        backend=backend,
        config=config,
        planes=args.planes,
        draft=args.draft,
        draft_nodes=args.draft_nodes,
        draft_planes=args.draft_planes,
    )


def whole_number(low: int, high: int | None = None) -> Callable[[str], int]:
    """An argparse type."""
    wanted = f"{low} or more" if high is None else f"from {low} to {high}"

    def parse(text: str) -> int:
        try:
            if low <= (value := int(text)) and (high is None or value <= high):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number {wanted}")

    return parse


def _token_ids(text: str) -> list[int]:
    try:
        return [int(word) for word in text.strip().strip("[]").replace(",", " ").split()]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a list of ids such as 1,2,3") from None
