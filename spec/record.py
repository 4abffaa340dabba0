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
        for item in self.layout():
            value = getattr(self, item.name)
            if not 0 <= value < 1 << item.width:
                name = f"{type(self).__name__}.{item.name}"
                raise ValueError(f"{name} is {value}, which does not fit {item.width} bits")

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
    def word_count(cls) -> int:
        return cls.layout()[-1].offset // 32 + 1

    def pack(self) -> int:
        return sum(int(getattr(self, item.name)) << item.offset for item in self.layout())

    @classmethod
    def unpack(cls, value: int) -> Self:
        values = {}
        for item in cls.layout():
            raw = value >> item.offset & (1 << item.width) - 1
            values[item.name] = item.kind(raw) if issubclass(item.kind, (bool, IntEnum)) else raw
        return cls(**values)

    def words(self) -> list[int]:
        value = self.pack()
        return [value >> 32 * index & 0xFFFF_FFFF for index in range(self.word_count())]

    @classmethod
    def from_words(cls, words: list[int]) -> Self:
        return cls.unpack(sum(word << 32 * index for index, word in enumerate(words)))
