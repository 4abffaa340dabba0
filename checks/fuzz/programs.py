"""What a case runs: a compiled model of a random shape, or random legal instructions."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...compiler.draft_head.weights import DraftHead
from ...compiler.image import CacheFormat
from ...compiler.lowering.assembler import Assembler
from ...compiler.lowering.attention import head_layout
from ...compiler.lowering.executable import lower
from ...compiler.lowering.limits import exceeded_limits, working_words
from ...compiler.options import CompileOptions
from ...compiler.pipeline import outline
from ...model.architecture import MIXERS, Architecture, rope_frequencies
from ...model.random import random_model, with_random_multi_token
from ...spec import isa
from ...spec.activations import ACTIVATIONS, SIGMOIDS
from ...spec.config import BUCKETS, MAX_PLANES, SCALE_GROUP, Config, ceil_div, round_up
from ...spec.layout import HeadLayout
from ...spec.numbers import float_bits, to_words
from ...spec.sampling import CANDIDATES, MAX_LEVELS
from ...spec.state import STATE_ALIGNMENT, StateLayout, channel_words
from ...spec.weights import covering, pack_matrix
from .case import Case
from .draws import Draws

_MOST_INSTRUCTIONS_A_STEP = 7
# Beyond these, a larger core would only make a case slower.
_MOST_COLUMNS, _MOST_ROWS = 1024, 1024
# A shortlist in smaller tiles would spend a case's time on filling tables.
_LEAST_SHORTLIST_TILE = 64


class Program(NamedTuple):
    memory: NDArray[np.uint8]
    instructions: int
    body_instructions: int  # those before the head
    vocab: int
    cached_heads: int
    head: HeadLayout
    has_shortlist: bool
    levels: int = 0  # of proposals
    state_bytes: int = 0


def random_program(case: Case, config: Config) -> Program:
    if case.steps == 0:
        return _compiled_model(Draws(case, "model"), config)
    return _Writer(Draws(case, "program"), config, case.steps).program()


def _heads(draws: Draws, config: Config) -> tuple[int, int, int]:
    """A head size, a query group and a number of KV heads that fit together."""
    size = draws.size(config.max_head_size, 2 * config.vector_width)
    room = min(config.max_hidden // size, config.head_words // (1 + ceil_div(size, 4)))
    group = draws.between(1, min(config.max_query_group, room))
    return size, group, draws.between(1, min(room // group, 3))


def _window(draws: Draws, config: Config) -> int:
    """None, one that ends within a tree, or one that ends anywhere."""
    within_tree, anywhere = draws.between(1, config.tokens), draws.size(config.max_context)
    return draws.choice([0, 0, 0, within_tree, anywhere, anywhere])


def _vocabulary(draws: Draws, config: Config) -> tuple[int, bool]:
    """Its size, and whether the head has two stages. Then tokens should often share a bucket."""
    shortlist = config.tile_rows >= _LEAST_SHORTLIST_TILE and draws.chance(0.15)
    shortlist &= config.shortlist
    if shortlist and config.max_vocab > BUCKETS and draws.chance(0.7):
        return draws.between(BUCKETS, min(config.max_vocab, 5 * BUCKETS)), True
    return draws.size(min(config.max_vocab, _MOST_ROWS)), shortlist


def _width(draws: Draws, limit: int, grouped: bool, config: Config) -> int:
    if grouped and limit >= SCALE_GROUP:
        return SCALE_GROUP * draws.between(1, min(limit // SCALE_GROUP, 3))
    return draws.size(min(limit, _MOST_COLUMNS), 2 * config.vector_width)


def _compiled_model(draws: Draws, config: Config) -> Program:
    size, group, kv_heads = _heads(draws, config)
    layers, bits = draws.choice([1, 1, 2]), [8, 8, 4 if config.narrow_cache else 8]
    cache = CacheFormat(key_bits=draws.choice(bits), value_bits=draws.choice(bits))
    vocab, shortlist = _vocabulary(draws, config)
    grouped = draws.chance(0.1) and config.group_scales
    shape = Architecture(
        family="random",
        layers=layers,
        hidden=_width(draws, config.max_hidden, grouped, config),
        ffn=_width(draws, config.max_ffn, grouped, config),
        heads=kv_heads * group,
        kv_heads=kv_heads,
        head_size=size,
        vocab=vocab,
        context=config.max_context,
        norm_eps=1e-5,
        activation=draws.choice(list(ACTIVATIONS)),
        rope_frequencies=rope_frequencies(size, draws.choice([100, 10_000])),
        other_rope_layers=tuple(layer for layer in range(layers) if draws.chance(0.3)),
        other_rope_frequencies=draws.choice([rope_frequencies(size, 3), (0.0,) * (size // 2)]),
        pre_norms=draws.chance(0.8),
        post_norms=draws.chance(0.3),
        sub_norms=draws.chance(0.5),
        qk_norms=draws.chance(0.5),
        wide_qk_norms=draws.chance(0.4),
        qkv_bias=draws.chance(0.5),
        ternary=grouped or draws.chance(0.5),
        scale_columns=SCALE_GROUP * grouped,
        windows=tuple(_window(draws, config) for _ in range(layers)),
    )
    if config.max_taps and draws.chance(0.4):
        shape = _hybrid(draws, config, shape)
    options = CompileOptions(
        planes=draws.between(1, MAX_PLANES),
        head="shortlist" if shortlist else "full",
        draft_head=vocab >= CANDIDATES and draws.chance(0.3),
        **vars(cache),
    )
    weights = random_model("random", shape)
    if options.draft_head and shape.attention_layers and shape.ffn and draws.chance(0.4):
        weights = with_random_multi_token(weights)
    image = outline(weights, options)
    if options.draft_head and not weights.multi_token and draws.chance(0.7):
        image = DraftHead.random(shape, whole=True).added_to(image)
    model = lower(image, config)
    counts = len(model.program), model.body, vocab, model.cached_heads
    return Program(
        model.link(),
        *counts,
        head_layout(shape, cache, config),
        image.has_shortlist,
        image.levels,
        model.state_bytes,
    )


def _key_step(config: Config) -> int:
    return max(8, 2 * config.vector_width)


def _hybrid(draws: Draws, config: Config, plain: Architecture) -> Architecture:
    """With other mixers in some layers, if the core holds that."""
    kinds = MIXERS if config.recurrent_lanes and config.max_head_size >= 8 else MIXERS[:2]
    key_heads, step = draws.between(1, 2), _key_step(config)
    shape = replace(
        plain,
        mixers=tuple(draws.choice(kinds) for _ in range(plain.layers)),
        ffn=plain.ffn * draws.chance(0.8),
        attention_gate=draws.choice(["", "element", "head"]),
        taps=draws.between(2, config.max_taps),
        conv_bias=draws.chance(0.5),
        key_heads=key_heads,
        value_heads=key_heads * draws.between(1, 2),
        key_size=step * draws.between(1, max(min(config.max_head_size // step, 4), 1)),
        value_size=draws.size(config.max_head_size, 2 * config.vector_width),
        hadamard=draws.choice([0, 2 * config.vector_width, config.max_hadamard]),
    )
    words = shape.hidden + working_words(shape)
    return plain if exceeded_limits(shape, config, words) else shape


class _Writer:
    """It reads nothing on chip that the pass has not written, as docs/architecture.md asks."""

    def __init__(self, draws: Draws, config: Config, steps: int) -> None:
        self._draws, self._config, self._steps = draws, config, steps
        self._out = Assembler((steps + 2 + MAX_LEVELS) * _MOST_INSTRUCTIONS_A_STEP, config)
        self._vocab, self._shortlist = _vocabulary(draws, config)
        self._head_size, self._group, self._kv_heads = _heads(draws, config)
        chance = 0.3 * config.narrow_cache
        narrow = {name: draws.chance(chance) for name in ("narrow_keys", "narrow_values")}
        self._rows: dict = {"head_size": self._head_size, **narrow}
        self._head = HeadLayout.of(isa.CacheAccess(**self._rows), config)
        # The part of the scratchpad that is in use.
        width = self._head_size * self._group * self._kv_heads
        length = max(draws.size(min(config.scratch_words, _MOST_COLUMNS)), width)
        start = draws.between(0, config.scratch_words - length) & -config.vector_width
        self._scratch, self._state_bytes = range(start, start + length), 0

    def program(self) -> Program:
        self._load(len(self._scratch))
        self._embed(len(self._scratch) // 2 * 2)
        self._frequencies()
        steps = [self._transfer, *[self._project, self._attend] * 2]
        steps += [self._convolve] * bool(self._config.max_taps)
        steps += [self._recur] * bool(self._config.recurrent_lanes) * (len(self._scratch) >= 24)
        for _ in range(self._steps):
            self._draws.choice(steps)()
        body = len(self._out.instructions)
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

    def _vector(self, grouping: float = 0.4) -> tuple[int, bool]:
        """Quantise an input for the matmul engine. Returns its size, and whether it is grouped."""
        config = self._config
        groups = min(len(self._scratch), config.max_columns) // SCALE_GROUP
        grouped = groups > 0 and config.group_scales
        grouped = grouped and self._draws.chance(grouping)
        size = SCALE_GROUP * self._draws.between(1, groups) if grouped else self._size()
        self._quantise(size, grouped=grouped)
        return size, grouped

    def _project(self) -> None:
        vector = self._vector()
        for _ in range(self._draws.between(1, 2)):
            rows = self._count(len(self._scratch))
            accumulate, epilogue = self._draws.chance(0.5), self._draws.choice(list(isa.Epilogue))
            fields = {
                "destination": self._place(rows),
                "accumulate": accumulate,
                "epilogue": epilogue,
                "bare": self._draws.chance(0.15),
            }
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
            fitting = [x for x in sizes if _LEAST_SHORTLIST_TILE <= x <= config.tile_rows]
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
        fields: dict = {"group": group, "window": _window(self._draws, self._config)}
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
        if (longest := min(config.max_key_size, third) // _key_step(config)) == 0:
            return
        key_size, value_size = (
            _key_step(config) * draws.between(1, longest),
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
