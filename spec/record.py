"""Dataclasses with a bit layout: one definition for the host, the golden model and the RTL."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from enum import IntEnum
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self


def bits(width: int, doc: str, default: Any = 0) -> Any:
    """Declare an unsigned field."""
    return field(default=default, metadata={"width": width, "doc": doc})


class Field(NamedTuple):
    name: str
    offset: int
    width: int
    kind: Any
    doc: str


@dataclass(frozen=True, kw_only=True)
class Record:
    """Fields fill 32-bit words from bit 0 upward, and none crosses from one word to the next."""

    FIRST_BIT: ClassVar[int] = 0

    def __post_init__(self) -> None:
        values = vars(self)
        for name, _, width, _, _ in self.layout():
            if values[name] >> width:
                field = f"{type(self).__name__}.{name}"
                raise ValueError(f"{field} is {values[name]}, which does not fit {width} bits")

    @classmethod
    @cache
    def layout(cls) -> tuple[Field, ...]:
        placed: list[Field] = []
        offset = cls.FIRST_BIT
        for item in fields(cls):
            width = item.metadata["width"]
            if offset % 32 + width > 32:
                offset += -offset % 32
            placed.append(Field(item.name, offset, width, item.type, item.metadata["doc"]))
            offset += width
        return tuple(placed)

    @classmethod
    @cache
    def word_count(cls) -> int:
        return cls.layout()[-1].offset // 32 + 1

    @classmethod
    def trusted(cls, **values: Any) -> Self:
        """Of values that are known to fit. It takes a tenth of the time."""
        (record := object.__new__(cls)).__dict__.update(values)
        return record

    def pack(self) -> int:
        return sum([int(getattr(self, x.name)) << x.offset for x in self.layout()])

    @classmethod
    def unpack(cls, value: int) -> Self:
        values = {}
        for item in cls.layout():
            raw = value >> item.offset & (1 << item.width) - 1
            values[item.name] = item.kind(raw) if issubclass(item.kind, (bool, IntEnum)) else raw
        return cls(**values)

    def words(self) -> list[int]:
        return self.packer()([self])

    @classmethod
    @cache
    def packer(cls) -> Callable[[Iterable[Self]], list[int]]:
        """The words of records, one after another. The host packs some between any two passes."""
        words: list[list[str]] = [[] for _ in range(cls.word_count())]
        for name, offset, *_ in cls.layout():
            words[offset // 32].append(f"x.{name}" + f" << {offset % 32}" * (offset % 32 > 0))
        spelled = "".join(f"int({' | '.join(terms)}), " for terms in words)
        return eval(f"lambda records: [word for x in records for word in ({spelled})]")

    @classmethod
    def from_words(cls, words: list[int]) -> Self:
        return cls.unpack(sum(word << 32 * index for index, word in enumerate(words)))
