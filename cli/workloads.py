"""The arguments of benchmarks and estimates: a shape, and the passes to price."""

import argparse

from ..model.shapes import SHAPES
from ..spec.config import MAX_TOKENS, Config
from ..spec.settings import preset_name
from ..support.limits import MAX_POSITIONS
from ..support.printable import one_line
from .values import whole_number


def add_shape_argument(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--shape", choices=SHAPES, help="a published shape with random weights, in place of MODEL"
    )


def add_shape_arguments(group: argparse._ActionsContainer, context: int | None = None) -> None:
    """--shape and --context."""
    add_shape_argument(group)
    group.add_argument(
        "--context",
        type=whole_number(0, MAX_POSITIONS),
        default=context,
        metavar="N",
        help="decode after N cached positions" + (f" (default: {context})" if context else ""),
    )


def add_pass_arguments(group: argparse._ActionsContainer, prompt_tokens: int = 0) -> None:
    """--prompt-tokens and --sequences."""
    group.add_argument(
        "--prompt-tokens",
        type=whole_number(0, MAX_POSITIONS),
        default=prompt_tokens,
        metavar="N",
        help="a prompt of N tokens, to its first new token"
        + (f" (default: {prompt_tokens})" if prompt_tokens else ""),
    )
    group.add_argument(
        "--sequences",
        type=whole_number(1, MAX_TOKENS),
        default=1,
        metavar="N",
        help="also decode N independent sequences in one pass",
    )


def title(name: str, config: Config, context: int | None) -> str:
    preset = preset_name(config) or "a custom core"
    core = f"{one_line(name)} on {preset} at {config.clock_mhz:g} MHz"
    return core if context is None else f"{core}, context {context:,}"
