"""What a pass moves and computes, counted from its program."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ...compiler.lowering.executable import Executable
from ...compiler.lowering.workload import Workload, thinned
from ...spec import isa
from ...spec.config import BUCKETS, Config, ceil_div
from ...spec.state import StateLayout, channel_words

_FLOAT_BYTES = 3  # on chip; a float takes four in DRAM


def count_activity(model: Executable, passes: Sequence[Workload]) -> dict[str, int]:
    """The keys are dram_bytes, ram_bytes, adds, multiplies and float_operations."""
    image, config, counts = model.image, model.config, Counter[str]()

    def count(ops: Iterable[isa.Instruction], work: Workload, times: int = 1) -> None:
        mixture, share = image.architecture.mixture, 1.0
        for op in ops:
            if isinstance(op, isa.Expert) and mixture:
                share = 1 if op.always else mixture.read_share(work.tokens)
            for kind, amount in _of_instruction(op, config, work):
                counts[kind] += round(times * share * amount)

    attending = [op for op in model.program if isinstance(op, isa.Attend)]
    for work, times in thinned(passes):
        count(attending, work, times)
    # The rest is the same at any context, so most passes of a prompt are alike.
    for work, times in Counter(replace(x, context=0) for x in passes).items():
        count(
            (
                op
                for op in model.program[: model.length(work.head, work.levels)]
                if not isinstance(op, isa.Attend)
            ),
            work,
            times,
        )
    rows = sum(x.sequences * x.positions + x.tokens for x in passes)  # read, and written
    counts["dram_bytes"] += round(image.useful_bytes(rows) - image.useful_bytes(0))
    counts["ram_bytes"] += 2 * counts["dram_bytes"]  # each enters a queue or a window, and leaves
    return dict(sorted(counts.items()))


def _of_instruction(
    op: isa.Instruction, config: Config, work: Workload
) -> Iterator[tuple[str, float]]:
    yield "dram_bytes", isa.INSTRUCTION_BYTES
    match op:
        case isa.Refine():
            rows = work.tokens * BUCKETS
            yield from _engine(replace(op, rows=rows), config)
            yield from _vector(work.tokens * rows, operations=3)
            yield "dram_bytes", 2 * 4 * work.tokens * op.rows  # SCORE's logits, out and in
            yield "dram_bytes", op.rows * work.table_bytes
        case isa.Matmul():
            yield from _engine(op, config)
            if isinstance(op, isa.Head):
                yield "dram_bytes", op.rows * work.table_bytes
            yield from _vector(work.tokens * op.rows, operations=3 + bool(op.epilogue))
        case isa.Quantise():
            elements = op.blocks * op.size
            yield (
                "dram_bytes",
                4 * elements * op.has_gains * ceil_div(work.tokens, config.vector_lanes),
            )
            operations = 1 + 3 * op.norm + 3 * op.rope + op.rotation
            yield from _vector(work.tokens * elements, operations)
        case isa.Attend():
            scores = work.tokens * op.kv_heads * op.group * work.positions
            sharing = min(config.attention_queries, work.nodes * op.group)
            yield "multiplies", 2 * scores * op.head_size
            yield "ram_bytes", 2 * scores * op.head_size / sharing
            yield from _vector(scores, operations=4)
        case isa.Convolve():
            yield (
                "dram_bytes",
                4 * work.sequences * op.count * (op.taps + 2 * channel_words(config)),
            )
            yield from _vector(work.tokens * op.count, operations=2 * op.taps)
        case isa.Recur():
            state = StateLayout.of(op.key_size, op.value_size, config)
            heads, replayed = op.heads * work.sequences, len(work.replayed)
            entries = replayed + (0 if work.prompt else work.nodes - 1)
            columns = heads * (replayed + work.nodes) * op.value_size
            yield "dram_bytes", heads * (2 * state.log + entries * state.entry_bytes)
            yield "multiplies", 4 * columns * state.rows
            yield "ram_bytes", (4 * 2 + 3) * columns * state.rows  # twice in and out; three codes
            yield from _vector(columns, operations=8)
        case isa.Route():
            yield from _vector(work.tokens * op.count, operations=op.chosen + 4)
        case isa.Embed():
            yield "dram_bytes", work.tokens * op.row_bytes
        case isa.Load() if op.multiply:
            yield "dram_bytes", 4 * op.count
            yield from _vector(work.tokens * op.count, operations=1 + op.accumulate)
        case isa.Transfer():
            yield "dram_bytes", 4 * op.count


def _engine(op: isa.Matmul, config: Config) -> Iterator[tuple[str, float]]:
    """The tables and adders of every token switch, however few tokens the pass has."""
    blocks = op.blocks * (config.band_blocks if op.grouped else 1)
    group, sums = config.table_group, op.rows * blocks
    lookups = sums * op.planes * config.tables
    tiles = ceil_div(op.rows, op.tile_rows * config.engines)
    fills = tiles * blocks * config.tables * 3**group * (group > 1)
    entry_bits = ((128 * group).bit_length() + 1) * (group > 1)
    bits = (
        (lookups + config.engines * fills) * entry_bits
        + 8 * fills
        + 2 * sums * config.accumulator_bits
    )
    yield "dram_bytes", op.beats * config.engines * config.port_bytes + 4 * op.rows
    yield "ram_bytes", config.tokens * bits / 8
    yield "adds", config.tokens * (lookups + fills + sums)


def _vector(elements: int, operations: int) -> Iterator[tuple[str, float]]:
    yield "ram_bytes", 2 * _FLOAT_BYTES * elements
    yield "float_operations", operations * elements
