"""What a case runs: a compiled model of a random shape, or random legal instructions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...compiler.lowering.assembler import Assembler
from ...spec import isa
from ...spec.activations import SIGMOIDS
from ...spec.config import BUCKETS, MAX_PLANES, SCALE_GROUP, Config, ceil_div, round_up
from ...spec.layout import HeadLayout
from ...spec.numbers import float_bits, to_words
from ...spec.sampling import CANDIDATES, MAX_LEVELS
from ...spec.state import STATE_ALIGNMENT, StateLayout, channel_words
from ...spec.weights import covering, pack_matrix
from .case import Case
from .draws import Draws
from .models import compiled_model
from .sizes import (
    LEAST_SHORTLIST_TILE,
    MOST_COLUMNS,
    Program,
    draw_heads,
    draw_vocabulary,
    draw_window,
    draw_within,
    key_step,
)

_MOST_INSTRUCTIONS_A_STEP = 7
# More than the decoder can drop at once.
_LONG_SKIP = 70


def random_program(case: Case, config: Config) -> Program:
    if case.steps == 0:
        return compiled_model(Draws(case, "model"), config)
    return _Writer(Draws(case, "program"), config, case.steps).program()


class _Writer:
    """It reads nothing on chip that the pass has not written, as docs/architecture.md asks."""

    def __init__(self, draws: Draws, config: Config, steps: int) -> None:
        self._draws, self._config, self._steps = draws, config, steps
        most = _MOST_INSTRUCTIONS_A_STEP + (_LONG_SKIP + 20) * bool(config.max_experts)
        self._out = Assembler((steps + 3 + MAX_LEVELS) * most, config)
        self._vocab, self._shortlist = draw_vocabulary(draws, config)
        self._head_size, self._group, self._kv_heads = draw_heads(draws, config)
        chance = 0.3 * config.narrow_cache
        narrow = {name: draws.chance(chance) for name in ("narrow_keys", "narrow_values")}
        self._rows: dict = {"head_size": self._head_size, **narrow}
        self._head = HeadLayout.of(isa.CacheAccess(**self._rows), config)
        # The part of the scratchpad that is in use.
        width = self._head_size * self._group * self._kv_heads
        length = max(draws.size(min(config.scratch_words, MOST_COLUMNS)), width)
        start = draws.between(0, config.scratch_words - length) & -config.vector_width
        self._scratch, self._state_bytes = range(start, start + length), 0

    def program(self) -> Program:
        self._load(len(self._scratch))
        self._embed(len(self._scratch) // 2 * 2)
        self._frequencies()
        steps = [self._transfer, *[self._project, self._attend] * 2]
        steps += [self._convolve] * bool(self._config.max_taps)
        steps += [self._recur] * bool(self._config.recurrent_lanes) * (len(self._scratch) >= 24)
        routed = [partial(self._route, steps)] * bool(self._config.max_experts)
        for _ in range(self._steps):
            self._draws.choice(steps + routed)()
        # A pass without the head may end while it skips.
        body = len(self._out.instructions) - isinstance(self._out.instructions[-1], isa.Expert)
        for _ in range(self._draws.choice([1, 1, 2])):  # a second must forget the first
            self._multiply(isa.Score if self._shortlist else isa.Head, *self._vector(), self._vocab)
            if self._shortlist:
                self._matmul(isa.Refine, self._vector(grouping=0)[0], self._vocab)
        levels = self._draws.choice([0, 0, 1, 2, MAX_LEVELS]) * (self._vocab >= CANDIDATES)
        commit = self._draws.between(0, levels)  # a PROPOSE must leave the accepted path alone
        for level in range(levels + 1):
            if level == commit:
                self._emit(isa.Commit(**self._cache(range(self._kv_heads))))
            if level < levels:
                self._propose(level)
        count, memory = len(self._out.instructions), self._out.link()
        cache = self._kv_heads, self._head
        return Program(
            memory, count, body, self._vocab, *cache, self._shortlist, levels, self._state_bytes
        )

    def _route(self, steps: Sequence[Callable[[], None]]) -> None:
        """Any step may belong to an expert, since none needs what another has made."""
        draws, most = self._draws, self._config.max_experts
        count = draws.between(1, min(most, len(self._scratch), 40))
        source, chosen = self._place(count), draws.between(1, draws.choice([1, min(count, 9)]))
        flags: dict = {name: draws.chance(0.6) for name in ("softmax", "normalise", "among_all")}
        flags |= {"ranks": draws.choice([source, self._place(count)]), "chosen": chosen}
        divisor = float_bits(draws.floats(1, 127)[0])
        self._emit(isa.Route(source=source, count=count, divisor=divisor, **flags))
        for _ in range(draws.between(1, 2)):
            expert = draws.between(0, min(count, most - 1))
            self._emit(isa.Expert(source=source + expert % count, expert=expert))
            draws.choice([*steps, *[partial(self._project, weighted=True)] * len(steps)])()
        for _ in range(_LONG_SKIP * draws.chance(0.1)):
            self._load(1)
        self._emit(isa.Expert(source=source, expert=draws.between(0, most - 1), always=True))

    def _propose(self, level: int) -> None:
        self._embed(len(self._scratch) // 2 * 2, chosen=True)
        rows = self._draws.between(CANDIDATES, self._vocab)
        self._multiply(isa.Propose, *self._vector(), rows, destination=level)

    def _emit(self, instruction: isa.Instruction) -> None:
        self._out.emit("", instruction)

    def _data(self, values: NDArray) -> int:
        return self._out.reserve(values.nbytes, lambda: [values])

    def _weights(self, op: isa.Matmul, packed: NDArray) -> int:
        return self._out.weights(op, lambda: [packed])

    def _aligned(self, value: int, always: bool = False) -> int:
        """Often enough that an instruction which need not be so has all its fields so."""
        width = self._config.vector_width
        return value & -width if width > 1 and (always or self._draws.chance(0.85)) else value

    def _count(self, most: int) -> int:
        return self._aligned(count := self._draws.size(most)) or count

    def _floats(self, count: int, typical: float = 1.0, aligned: bool = False) -> int:
        """They start at any word, and not only on a beat."""
        skipped = self._aligned(self._draws.between(0, 40), aligned)
        return self._out.floats(self._draws.floats(skipped + count, typical)) + 4 * skipped

    def _place(self, count: int, aligned: bool = False) -> int:
        place = self._draws.between(self._scratch.start, self._scratch.stop - count)
        return self._aligned(place, aligned)

    def _transfer(self) -> None:
        count = self._draws.size(len(self._scratch), 2)
        kinds = [
            lambda: self._load(self._aligned(count - 1) or 1, accumulate=self._draws.chance(0.5)),
            lambda: self._embed(count),
            self._frequencies,
            *[self._transform, self._join] * 2,
        ]
        self._draws.choice(kinds)()

    def _load(self, count: int, accumulate: bool = False) -> None:
        address, place = self._floats(count), self._place(count)
        self._emit(isa.Load(destination=place, address=address, count=count, accumulate=accumulate))

    def _join(self) -> None:
        """A LOAD with a source, on one side of its destination or the other."""
        draws, scratch = self._draws, self._scratch
        count = self._count(len(scratch) // 2)
        low = self._place(2 * count)
        high = draws.choice([low + count, draws.between(low + count, scratch.stop - count)])
        source, destination = draws.choice([(low, high), (high, low)])
        fields: dict = {"address": self._floats(count), "accumulate": draws.chance(0.5)}
        fields |= {"scalar": draws.chance(0.2), "epilogue": draws.choice(list(isa.Epilogue))}
        self._emit(
            isa.Load(destination=destination, count=count, multiply=True, source=source, **fields)
        )

    def _transform(self) -> None:
        size = self._size()
        blocks = self._draws.between(1, min(len(self._scratch) // size, 20))
        self._quantise(size, blocks, isa.Transform)

    def _embed(self, count: int, chosen: bool = False) -> None:
        draws = self._draws
        if ternary := count >= SCALE_GROUP and draws.chance(0.5):
            groups = count // SCALE_GROUP
            count, shape = groups * SCALE_GROUP, (self._vocab * groups, isa.EMBEDDED_WORDS)
            table = draws.random.integers(2**32, size=shape, dtype=np.uint32)
            table[:, 0] = to_words(draws.floats(len(table)))
        else:
            table = (to_words(draws.floats(self._vocab * count)) >> 16).astype(np.uint16)
        fields: dict = {"address": self._data(table), "chosen": chosen, "ternary": ternary}
        self._emit(isa.Embed(destination=self._place(count), count=count, **fields))

    def _frequencies(self) -> None:
        count = self._config.max_head_size // 2
        words = self._draws.random.integers(2**32, size=count, dtype=np.uint32)
        self._emit(isa.Frequencies(address=self._data(words), count=count))

    def _quantise(
        self,
        size: int,
        heads: int = 0,
        kind: type[isa.Quantise] = isa.Quantise,
        grouped: bool = False,
        weighted: bool = False,
    ) -> None:
        draws, blocks = self._draws, max(heads, 1)
        norm, twos = draws.chance(0.5), (size & -size).bit_length() - 1
        rounds = kind is isa.Quantise
        factor = draws.floats(1, (math.sqrt(size) if norm else 1) / (127 if rounds else 1))[0]
        rotation = draws.between(0, min(twos, self._config.max_rotation))
        instruction = kind(
            source=self._place(blocks * size, aligned=True),
            norm=norm,
            rope=size <= self._config.max_head_size and draws.chance(0.5),
            rotation=rotation * (rotation > self._config.width_bits),
            to_attention=heads > 0 and rounds,
            grouped=grouped,
            weighted=weighted,
            gained=(gained := draws.chance(0.2)),
            gains=self._floats(blocks * size, aligned=True) if norm or gained else 0,
            blocks=blocks,
            size=size,
            epsilon=float_bits(abs(draws.floats(1, 1e-3)[0])),
            factor=float_bits(abs(factor)),
        )
        self._emit(instruction)

    def _size(self) -> int:
        most = min(len(self._scratch), self._config.max_columns)
        steps = (max(x, 2 * self._config.vector_width) for x in (2, 2, 8, 16, 32, 64, 512))
        step = self._draws.choice([step for step in steps if step <= most])
        return step * self._draws.between(1, most // step)

    def _vector(self, grouping: float = 0.4, weighted: bool = False) -> tuple[int, bool]:
        """Quantise an input for the matmul engine. Returns its size, and whether it is grouped."""
        config = self._config
        groups = min(len(self._scratch), config.max_columns) // SCALE_GROUP
        grouped = groups > 0 and config.group_scales
        grouped = grouped and self._draws.chance(grouping)
        size = SCALE_GROUP * self._draws.between(1, groups) if grouped else self._size()
        self._quantise(size, grouped=grouped, weighted=weighted)
        return size, grouped

    def _project(self, weighted: bool = False) -> None:
        vector = self._vector(weighted=weighted)
        for _ in range(self._draws.between(1, 2)):
            rows = self._count(len(self._scratch))
            accumulate, epilogue = self._draws.chance(0.5), self._draws.choice(list(isa.Epilogue))
            fields = {
                "destination": self._place(rows),
                "accumulate": accumulate,
                "epilogue": epilogue,
                "bare": self._draws.chance(0.15),
            }
            if self._config.max_experts and rows >= isa.PAIRED_ROWS and self._draws.chance(0.25):
                rows = 2 * rows & -isa.PAIRED_ROWS
                fields |= {"paired": True, "accumulate": False, "bare": False}
            sigmoid = self._draws.between(0, len(SIGMOIDS) - 1)
            self._multiply(isa.Matmul, *vector, rows, sigmoid=sigmoid, **fields)

    def _multiply(
        self, kind: type[isa.Matmul], size: int, grouped: bool, rows: int, **fields: Any
    ) -> None:
        (self._grouped_matmul if grouped else self._matmul)(kind, size, rows, **fields)

    def _tile_rows(self, rows: int) -> int:
        """Every tile refills the tables, so many tiles would make a case slow."""
        most, rows = self._config.tile_rows, ceil_div(rows, self._config.engines)
        least = min(ceil_div(rows, 4), most)
        return self._draws.between(least, self._draws.choice([min(rows + 1, most), least]))

    def _grouped_matmul(self, kind: type[isa.Matmul], size: int, rows: int, **fields: Any) -> None:
        draws, config = self._draws, self._config
        groups = draws.between(1, size // SCALE_GROUP)
        trits, factors = draws.weights(rows, groups * SCALE_GROUP, 1), draws.factors(rows, groups)
        op = kind(planes=1, grouped=True, rows=rows, tile_rows=self._tile_rows(rows), **fields)
        op = covering(op, groups * SCALE_GROUP, config)
        scales = self._floats(rows, 0.01 / math.sqrt(size))
        weights = self._weights(op, pack_matrix(trits, op, config, factors))
        self._emit(replace(op, scales=scales, weights=weights))

    def _matmul(self, kind: type[isa.Matmul], size: int, rows: int, **fields: Any) -> None:
        draws, config = self._draws, self._config
        width, planes = config.block_columns, draws.between(1, MAX_PLANES)
        first = draws.between(0, ceil_div(size, width) - 1)
        blocks = draws.between(1, min(ceil_div(size, width) - first, 12))
        columns = min(blocks * width, size - first * width)
        tile_rows = self._tile_rows(rows)
        if kind is isa.Refine:
            sizes = (BUCKETS >> n for n in range(BUCKETS.bit_length()))
            fitting = [x for x in sizes if LEAST_SHORTLIST_TILE <= x <= config.tile_rows]
            tile_rows = min(draws.choice(fitting), BUCKETS // config.engines)
        op = kind(planes=planes, rows=rows, tile_rows=tile_rows, first_block=first, **fields)
        op = covering(op, columns, config)
        packed = pack_matrix(draws.weights(rows, columns, planes), op, config)
        if columns == blocks * width and draws.chance(0.2):  # spare codes too
            packed = draws.random.integers(256, size=len(packed), dtype=np.uint8)
        scales = self._floats(rows, 2 / 3**planes / math.sqrt(columns))
        self._emit(replace(op, scales=scales, weights=self._weights(op, packed)))

    def _attend(self) -> None:
        first = self._draws.between(0, self._kv_heads - 1)
        heads = range(first, self._draws.between(first + 1, self._kv_heads))
        for values in (False, True):
            self._quantise(self._head_size, len(heads))
            self._emit(isa.Store(**self._cache(heads), values=values))
        group = self._draws.between(1, self._group)
        self._quantise(self._head_size, len(heads) * group)
        destination = self._place(self._head_size * len(heads) * group)
        fields: dict = {"group": group, "window": draw_window(self._draws, self._config)}
        fields["within"] = 0 if fields["window"] else draw_within(self._draws, self._config)
        self._emit(isa.Attend(**self._cache(heads), destination=destination, **fields))

    def _convolve(self) -> None:
        count = self._draws.size(len(self._scratch), self._config.vector_width)
        taps, size = self._draws.between(2, self._config.max_taps), channel_words(self._config)
        fields = {
            "address": self._floats(count * taps, aligned=True),
            "offset": self._state(4 * count * size),
        }
        self._emit(
            isa.Convolve(
                destination=self._place(count, aligned=True), count=count, taps=taps, **fields
            )
        )

    def _recur(self) -> None:
        """The gates, the values and the results each have a third of the scratchpad."""
        draws, config, third = self._draws, self._config, len(self._scratch) // 3
        third &= -config.vector_width
        if (longest := min(config.max_key_size, third) // key_step(config)) == 0:
            return
        key_size, value_size = (
            key_step(config) * draws.between(1, longest),
            draws.size(min(config.max_head_size, third), config.vector_width),
        )
        heads = draws.between(1, min(third // max(value_size, 3), 3))
        stride = StateLayout.of(
            key_size, value_size, config
        ).size + STATE_ALIGNMENT * draws.between(0, 1)
        gates, source, apart = self._scratch[::third][:3]
        self._quantise(key_size, 2)
        recur = isa.Recur(
            destination=draws.choice([source, apart]),
            source=source,
            gates=gates,
            pitch=draws.between(heads, min(third // 3, 1023)),
            heads=heads,
            key_size=key_size,
            value_size=value_size,
            delta=draws.chance(0.5),
            offset=self._state(heads * stride),
            stride=stride,
        )
        self._emit(recur)

    def _state(self, size: int) -> int:
        offset = self._state_bytes
        self._state_bytes = round_up(offset + size, STATE_ALIGNMENT)
        return offset

    def _cache(self, heads: range) -> dict:
        size = self._head.size
        return {
            **self._rows,
            "kv_heads": len(heads),
            "offset": heads.start * size,
            "stride": self._kv_heads * size,
        }
