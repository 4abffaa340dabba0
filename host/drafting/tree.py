"""Growing a draft tree, and cutting it to what a pass can take."""

from collections.abc import Callable, Mapping, Sequence

from ...spec.config import SEGMENT
from .interface import Guess

# The tokens from the root, which is left out, down to a guess.
Path = tuple[int, ...]
# The chance that each of some tokens follows a path.
Predictor = Callable[[Path], Mapping[int, float]]


def grow(
    limit: int, predict: Predictor, least: float = 0, hope: float = 1
) -> tuple[list[Guess], list[float]]:
    """The `limit` likeliest continuations with more than the `least` chance, and those chances.

    A child is never likelier than its parent, so every prefix of the list is the best tree of
    its size. A `hope` below 1 saves time and gives that up: a guess gets no children if they
    would need a higher chance of following it to enter the tree.
    """
    guesses: list[Guess] = []
    chances: list[float] = []
    frontier: list[tuple[float, int, int, Path]] = []  # (-chance, parent or -1, token, its path)
    path, reached = (), 1.0
    for newest in range(-1, limit - 1):
        room = limit - len(guesses)
        floor = (-frontier[room - 1][0] if len(frontier) >= room else least) / reached
        offers = predict(path).items() if floor < hope else ()
        frontier += [(-reached * x, newest, token, path) for token, x in offers if x > floor]
        if not frontier:
            break
        frontier.sort()
        negated, parent, token, path = frontier.pop(0)
        path, reached = (*path, token), -negated
        guesses.append(Guess(token, None if parent < 0 else parent))
        chances.append(reached)
    return guesses, chances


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
