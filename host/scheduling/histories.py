"""The tokens of each KV cache, as the table that the repetition penalty reads."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ...spec.device import Device
from ...spec.sampling import HISTORY, history_bytes

# A message costs a link about as much as this many words, so a shorter gap is sent too.
_GAP_WORDS = 4


class Histories:
    """Keeps a copy of the device's table, and sends only what changes."""

    def __init__(self, device: Device, address: int, vocab: int) -> None:
        self._device, self.address = device, address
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
        self._device.upload(self.address + 4 * first, words[first : last + 1].view(np.uint8))
