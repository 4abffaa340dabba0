"""The cycles of a pass by formula: each instruction in turn, beside the queue of fetched weights.

Weights are fetched whenever the port is free and the queue has room. So the model carries one
number from each instruction to the next: an engine's beats queued. An instruction that is
chained to a QUANTISE starts with a `lead` of so many cycles before that retires.
The small constants are pipeline latencies, read off the RTL's timelines.
"""

import math
from collections import Counter
from itertools import pairwise

from ...spec import isa
from ...spec.config import BUCKETS, MIN_BURST_BYTES, SCALE_GROUP, Config, ceil_div
from ...spec.layout import score_pitch
from ...spec.sampling import CANDIDATES
from ...spec.weights import block_beats, blocks_of
from . import attention_cycles, state_cycles
from .attention_cycles import Cost, PortModel
from .executable import Executable
from .workload import Workload

_ADDRESSES = {"address", "gains", "scales", "weights", "offset", "source", "destination", "expert"}
_UNITS = {isa.Matmul: "matmul", isa.Head: "head", isa.Attend: "attention"}
_UNITS |= {
    isa.Convolve: "state",
    isa.Recur: "state",
    isa.Score: "head",
    isa.Refine: "head",
    isa.Store: "cache writes",
    isa.Commit: "cache writes",
}
# Beats of reading that are lost to each group of SCORE's logits, beside its own bytes.
_TURNAROUND = 0.55
_SKIP = 2  # cycles for a skipped instruction to retire


