"""The repetition penalty, then the offsets, then the masks. Twin of rtl/verify/processor.py."""

import numpy as np
from numpy.typing import NDArray

from ..spec.config import Config
from ..spec.numbers import FLOAT_MAX, Reals, float_value, from_words
from ..spec.passes import Pass
from ..spec.sampling import HISTORY, Offset, history_bytes, mask_bytes, mask_pitch
from .arithmetic import add, multiply
from .memory import Memory


def process(logits: Reals, request: Pass, config: Config, memory: Memory) -> Reals:
    wanted = request.verification.as_run_on(config)
    if not wanted.processes:
        return logits
    logits = logits.copy()
    if wanted.penalise:
        _penalise(logits, request, memory)
    if wanted.offset_count:
        _offset(logits, request, memory)
    if wanted.masked:
        logits = np.where(allowed(logits.shape[1], request, config, memory), logits, -FLOAT_MAX)
    return logits


def allowed(vocab: int, request: Pass, config: Config, memory: Memory) -> NDArray[np.bool_]:
    """[nodes, vocabulary]"""
    first, pitch = request.verification.masks & ~3, mask_pitch(config)
    masks = [memory.read(first + pitch * x.mask, mask_bytes(vocab)) for x in request.nodes]
    return np.unpackbits(masks, axis=1, count=vocab, bitorder="little").view(bool)


def _penalise(logits: Reals, request: Pass, memory: Memory) -> None:
    """A node has seen its sequence's history, its ancestors' tokens and its own."""
    vocab, address = logits.shape[1], request.verification.histories & ~3
    table = memory.read(address, history_bytes(vocab)).view(HISTORY)[:vocab]
    seen = np.zeros(logits.shape, bool)
    for index, (node, sampler) in enumerate(zip(request.nodes, request.node_samplers, strict=True)):
        seen[index] = table >> node.history & 1 if node.root else seen[node.parent]
        seen[index, node.token : node.token + 1] = True
        positive, negative = (abs(float_value(x)) for x in (sampler.positive, sampler.negative))
        chosen = logits[index, seen[index]]
        logits[index, seen[index]] = multiply(chosen, np.where(chosen < 0, negative, positive))


def _offset(logits: Reals, request: Pass, memory: Memory) -> None:
    wanted, (skip, owner, _) = request.verification, Offset.layout()
    size = 4 * Offset.word_count() * wanted.offset_count
    heads, terms = memory.read(wanted.offsets & ~3, size).view(np.uint32).reshape(-1, 2).T
    tokens = np.cumsum(heads % (1 << skip.width), dtype=np.int64)
    owners, values = (heads >> owner.offset) % (1 << owner.width), from_words(terms)
    lineages: list[list[int]] = []
    for index, node in enumerate(request.nodes):
        lineages.append([index, *([] if node.root else lineages[node.parent])])
        own = np.flatnonzero(np.isin(owners, lineages[index]) & (tokens < logits.shape[1]))
        last = own[np.diff(tokens[own], append=-1) != 0]
        logits[index, tokens[last]] = add(logits[index, tokens[last]], values[last])
