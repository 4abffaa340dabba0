"""The choices of how a model is stored. A field is the flag of the same name."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..spec.config import MAX_PLANES
from ..support.errors import InputError
from ..support.limits import MAX_ATTEND_WITHIN, MAX_DRAFT_TOKENS, MAX_WINDOWS, MIN_DRAFT_TOKENS
from ..support.quantities import in_range
from .image import BASIS, CacheFormat, Image

OWN_TEXT = "self"
DEFAULT_WINDOWS = 32
# docs/planes.md has the speed and the cost of this mix.
FAST = {"calibrate": OWN_TEXT, "mean_planes": 2.7, "head": "shortlist"}
# Those that decide an image's size and speed.
STORAGE_KEYS = ("planes", "key_bits", "value_bits", "head", "draft_head", "attend_within")
_REAL = ("mean_planes", "attend_within")
_RANGES = {
    "planes": (1, MAX_PLANES),
    "mean_planes": (1, MAX_PLANES),
    "windows": (1, MAX_WINDOWS),
    "draft_tokens": (MIN_DRAFT_TOKENS, MAX_DRAFT_TOKENS),
    "attend_within": (0, MAX_ATTEND_WITHIN),
}


def flags(settings: dict[str, Any]) -> str:
    words = (f"--{x.replace('_', '-')}" + f" {y}" * (y is not True) for x, y in settings.items())
    return " ".join(words)


@dataclass(frozen=True, kw_only=True)
class CompileOptions:
    """None is a choice that was not made."""

    planes: int | None = None
    key_bits: int | None = None
    value_bits: int | None = None
    head: str | None = None
    draft_head: bool = False
    draft_tokens: int | None = None
    draft_prompts: str | Path | None = None
    draft_head_file: str | Path | None = None
    fast: bool = False
    calibrate: str | Path | None = None
    mean_planes: float | None = None
    windows: int | None = None
    attend_within: float | None = None

    def __post_init__(self) -> None:
        for name, bounds in _RANGES.items():
            if (value := getattr(self, name)) is not None:
                vars(self)[name] = in_range(name, value, *bounds, whole=name not in _REAL)
        if self.head not in (None, "full", "shortlist"):
            raise InputError(f"head is {self.head!r}. Use full or shortlist.")
        for name in ("draft_head", "fast"):
            if not isinstance(value := getattr(self, name), bool):
                raise InputError(f"{name} is {value!r}. Use true or false.")
        if self.planes and self.mean_planes:
            raise InputError("--mean-planes chooses each matrix's planes. Leave out --planes.")
        for name in ("draft_prompts", "draft_head_file"):
            if (value := getattr(self, name)) is not None:
                if not isinstance(value, str | Path) or not value:
                    raise InputError(f"{name} is {value!r}. Give a file's path.")
                vars(self)[name] = Path(os.path.expanduser(value))  # noqa: PTH111
        if self.trains and not self.draft_head:
            flag = "--draft-tokens" if self.draft_tokens else "--draft-prompts"
            raise InputError(f"{flag} needs a draft head to train. Add --draft-head.")
        if self.windows and not self.calibrating:
            raise InputError("--windows needs a text to measure on. Add --calibrate TEXTFILE|self.")
        self.cache  # noqa: B018 - it checks its own fields

    @property
    def given(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if x is not None and x is not False}

    @property
    def cache(self) -> CacheFormat:
        return CacheFormat(**{x: y for x, y in self.given.items() if x.endswith("_bits")})

    @property
    def calibrating(self) -> bool:
        return self.fast or self.calibrate is not None or self.mean_planes is not None

    @property
    def trains(self) -> bool:
        """It asks for a new draft head, even if the model has one of its own."""
        return bool(self.draft_tokens or self.draft_prompts)

    @property
    def implied(self) -> dict[str, Any]:
        """What `fast` stands for, except what is given."""
        taken = {*self.given, *["mean_planes"] * bool(self.planes)}
        return {name: x for name, x in FAST.items() if self.fast and name not in taken}

    def expanded(self) -> Self:
        return replace(self, **self.implied, fast=False)

    def paged(self, image: Image) -> Image:
        """No weight depends on `attend_within`, so an image's own can be changed."""
        given = self.attend_within
        return image if given is None else replace(image, attend_within=float(given))

    def check_describe(self, image: Image) -> None:
        """An image stays as it was compiled, so a choice may only say what is so."""
        planes = {x.planes for key, x in image.own_matrices.items() if x.rotated and key != BASIS}
        stored = vars(image.cache) | {
            "planes": max(planes, default=self.planes) if len(planes) < 2 else "that vary",
            "head": "shortlist" if image.has_shortlist else "full",
            "draft_head": bool(image.levels),
        }
        for name, value in self.given.items():
            if value != stored.get(name) and name not in ("draft_head_file", "attend_within"):
                had = f", with {flags({name: stored[name]})}" if stored.get(name) else ""
                had = ", without a draft head" if name == "draft_head" else had
                raise InputError(
                    f"{image.name} is compiled already{had}. Give {flags({name: value})} to "
                    "`tercet compile` with its checkpoint."
                )