class CycleModel:
    def __init__(self, model: Executable) -> None:
        self._model, self._config = model, (config := model.config)
        # Layers differ only in their addresses, so most of a pass is a look-up.
        self._program, first = model.program, {}
        self._order = [first.setdefault(_kind(op, config), n) for n, op in enumerate(self._program)]
        self._leads = [0, *(_lead(*pair, config) for pair in pairwise(self._program)), 0]

        self._depth = config.prefetch_beats
        # With the core's own registers.
        self._latency = config.memory_latency + (12 if config.channels == 1 else 30)
        self._in_flight = config.channel_bursts * config.burst_beats
        self._beat_rate = min(
            config.engine_rate / config.port_bytes,
            self._in_flight / (config.memory_latency + 12 + config.burst_beats),
        )
        # Of the bus that all but weights take, and the share of the memory's time that it needs.
        self._byte_rate = min(self._beat_rate * config.engines, 1) * config.port_bytes
        self._bus_share = self._byte_rate / (self._beat_rate * config.engines * config.port_bytes)

    def cycles(self, work: Workload) -> int:
        return sum(self.by_unit(work).values())

    def by_unit(self, work: Workload) -> dict[str, int]:
        totals: Counter[str] = Counter()
        for index, cycles in enumerate(self.by_instruction(work)):
            unit = _UNITS.get(type(self._program[index]), "vector")
            totals["draft head" if self._model.labels[index].startswith("draft ") else unit] += (
                cycles
            )
        return dict(totals)

    def by_instruction(self, work: Workload) -> list[int]:
        """An expert's instructions count by the chance that some node chooses it."""
        known: dict[tuple[int, int, int, int], tuple[int, int]] = {}
        queued, costs, share = 0, [], 1.0
        mixture = self._model.image.architecture.mixture
        for index, kind in enumerate(self._order[: self._model.length(work.head, work.levels)]):
            key = kind, queued, self._leads[index], self._leads[index + 1]
            if key not in known:
                cycles, left = self._run(self._program[kind], work, *key[1:])
                known[key] = round(cycles - self._leads[index]), round(left)
            cycles, queued = known[key]
            if isinstance(op := self._program[kind], isa.Expert) and mixture:
                share = 1 if op.always else mixture.read_share(work.tokens)
            costs.append(round(share * cycles + (1 - share) * _SKIP))
        return costs

    def _run(
        self, op: isa.Instruction, work: Workload, queued: float, lead: int, next_lead: int
    ) -> tuple[float, float]:
        """The instruction's cycles, and the beats of weights queued when the next one starts."""
        config, turns = self._config, ceil_div(work.tokens, self._config.vector_lanes)
        ahead = min(self._depth - queued, self._in_flight)
        port = PortModel(self._latency, self._byte_rate, ahead / self._beat_rate)
        if isinstance(op, isa.CacheAccess) and config.cache_bytes < config.port_bytes:
            port = port._replace(latency=port.latency + 12, byte_rate=config.cache_bytes)
        match op:
            case isa.Refine():
                return self._refine(op, work, turns, lead), 0
            case isa.Matmul():
                return self._matmul(op, work, turns, queued, lead)
            case isa.Route():  # no expert's weights are fetched before it ends
                walks = op.chosen * (op.count + 11) + 2 * (op.count + 34)
                return work.tokens * walks + 4, 0
            case isa.Expert():
                cost = Cost(turns + 8)
            case isa.Quantise():
                cost = self._quantise(op, turns)
            case isa.Attend():
                cost = attention_cycles.attend(op, work, config, port, lead)
            case isa.Store():
                cost = attention_cycles.store(op, work, config, port, lead)
            case isa.Commit():
                cost = attention_cycles.commit(op, work, config, port)
            case isa.Convolve():
                cost = state_cycles.convolve(op, work, config, port)
            case isa.Recur():
                cost = state_cycles.recur(op, work, config, port)
            case _:
                assert isinstance(op, isa.Transfer)
                cost = self._transfer(op, work, turns)
        return cost.cycles, self._fetch(
            queued, cost.cycles - self._bus_share * cost.port_cycles - next_lead
        )

    def _fetch(self, queued: float, cycles: float, used: float = 0) -> float:
        return min(queued + cycles * self._beat_rate - used, self._depth)

    def _matmul(
        self, op: isa.Matmul, work: Workload, turns: int, queued: float, lead: int
    ) -> tuple[float, float]:
        """A block of columns waits for its tables, its weights, and the vector lanes if last."""
        config = self._config
        fill, now, filled, bank_free = config.fill_cycles + 1, 0.0, 0.0, (0.0, 0.0)
        head, blocks = isinstance(op, isa.Head), blocks_of(op, config)
        width = _block_inputs(op.grouped, config) / config.table_inputs
        scores = score_pitch(work.tokens, config) * isinstance(op, isa.Score)
        # A row's scale, its token's part of the verifier's tables, and SCORE's logits.
        row_beats = 4 + work.table_bytes * head + 4 * scores
        row_beats /= config.port_bytes
        row_beats += _TURNAROUND * scores / config.write_words * (config.channels == 1)
        pace = max(turns, scores // config.write_words) * config.engines / _stride(op, config)
        pace, own_rows = max(pace, row_beats / self._beat_rate), ceil_div(op.rows, config.engines)
        for row in range(0, own_rows, op.tile_rows):
            rows = min(op.tile_rows, own_rows - row)
            for block in blocks:
                busy = rows * op.planes
                beats = block_beats(block, busy, config)
                if block is blocks[-1]:
                    beats += rows * row_beats
                    busy = max(busy, rows * pace)
                supplied = min((op.first_block + block.place) * width, lead)
                filled = max(filled, bank_free[0], supplied) + fill
                start = max(now + 4, filled + 7)
                queued = self._fetch(queued, start - now)
                busy = max(busy, (beats - queued) / self._beat_rate)
                queued = self._fetch(queued, busy, beats)
                now = start + busy
                bank_free = bank_free[1], now
        drain = (
            52 + 40 * op.paired + (33 * work.tokens + 6) * isinstance(op, (isa.Head, isa.Propose))
        )
        return now + drain, self._fetch(queued, drain)

    def _refine(self, op: isa.Refine, work: Workload, turns: int, lead: int) -> float:
        """Short reads, each at the pace of its slowest step. Then all the logits come back."""
        config = self._config
        bursts = 1 + (op.planes - 1) / config.burst_beats
        charged = max(op.planes * config.port_bytes, bursts * MIN_BURST_BYTES)
        in_flight = bursts * (self._latency + op.planes + 24) / config.channel_bursts
        row = max(charged / config.engine_rate, in_flight, 2 + 5 * bursts, 3 * config.engines)
        # In the last block a row also reads its scale, and writes its logit.
        extra = 2 * max(MIN_BURST_BYTES, config.port_bytes) / config.engine_rate
        last = max(row + extra, in_flight + self._latency / config.channel_bursts, turns)
        last = max(last, 7 * config.engines)
        blocks = [row] * (op.blocks - 1) + [last]
        tile = sum(max(op.tile_rows * cycles, config.fill_cycles) for cycles in blocks)
        words = score_pitch(work.tokens, config)
        # The reader holds two bursts, and asks for the next when one has gone.
        burst = config.burst_beats * config.port_bytes / (4 * config.write_words)
        group = max((self._latency + 12 + burst) / (2 * burst), 4 / self._byte_rate, 1)
        replay = op.rows * words / config.write_words * group
        if config.has_sieve:
            replay = self._sieve(op, work, words)
        fixed = max(config.fill_cycles, lead) + 3 * self._latency + 33 * work.tokens + 108
        return work.tokens * BUCKETS / config.engines / op.tile_rows * tile + replay + fixed

    def _sieve(self, op: isa.Refine, work: Workload, words: int) -> float:
        """A beat is kept until the lists are full, and then if it has one of the few that enter."""
        config, groups = self._config, words // self._config.write_words
        every, reading = op.rows * groups, 4 * words * op.rows / self._byte_rate
        if work.table_bytes or config.beat_words % words:
            return max(every, reading)
        beats = 4 * config.burst_beats + work.tokens * CANDIDATES * math.log(op.rows)
        return reading + min(beats * config.beat_words / config.write_words, every)

    def _quantise(self, op: isa.Quantise, turns: int) -> Cost:
        """Blocks go through at the pace of the slower side, and one takes its time on the other."""
        config, blocks = self._config, turns * op.blocks
        entering, leaving = op.size // config.vector_width, _leaving(op, config)
        gains = 4 * blocks * op.size / self._byte_rate if op.has_gains else 0
        latency = 48 + 6 * op.rope + (2 << op.rotation >> config.width_bits if op.rotation else 0)
        latency += 3 * config.width_bits * (1 + bool(op.rotation))
        busy = max(max(blocks * entering, gains) + leaving, entering + blocks * leaving)
        return Cost(busy + latency, gains)

    def _transfer(self, op: isa.Transfer, work: Workload, turns: int) -> Cost:
        match op:
            case isa.Embed():  # it waits for the program, or for a choice
                steps, size = work.tokens * op.count, work.tokens * op.row_bytes
                wait = 2 * self._latency + 60
            case isa.Load():
                steps = turns * op.count * (1 + op.multiply) // _stride(op, self._config)
                size, wait = 4 * op.count, 40
            case _:
                steps, size, wait = op.count, 4 * op.count, 6
        return Cost(max(steps, size / self._byte_rate) + wait, size / self._byte_rate)


def _lead(first: isa.Instruction, second: isa.Instruction, config: Config) -> int:
    """The second starts once the first has given one head, or one block of columns."""
    if not isinstance(first, isa.Quantise) or isinstance(first, isa.Transform):
        return 0
    if first.to_attention:
        return (
            (first.blocks - 1)
            * _leaving(first, config)
            * isinstance(second, (isa.Store, isa.Attend))
        )
    block = _block_inputs(first.grouped, config)
    return max(first.size - block, 0) // config.table_inputs * isinstance(second, isa.Matmul)


def _leaving(op: isa.Quantise, config: Config) -> int:
    """The cycles in which a block leaves the quantiser."""
    if isinstance(op, isa.Transform) or config.vector_width == 1:
        return op.size // config.vector_width
    return (
        op.size // min(config.vector_width, 4) + 1
        if op.to_attention
        else op.size // config.table_inputs
    )


def _stride(op: isa.Instruction, config: Config) -> int:
    """The elements that it takes in a cycle."""
    return config.vector_width if all(isa.going_wide(type(op), op, config)) else 1


def _block_inputs(grouped: bool, config: Config) -> int:
    """Elements of the input in a block of columns."""
    if grouped:
        return SCALE_GROUP * config.band_groups // config.band_blocks
    return config.block_columns


def _kind(op: isa.Instruction, config: Config) -> tuple:
    return (
        type(op),
        _stride(op, config),
        *(value for name, value in vars(op).items() if name not in _ADDRESSES),
    )
