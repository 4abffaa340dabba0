"""A hash table for kernels: what followed a few tokens, and how often."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...support.jit import compiled, inlined, kernel, local

FOLLOWERS = 8
ENTRY = np.dtype(
    [
        ("key", np.uint64),
        ("owner", np.uint32),  # a client, or 0 if the entry is free
        ("seen", np.float32),
        ("tokens", np.int32, FOLLOWERS),
        ("shares", np.float32, FOLLOWERS),  # the largest first
    ],
    align=True,
)
Entries = Any  # an array of `ENTRY`
_FEWEST, _MOST, _PROBES = 1 << 12, 1 << 18, 8
_ODD = np.uint64(0x9E37_79B9_7F4A_7C15)


class Table:
    """It grows when it is asked to. If it is full, new keys replace those that were seldom seen."""

    def __init__(self) -> None:
        self.entries, self.filed = np.zeros(1, ENTRY), 0

    @property
    def is_small(self) -> bool:
        return len(self.entries) < min(max(2 * self.filed, _FEWEST), _MOST)

    def grow(self) -> None:
        if self.is_small:
            size = min(max(1 << (3 * self.filed).bit_length(), _FEWEST), _MOST)
            (larger := np.empty(size, ENTRY)).view(np.uint8).fill(0)  # so that its pages exist
            _move(self.entries, larger)
            self.entries = larger


@inlined
def key_of(end: NDArray[np.int32], mask: int) -> np.uint64:
    """Of the tokens that a mask picks. The newest comes first."""
    key, age = np.uint64(mask + 1) * _ODD, 0
    while mask >> age:
        if mask >> age & 1:
            key = (key ^ key >> np.uint64(29) ^ np.uint64(end[age])) * _ODD
        age += 1
    return key


@inlined
def _place(entries: Entries, key: np.uint64, owner: int) -> Any:
    """Of the key, or for it."""
    first = least = np.int64(key >> np.uint64(32)) + 97 * np.int64(owner) & len(entries) - 1
    for probe in range(_PROBES):
        place = first + probe & len(entries) - 1
        entry = entries[place]
        if not entry.owner or (entry.key == key and entry.owner == owner):
            return place
        least = place if entry.seen < entries[least].seen else least
    return least


@inlined
def find(entries: Entries, key: np.uint64, owner: int) -> int:
    """Its place, or -1."""
    place = _place(entries, key, owner)
    entry = entries[place]
    return place if entry.key == key and entry.owner == owner else -1


@kernel
def file(
    entries: Entries, key: np.uint64, owner: int, tokens: NDArray, shares: NDArray, least: float
) -> None:
    """A running mean of the shares, in which news has at least that weight."""
    entry = entries[_place(entries, key, owner)]
    if entry.key != key or entry.owner != owner:
        entry.key, entry.owner, entry.seen = key, owner, 0
    entry.seen += 1
    weight, held, parts = max(1 / entry.seen, least), entry.tokens, entry.shares
    fresh = local(len(tokens), np.float32)
    for k in range(FOLLOWERS):
        parts[k] *= 1 - weight
    for n in range(len(tokens)):
        fresh[n] = weight * shares[n]
        for k in range(FOLLOWERS):
            if held[k] == tokens[n] and parts[k]:
                _rise(held, parts, k, tokens[n], parts[k] + fresh[n])
                fresh[n] = 0
                break
    for n in range(len(tokens)):
        if fresh[n] > parts[-1]:
            _rise(held, parts, FOLLOWERS - 1, tokens[n], fresh[n])


@inlined
def _rise(held: NDArray, parts: NDArray, place: int, token: int, share: float) -> None:
    while place and parts[place - 1] < share:
        held[place], parts[place], place = held[place - 1], parts[place - 1], place - 1
    held[place], parts[place] = token, share


@compiled
def _move(old: Entries, new: Entries) -> None:
    for entry in old:
        if entry.owner:
            new[_place(new, entry.key, entry.owner)] = entry
