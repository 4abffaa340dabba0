"""Running instructions on every core.

Threads claim the parts of instructions in order, and a part waits for all earlier instructions.
So nobody waits for a thread that has claimed nothing, and a busy machine only costs its share.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ..spec.isa import Opcode
from ..spec.numbers import Integers
from ..support.jit import compiled, fetch_add, let_others_run
from ..support.process import thread_count
from .chip import Chip, execute

# The least work that is worth a part: a few microseconds.
_GRAIN = 1 << 16
# Counters, a cache line apart.
_CLAIMED, _DONE = 0, 16


def run(ops: NDArray, chip: Chip) -> None:
    threads, counters = thread_count(), np.zeros(2 * _DONE, np.int64)
    parts = np.ones(len(ops), np.int64)
    if threads > 1:
        nodes, positions = len(chip.nodes), chip.nodes["position"].sum() + 16
        work = ops["work"] * np.where(ops["opcode"] == Opcode.ATTEND, positions, nodes)
        most = np.where(work < 1024 * _GRAIN * threads, threads, 8 * threads)
        parts = np.clip(work // _GRAIN, 1, most)
        for _ in range(min(threads, parts.max()) - 1 if work.sum() > 64 * _GRAIN else 0):
            _helpers().submit(_work, ops, parts, chip, counters)
    _work(ops, parts, chip, counters)


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count() - 1, "golden")


@compiled
def _work(ops: NDArray, parts: Integers, chip: Chip, counters: Integers) -> None:
    index = before = 0  # an instruction, and the parts of all those before it
    while True:
        claimed = fetch_add(counters, _CLAIMED, 1)
        while index < len(ops) and claimed >= before + parts[index]:
            index, before = index + 1, before + parts[index]
        while fetch_add(counters, _DONE, 0) < before:
            let_others_run()
        if index == len(ops):
            return
        execute(ops[index], chip, claimed - before, parts[index])
        fetch_add(counters, _DONE, 1)
