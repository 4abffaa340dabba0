"""`tercet compare`: two configurations, images, ways of storage or checkouts, side by side."""

import argparse
import os
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from ...sim.designs import UNITS
from ...spec.presets import PRESETS
from ...support.errors import InputError
from ...support.limits import MAX_POSITIONS, MAX_WINDOWS
from ...support.tables import table
from .. import options, paths

if TYPE_CHECKING:
    from ...perf.compare import Side

HELP = "show the area, cycles and accuracy of two configurations, images or checkouts"
_SHOWN = {
    "luts": "LUTs",
    "ffs": "flip-flops",
    "bram18": "block RAMs",
    "uram": "URAMs",
    "dsps": "multipliers",
    "decode_cycles": "cycles a token",
    "tokens_per_second": "tokens a second",
    "perplexity": "perplexity",
    "ratio": "ratio to float",
    "kl": "KL to float",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "a preset, a TOML file, an image, a checkout's folder or git:REVISION"
    parser.add_argument("a", type=paths.CONFIG, metavar="A", help=kinds)
    parser.add_argument(
        "b",
        type=paths.CONFIG,
        metavar="B",
        help="likewise. In quotes, either may go on with flags of compile: 'ecpix5 --planes 3'",
    )
    parser.add_argument(
        "--model", type=paths.MODEL, help="for a side that is no image (default: the demo model)"
    )
    options.add_config_arguments(parser)
    parser.add_argument(
        "--exact",
        action="store_true",
        help="synthesise and simulate, as is always done for checkouts (default: estimate)",
    )
    parser.add_argument("--unit", choices=UNITS, default="core", help="of the area (default: core)")
    parser.add_argument(
        "--family", choices=("ecp5", "gowin", "xcup"), default="ecp5", help="(default: ecp5)"
    )
    parser.add_argument(
        "--context",
        type=options.whole_number(0, MAX_POSITIONS),
        default=128,
        metavar="N",
        help="decode after N cached positions (default: 128)",
    )
    parser.add_argument(
        "--text", type=Path, metavar="FILE", help="to score (default: Python's own help topics)"
    )
    parser.add_argument(
        "--windows",
        type=options.whole_number(1, MAX_WINDOWS),
        default=2,
        metavar="N",
        help="of 512 tokens, to score (default: 2)",
    )


def run(args: argparse.Namespace) -> dict:
    from ...perf.compare import Method, measure

    with TemporaryDirectory(prefix="tercet-") as name, ThreadPoolExecutor(2) as pool:
        folders = [Path(name) / side for side in "ab"]
        sides = [_side(args, *x) for x in zip((args.a, args.b), folders, strict=True)]
        if all(side.model != args.model for side in sides):
            options.refuse(args, ["model"], "Both sides are images")
        method = Method(
            exact=args.exact or any(side.checkout for side in sides),
            **{key: vars(args)[key] for key in ("unit", "family", "context", "text", "windows")},
        )
        rows = [*pool.map(measure, sides, [method] * 2, folders)]
    if not args.json:
        a, b = rows
        print(
            f"The {args.unit}'s area is {a['area_basis']} for {args.family}, cycles are "
            f"{a['cycles_basis']}, and scores are the golden model's.\n"
        )
        lines = ([label, a[key], b[key], _change(a[key], b[key])] for key, label in _SHOWN.items())
        print(table(lines, ["", a["name"], b["name"], "change"]))
    return {"rows": rows}


def _side(args: argparse.Namespace, text: str, folder: Path) -> "Side":
    from ...compiler.image_file import is_image_file
    from ...perf.compare import Side, check_out, is_checkout

    folder.mkdir()
    try:
        words = [text] if Path(text).expanduser().exists() else shlex.split(text)
    except (ValueError, OSError, RuntimeError) as error:
        raise InputError(f"Cannot read {text!r}: {error}.") from None
    first = words.pop(0) if words and not words[0].startswith("-") else ""
    path = Path(os.path.expanduser(first))  # noqa: PTH111 (Path's fails on an unknown user)
    model, config, checkout = args.model, args.config, None
    if first.startswith("git:"):
        checkout = check_out(first.removeprefix("git:"), folder / "checkout")
    elif is_image_file(first):
        model = str(path)
    elif first and first.lower() not in PRESETS and path.is_dir():
        if not is_checkout(checkout := path):
            raise InputError(f"{path} is not a checkout of Tercet. Name a checkpoint with --model.")
    elif first:
        config = first
    core = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    options.add_config_arguments(core)
    try:
        own, storage = core.parse_known_args(words, argparse.Namespace(config=config, set=args.set))
    except argparse.ArgumentError as error:
        raise InputError(f"In {text!r}, {error}.") from None
    flags = [f"--config={own.config}"] * bool(own.config) + [f"--set={x}" for x in own.set]
    return Side(name=text, model=model, core_flags=flags, storage_flags=storage, checkout=checkout)


def _change(before: float | None, after: float | None) -> str:
    return f"{after / before - 1:+.1%}" if before and after is not None and after != before else ""
