"""Accounting for a checkpoint's tensors: each must be there, fit the config and be used."""

import difflib
from collections.abc import Mapping
from typing import Generic, Protocol, TypeVar

from ...support.errors import InputError


class _Shaped(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...


T = TypeVar("T", bound=_Shaped)


class Inventory(Generic[T]):
    def __init__(self, origin: str, tensors: Mapping[str, T]):
        self._origin = origin
        self._unused = dict(tensors)

    def __contains__(self, name: str) -> bool:
        return name in self._unused

    def peek(self, name: str) -> T:
        if name not in self._unused:
            raise InputError(f"{self._origin}: tensor {name} is missing. {self._advice(name)}")
        return self._unused[name]

    def take(self, name: str, *shapes: tuple[int, ...]) -> T:
        """Use a tensor, which must have one of the shapes."""
        shape = self.peek(name).shape
        if shape not in shapes:
            raise InputError(
                f"{self._origin}: tensor {name} has shape {list(shape)}, but the model's settings "
                f"call for {list(shapes[0])}. Use the settings that were saved with these weights."
            )
        return self._unused.pop(name)

    def refuse_unused(self) -> None:
        if names := sorted(self._unused):
            more = f" and {len(names) - 3} more" if len(names) > 3 else ""
            raise InputError(
                f"{self._origin}: nothing in this architecture uses {', '.join(names[:3])}{more}. "
                "Ignoring weights would change the output. Check that the settings belong to "
                "these weights, or use a supported variant of the model."
            )

    def _advice(self, missing: str) -> str:
        if missing == "lm_head.weight":
            return (
                "If the head is the embedding, set tie_word_embeddings to true in config.json; if "
                "not, use a checkpoint that was saved with its head."
            )
        nearest = difflib.get_close_matches(missing, list(self._unused)[:1000], 1, cutoff=0)
        return (f"The nearest name is {nearest[0]:.200}. " if nearest else "") + (
            "Check that the settings belong to these weights, that every shard is there, and that "
            "the weights are not in another tool's layout."
        )
