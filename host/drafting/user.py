"""A user's own drafter: loading it from a file, and checking what it proposes."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from numbers import Integral
from pathlib import Path

from ...support.errors import InputError
from ...support.python_file import definitions_in, running_users_code
from .factory import KEPT_CLIENTS, DrafterFactory, SequenceState
from .interface import Drafter, Guess, Verdict


class UserDrafter(DrafterFactory):
    """One drafter serves all the sequences of a client."""

    def __init__(self, make: Callable[[], Drafter], vocab: int) -> None:
        self._drafter_for = lru_cache(KEPT_CLIENTS)(lambda client: _Checked(make(), vocab))

    def follow(self, sequence: SequenceState) -> Drafter:
        return self._drafter_for(sequence.client)


class _Checked:
    """It gets tuples that it may keep."""

    def __init__(self, drafter: Drafter, vocab: int) -> None:
        self._drafter, self._vocab = drafter, vocab

    def propose(self, tokens: Sequence[int], limit: int) -> list[Guess]:
        return checked(self._drafter.propose(tuple(tokens), limit), limit, self._vocab)

    def observe(self, verdict: Verdict) -> None:
        kept: dict = {"tokens": tuple(verdict.tokens[:]), "candidates": tuple(verdict.candidates)}
        self._drafter.observe(replace(verdict, **kept))


def class_in_file(name: str) -> tuple[Path, str] | None:
    """The two parts of FILE.py:Class. The second is empty if it was left out."""
    match = re.fullmatch(r"(.+\.py)(?::(.*))?", name, re.IGNORECASE | re.DOTALL)
    return (Path(match[1]).expanduser(), match[2] or "") if match else None


def load_class(path: Path, name: str) -> Callable[[], Drafter]:
    found = definitions_in(path)
    classes = [key for key, x in found.items() if isinstance(x, type) and issubclass(x, Drafter)]
    classes = [key for key in classes if found[key] is not Drafter]
    if name not in classes:
        cause = f"has no drafter called {name!r}" if name else "is named without a class"
        offer = f"Try {path}:{classes[0]}." if classes else "A drafter has propose and observe."
        raise InputError(f"{path} {cause}. {offer}")

    return partial(_FromFile, found[name], f"{path}:{name}")


class _FromFile:
    """Whatever goes wrong in it is bad input."""

    def __init__(self, kind: type, name: str) -> None:
        self._name = name
        with running_users_code(name):
            self._drafter = kind()

    def propose(self, tokens: Sequence[int], limit: int) -> Sequence[Guess]:
        with running_users_code(self._name):
            proposal = self._drafter.propose(tokens, limit)
            return list(proposal) if isinstance(proposal, Iterator) else proposal

    def observe(self, verdict: Verdict) -> None:
        with running_users_code(self._name):
            self._drafter.observe(verdict)


def checked(proposal: Sequence[Guess], limit: int, vocab: int) -> list[Guess]:
    """A drafter's answer, which may come from a user's code."""
    try:
        guesses = [Guess(*guess) for guess in proposal]
    except TypeError:
        raise InputError(
            f"The drafter proposed {proposal!r}. Return a list of Guess(token, parent)."
        ) from None
    if len(guesses) > limit:
        raise InputError(
            f"The drafter proposed {len(guesses)} guesses, but the pass has room for {limit}. "
            "Return at most `limit`."
        )
    for index, (token, parent) in enumerate(guesses):
        if not isinstance(token, Integral) or not 0 <= token < vocab:
            raise InputError(f"The drafter proposed token id {token!r}. Use 0 to {vocab - 1}.")
        if parent is not None and not (isinstance(parent, Integral) and 0 <= parent < index):
            raise InputError(
                f"The drafter's guess {index} names {parent!r} as its parent. Name an earlier "
                "guess, or None for the root, so that the tree has no cycle."
            )
    return [Guess(int(token), None if parent is None else int(parent)) for token, parent in guesses]
