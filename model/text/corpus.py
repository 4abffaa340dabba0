"""Taking from a long text only as much as a job needs. Tokenising costs 25 bytes a character."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from ...support.errors import InputError
from ...support.limits import MAX_CALIBRATION_BYTES, MAX_SCORED_BYTES, MAX_WINDOWS, MIB
from ...support.quantities import format_size
from ...support.textfile import PIECE_BYTES, read_pieces

# Cutting a text changes its last few tokens, and none this far before the cut.
_MARGIN = 4096
# A calibration text up to this long is used whole.
_WHOLE_BYTES = 16 * MIB


def open_text(path: Path) -> Iterator[str]:
    """Its pieces. The first is read now, so that a wrong path does not wait for a model."""
    pieces = read_pieces(path)
    return chain([next(pieces)], pieces)


def first_tokens(
    pieces: Iterator[str], encode: Callable[[str], list[int]], count: int
) -> list[int]:
    """The first `count` tokens of the whole text, or all of them if it has fewer."""
    taken: list[str] = []
    tokens: list[int] = []
    most = MAX_SCORED_BYTES // PIECE_BYTES
    while len(tokens) < count + _MARGIN:
        growth = min(1.1 * (count + _MARGIN) / (len(tokens) + 1), 16)
        wanted = min(int(len(taken) * growth) + 1, most)
        more = list(islice(pieces, max(wanted - len(taken), 1)))
        if not any(more):
            break
        if len(taken) == most:
            raise InputError(
                f"{count:,} tokens take more of the text than the limit of "
                f"{format_size(MAX_SCORED_BYTES)}. Ask for fewer --windows."
            )
        taken += more
        tokens = encode("".join(taken))
    return tokens[:count]


def sample_text(path: Path, windows: int) -> str:
    """The text to spread `windows` over: all of it, or passages from all over a very long one."""
    check_window_count(windows)
    kept: list[str] = []
    stride = 1
    for index, piece in enumerate(filter(None, read_pieces(path, MAX_CALIBRATION_BYTES))):
        if index % stride == 0:
            kept.append(piece)
        if len(kept) > _WHOLE_BYTES // PIECE_BYTES:
            kept, stride = kept[::2], 2 * stride
    if stride > 1 and windows < len(kept):
        kept = [kept[index * len(kept) // windows] for index in range(windows)]
    return "".join(kept)


def check_window_count(windows: int) -> None:
    if windows > MAX_WINDOWS:
        raise InputError(f"{windows:,} windows are past the limit of {MAX_WINDOWS:,}. Use fewer.")
