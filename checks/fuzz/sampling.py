"""Random samplers, and the tables that process the logits: histories, offsets and masks."""

from dataclasses import replace

import numpy as np

from ...spec.config import Config
from ...spec.device import Device
from ...spec.numbers import to_words
from ...spec.sampling import (
    HISTORIES,
    MARGIN_BITS,
    MASK_BITS,
    Offset,
    Sampler,
    Verification,
    history_bytes,
    make_sampler,
    mask_bytes,
    mask_pitch,
)
from .case import Case
from .draws import Draws

_OFFSETS, _MASKS, _MOST_MASK_BYTES = 64, 5, 1 << 18


class Sampling:
    """Its tables lie from `start` to `end`."""

    def __init__(self, case: Case, config: Config, vocab: int, start: int) -> None:
        self._case, self._config, self._vocab = case, config, vocab
        self._draws, self._tables = Draws(case, "sampling"), Draws(case, "tables")
        self._histories = start + self._gap()
        self._offsets = self._histories + history_bytes(vocab) + self._gap()
        self._masks = self._offsets + 4 * Offset.word_count() * _OFFSETS + self._gap()
        most = min(_MOST_MASK_BYTES // mask_pitch(config), 1 << MASK_BITS)
        self._numbers = [self._tables.between(0, most - 1) for _ in range(_MASKS)]
        self.end = self._masks + mask_pitch(config) * max(self._numbers) + mask_bytes(vocab)

    def upload(self, device: Device) -> None:
        draws, random, vocab = self._tables, self._case.random("table contents"), self._vocab
        table = random.integers(0, 256, history_bytes(vocab), np.uint8)
        device.upload(self._histories, table * (random.random(len(table)) < draws.choice([1, 0.1])))
        terms = to_words(draws.floats(_OFFSETS)).tolist()
        skips, owners = [0, 1, 2, vocab // 8], [0, 0, *range(self._config.tokens)]
        offsets = [
            Offset(skip=draws.choice(skips), node=draws.choice(owners), term=x) for x in terms
        ]
        device.upload(self._offsets, np.array(Offset.packer()(offsets), "<u4").view(np.uint8))
        for number in self._numbers:
            allowed = random.random(8 * mask_bytes(vocab)) < draws.choice([0, 0.02, 0.5, 0.5, 0.98])
            device.upload(self._masks + mask_pitch(self._config) * number, np.packbits(allowed))

    def history(self) -> int:
        return self._tables.between(0, HISTORIES - 1)

    def mask(self) -> int:
        return self._tables.choice(self._numbers)

    def samplers(self, sequences: int) -> tuple[Sampler, ...]:
        return tuple(self._sampler() for _ in range(self._draws.choice([1, sequences, sequences])))

    def verification(self, spill_address: int) -> Verification:
        draws = self._draws
        processed = self._case.sampling > 0 and draws.chance(0.6)
        return Verification(
            spill=draws.chance(0.4),
            penalise=processed and draws.chance(0.6),
            masked=processed and draws.chance(0.6),
            offset_count=processed * draws.choice([0, 1, draws.between(1, _OFFSETS)]),
            confidence=draws.chance(0.3),
            spill_address=spill_address,
            histories=self._histories,
            masks=self._masks,
            offsets=self._offsets,
        )

    def _gap(self) -> int:
        return 4 * self._tables.between(0, 40)

    def _sampler(self) -> Sampler:
        draws, config = self._draws, self._config
        lossy = self._case.sampling > 0 and draws.chance(0.3)
        greedy = not self._case.sampling or draws.chance(0.5 if lossy else 0.15)
        sampler = make_sampler(
            config,
            temperature=0 if greedy else draws.choice([0.01, 0.2, 0.7, 1.0, 1.0, 3.0, 100.0]),
            top_k=draws.choice([0, draws.between(1, config.max_top_k)]),
            top_p=draws.choice([1.0, 1.0, 1 - draws.random.random()]),
            min_p=draws.choice([0.0, 0.0, 0.0, draws.random.random() ** 2]),
            repetition_penalty=draws.choice([0.5, 1.1, 1.3, 100.0]),
        )
        if draws.chance(0.2):  # any factors that the registers can hold
            positive, negative = (draws.between(0, 2**24 - 1) for _ in range(2))
            sampler = replace(sampler, positive=positive, negative=negative)
        bits = draws.choice([MARGIN_BITS, draws.between(1, MARGIN_BITS)])
        return replace(sampler, margin=(2**bits - 1) * lossy)
