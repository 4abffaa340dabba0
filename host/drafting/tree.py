"""Walking a draft tree, and cutting it to what a pass can take."""

from collections.abc import Sequence

from ...spec.config import SEGMENT
from .interface import Guess

# The tokens from the root, which is left out, down to a guess.
Path = tuple[int, ...]


def paths_of(guesses: Sequence[Guess]) -> list[Path]:
    paths: list[Path] = []
    for token, parent in guesses:
        paths.append((token,) if parent is None else (*paths[parent], token))
    return paths


def chain(tokens: Sequence[int], first: int = 0) -> list[Guess]:
    """Guesses that follow one another, when they start at index `first` of a tree."""
    return [Guess(token, first + n - 1 if n else None) for n, token in enumerate(tokens)]


def pruned(guesses: Sequence[Guess], position: int, max_depth: int) -> list[Guess]:
    """Without repeats, and without guesses that lie too deep or branch across a segment's end.

    `position` is the root's.
    """
    kept: list[Guess] = []
    index: dict[Path, int | None] = {(): None}
    for path in paths_of(guesses):
        slot, depth = position + len(kept) + 1, len(path)
        fits = depth <= max_depth and slot // SEGMENT == (position + depth) // SEGMENT
        if fits and path not in index and path[:-1] in index:
            index[path] = len(kept)
            kept.append(Guess(path[-1], index[path[:-1]]))
    return kept
