"""The verifier's tables in the device's memory. Each keeps a copy, and sends only what changes."""

from collections import OrderedDict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ...compiler.lowering.memory_plan import MemoryPlan
from ...spec.device import Device
from ...spec.sampling import HISTORY, history_bytes, mask_bytes

# A message costs a link about as much as this many words, so a shorter gap is sent too.
_GAP_WORDS = 4


class Tables:
    """Shared by the models of one device. Only those that the plan has room for may be used."""

    def __init__(self, device: Device, plan: MemoryPlan) -> None:
        self.histories = Histories(device, plan.histories or 0, plan.vocab)
        self.masks = Masks(device, plan.masks, plan.vocab)
        self.offsets = OffsetList(device, plan.offsets)


class Histories:
    """The tokens of each KV cache, for the repetition penalty."""

    def __init__(self, device: Device, address: int, vocab: int) -> None:
        self._device, self._address = device, address
        self._table = np.zeros(history_bytes(vocab) // HISTORY.itemsize, HISTORY)
        self._held: dict[int, list[int]] | None = None  # None while the device's table is unknown

    def update(self, histories: Mapping[int, list[int]]) -> None:
        """Give these histories these tokens, and leave the others alone."""
        held, self._held = self._held, None
        words, changed = self._table.view("<u4"), set[int]()
        if held is None:
            held, self._table[:], changed = {}, 0, set(range(len(words)))
        for history, tokens in histories.items():
            bit, before = 1 << history, held.setdefault(history, [])
            if tokens[: len(before)] == before:
                flipped = {x for x in tokens[len(before) :] if not self._table[x] & bit}
            else:
                flipped = set(before) ^ set(tokens)
            held[history] = tokens.copy()
            self._table[list(flipped)] ^= bit
            changed.update(token * HISTORY.itemsize // words.itemsize for token in flipped)
        if places := sorted(changed):
            for run in np.split(places, np.flatnonzero(np.diff(places) > _GAP_WORDS) + 1):
                self._send(words, int(run[0]), int(run[-1]))
        self._held = held

    def _send(self, words: NDArray[np.uint32], first: int, last: int) -> None:
        self._device.upload(self._address + 4 * first, words[first : last + 1].view(np.uint8))


class Masks:
    """A grammar's states recur, so their masks stay until they are the longest unused."""

    def __init__(self, device: Device, addresses: range, vocab: int) -> None:
        self._device, self._addresses = device, addresses
        self._everything = b"\xff" * mask_bytes(vocab)
        self._numbers: OrderedDict[bytes, int] = OrderedDict()
        self._free = [*reversed(range(len(addresses)))]

    def number_of(self, mask: bytes | None) -> int:
        """None allows every token."""
        mask = mask or self._everything
        if mask not in self._numbers:
            if not self._free:
                self._free.append(self._numbers.popitem(last=False)[1])
            self._device.upload(self._addresses[self._free[-1]], np.frombuffer(mask, np.uint8))
            self._numbers[mask] = self._free.pop()
        self._numbers.move_to_end(mask)
        return self._numbers[mask]


class OffsetList:
    def __init__(self, device: Device, address: int) -> None:
        self._device, self._address = device, address
        self._held = np.zeros(0, np.uint32)

    def update(self, words: NDArray[np.uint32]) -> None:
        held, self._held = self._held[: len(words)], words[:0]
        first = int(np.append(held != words[: len(held)], True).argmax())
        if first < len(words):
            self._device.upload(self._address + 4 * first, words[first:].view(np.uint8))
        self._held = words
