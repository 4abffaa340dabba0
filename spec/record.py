"""Dataclasses with a bit layout: one definition for the host, the golden model and the RTL."""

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

    def pack(self) -> int:
        values = vars(self)
        return sum([int(values[name]) << offset for name, offset, _, _, _ in self.layout()])

    @classmethod
    def unpack(cls, value: int) -> Self:
        values = {}
        for item in cls.layout():
            raw = value >> item.offset & (1 << item.width) - 1
            values[item.name] = item.kind(raw) if issubclass(item.kind, (bool, IntEnum)) else raw
        return cls(**values)

    def words(self) -> list[int]:
        value = self.pack()
        return [value >> offset & 0xFFFF_FFFF for offset in range(0, 32 * self.word_count(), 32)]

    @classmethod
    def from_words(cls, words: list[int]) -> Self:
        return cls.unpack(sum(word << 32 * index for index, word in enumerate(words)))
