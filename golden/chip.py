"""The on-chip state of one pass, and what each instruction does to it."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..spec.config import MAX_EXPERTS, SEGMENT, Config
from ..spec.isa import Epilogue, Opcode
from ..spec.numbers import Reals, value_of
from ..support.jit import Address, array_at, inlined, kernel, local
from . import cache, matmul, vector
from .attention import attend
from .convolution import convolve
from .program import MAX_BLOCKS, Nodes, Op
from .recurrent import recur
from .router import route
from .simd import LANES
from .weights import BYTE_RUN, TRIT_RUN

# A share of a product whose weights, inputs and results stay in the processor's caches.
_ROWS, _TOKENS = 64, 48


class Chip(NamedTuple):
    """Its arrays have a row for each node. Nothing but memory outlives a pass."""

    memory: Address
    image: Address
    nodes: Nodes
    scratch: Reals
    turns: Reals
    inputs: NDArray[np.int8]
    input_scales: Reals
    heads: NDArray[np.int8]
    head_scales: Reals
    logits: Reals
    expert_weights: Reals
    chosen: NDArray[np.bool_]  # by expert: whether any node chose it
    skipping: NDArray[np.bool_]  # one flag: nobody chose the last EXPERT's
    pages: NDArray[np.bool_]  # [node, KV head, page]: those of values that ATTEND read; or empty

    @classmethod
    def of(cls, config: Config, memory: NDArray[np.uint8], base: int, nodes: Nodes) -> Self:
        def zeros(width: int, dtype: type = np.float64) -> NDArray:
            return np.zeros((len(nodes), width), dtype)

        return cls(
            memory.ctypes.data,
            memory.ctypes.data + base,
            nodes,
            scratch=zeros(config.scratch_words),
            turns=zeros(config.max_head_size),
            inputs=zeros(config.input_blocks * config.block_columns + TRIT_RUN, np.int8),
            input_scales=zeros(1),
            heads=zeros(config.scratch_words, np.int8),
            head_scales=zeros(MAX_BLOCKS),
            logits=zeros(0),
            expert_weights=zeros(1),
            chosen=np.zeros(MAX_EXPERTS, np.bool_),
            skipping=np.zeros(1, np.bool_),
            pages=np.zeros((1, 1, 0), np.bool_),
        )


@kernel
def execute(op: Op, chip: Chip, part: int, parts: int) -> None:
    """One of the parts of an instruction, which may run side by side."""
    if op.opcode == Opcode.EXPERT:
        _enter_expert(op, chip)
    elif chip.skipping[0]:
        return
    elif op.opcode == Opcode.ROUTE:
        chip.chosen[:] = False
        for node in range(len(chip.nodes)):
            route(op, chip.scratch[node], chip.chosen)
    elif op.unpacked:
        _project(op, chip, part, parts)
    elif op.opcode == Opcode.ATTEND:
        _attend(op, chip, part, parts)
    elif op.opcode == Opcode.CONVOLVE or op.opcode == Opcode.RECUR:
        _carry_state(op, chip, part, parts)
    else:
        for node in range(part, len(chip.nodes), parts):
            if op.head_bytes:
                _write_cache(op, chip, node)
            elif op.opcode == Opcode.QUANTISE or op.opcode == Opcode.TRANSFORM:
                _quantise(op, chip, node)
            else:
                _transfer(op, chip, node)


@inlined
def _enter_expert(op: Op, chip: Chip) -> None:
    chip.skipping[0] = not (op.always or chip.chosen[op.expert])
    for node in range(0 if chip.skipping[0] else len(chip.nodes)):
        chip.expert_weights[node, 0] = chip.scratch[node, op.source]


@inlined
def _transfer(op: Op, chip: Chip, node: int) -> None:
    own, words = chip.nodes[node], array_at(chip.image + op.address, op.count, np.uint32)
    if op.opcode == Opcode.EMBED:
        row = chip.image + op.address + (own.chosen if op.chosen else own.token) * op.row_bytes
        out = chip.scratch[node, op.destination :]
        if op.ternary:
            vector.embed_trits(array_at(row, op.row_bytes >> 2, np.uint32), out)
        else:
            vector.embed(array_at(row, op.count, np.uint16), out)
    elif op.opcode == Opcode.LOAD:
        vector.load(op, words, chip.scratch[node])
    else:
        vector.rope_turns(own.position, words, chip.turns[node])


@inlined
def _quantise(op: Op, chip: Chip, node: int) -> None:
    out, scales = chip.inputs[node], chip.input_scales[node]
    if op.to_attention:
        out, scales = chip.heads[node], chip.head_scales[node]
    factor = chip.expert_weights[node, 0] if op.weighted else value_of(op.factor << 8)
    for index in range(op.blocks):
        start = index * op.size
        block = chip.scratch[node, op.source + start :][: op.size]
        gains = array_at(chip.image + op.gains + 4 * start, op.size, np.uint32)
        if op.opcode == Opcode.TRANSFORM:
            vector.transform(op, block, gains, chip.turns[node])
        else:
            scales[index] = vector.quantise(op, block, gains, chip.turns[node], factor, out[start:])


@inlined
def _project(op: Op, chip: Chip, part: int, parts: int) -> None:
    products = local(_TOKENS * _ROWS, np.float64).reshape(_TOKENS, _ROWS)
    scales, words = local(_ROWS, np.float64), array_at(chip.image + op.scales, op.rows, np.uint32)
    out, offset = (chip.scratch, op.destination) if op.opcode == Opcode.MATMUL else (chip.logits, 0)
    runs = (op.byte_width // BYTE_RUN + op.trit_width // TRIT_RUN) * (LANES // 2)
    starts = local(_TOKENS * runs, np.int16).reshape(_TOKENS, runs)
    results = op.rows >> op.paired
    shares = (results + _ROWS - 1) // _ROWS
    for first in range(0, len(chip.nodes), _TOKENS):
        inputs = chip.inputs[first : first + _TOKENS]
        matmul.find_starts(op, inputs, starts)
        for share in range(part * shares // parts, (part + 1) * shares // parts):
            place = share * _ROWS
            for row in range(place, op.rows, results):
                own = words[row:][: min(_ROWS, results - place)]
                epilogue = op.epilogue if row == place else Epilogue.GATE.value
                for k in range(len(own)):
                    scales[k] = value_of(own[k])
                matmul.multiply(op, row, len(own), inputs, starts, products)
                for k in range(len(inputs)):
                    held = out[first + k, offset + place :][: len(own)]
                    scale = chip.input_scales[first + k, 0]
                    vector.dequantise(op, epilogue, products[k], scales, scale, held)


@inlined
def _attend(op: Op, chip: Chip, part: int, parts: int) -> None:
    count = len(chip.nodes)
    queries = op.kv_heads * op.group * count
    for query in range(part * queries // parts, (part + 1) * queries // parts):
        # The queries that share keys follow one another, while those are in the cache.
        kv_head, node = query // op.group // count, query // op.group % count
        head: int = kv_head * op.group + query % op.group
        start = head * op.head_size
        elements, out = chip.heads[node, start:], chip.scratch[node, op.destination + start :]
        scale = chip.head_scales[node, head]
        pages = chip.pages[node, kv_head] if chip.pages.size else chip.pages[0, 0]
        attend(op, chip.memory, chip.nodes, node, kv_head, elements, scale, out, pages)


@inlined
def _carry_state(op: Op, chip: Chip, part: int, parts: int) -> None:
    """A part is some of the channels, or of each state's columns."""
    nodes, count = chip.nodes, op.count if op.opcode == Opcode.CONVOLVE else op.value_size
    own = range(part * count // parts, (part + 1) * count // parts)
    for last in range(len(nodes)):
        if last + 1 == len(nodes) or nodes[last + 1].root > last:
            span = range(nodes[last].root, last + 1)
            if op.opcode == Opcode.CONVOLVE:
                convolve(op, chip.image, chip.memory, nodes, span, chip.scratch, own)
            for head in range(op.heads):
                operands = chip.heads, chip.head_scales, chip.scratch
                recur(op, chip.memory, nodes, span, operands, head, own)


@inlined
def _write_cache(op: Op, chip: Chip, node: int) -> None:
    own = chip.nodes[node]
    for head in range(op.kv_heads):
        stored = cache.head_at(op, chip.memory + own.cache, own.slot // SEGMENT, head)
        if op.opcode == Opcode.STORE:
            elements = chip.heads[node, head * op.head_size :]
            cache.store(op, stored, own.slot % SEGMENT, elements, chip.head_scales[node, head])
        elif own.accepted and own.slot != own.position:
            cache.move(op, stored, own.slot % SEGMENT, own.position % SEGMENT)
