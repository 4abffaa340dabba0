"""The cycles of STORE, ATTEND and COMMIT by formula. Read it beside rtl/attention."""

from collections import Counter, deque
from collections.abc import Iterable
from typing import NamedTuple

from ...spec import isa
from ...spec.config import MIN_BURST_BYTES, SEGMENT, Config, ceil_div, round_up
from ...spec.layout import SCALE_PAIR_BYTES, SCALE_RING_ROWS, HeadLayout, ring_bytes
from ...spec.numbers import PAGE_FRACTION
from ..image import page_share
from .workload import Workload

# Later heads repeat the last of these.
_HEADS_FOLLOWED = 4


class Cost(NamedTuple):
    cycles: float
    port_cycles: float = 0  # of those, how many the port spends on this instruction's own bytes


class PortModel(NamedTuple):
    latency: float
    byte_rate: float
    queueing: float  # how long a burst waits behind those of the weights


def attend(op: isa.Attend, work: Workload, config: Config, port: PortModel, lead: int) -> Cost:
    """It starts `lead` cycles before its last query arrives, and can give out nothing till then."""
    layout, ring = HeadLayout.of(op, config), ring_bytes(config)
    runs, blocks = _runs(work.nodes, op.group, config), _block_rows(op, work)
    share = page_share(op.within / 2**PAGE_FRACTION, work.nodes)
    prices = {
        rows: (
            _transfer((rows * SCALE_PAIR_BYTES, rows * layout.key_pitch), config, port),
            _transfer([rows * layout.value_pitch], config, port)
            * (share if rows == SEGMENT else 1),
            sum(n * _job(op, rows, each, config) for each, n in runs.items()),
        )
        for rows in set(blocks)
    }
    heads, ends = work.sequences * op.kv_heads, []
    waiting: deque[tuple[int, float]] = deque()  # rows in the rings, and when they leave
    loaded = visited = port.latency + port.queueing + 30
    for head in range(min(heads, _HEADS_FOLLOWED)):
        for rows in blocks:
            keys, values, visits = prices[rows]
            while sum(x for x, _ in waiting) + rows > SCALE_RING_ROWS:
                loaded = max(loaded, waiting.popleft()[1] + port.latency + port.queueing)
            # What a ring cannot hold beside the block before must wait for that to leave.
            before = waiting[-1][0] if waiting else 0
            late = max(before + rows - ring // max(layout.key_pitch, layout.value_pitch), 0)
            visited += (keys + values) * late / rows + port.latency if late else 0
            visited = max(visited, loaded + keys, lead * (head > 0)) + visits
            loaded += keys + values
            waiting.append((rows, visited))
        ends.append((max(visited, loaded), loaded))

    loading, rest = sum(sum(prices[rows][:2]) for rows in blocks), heads - len(ends)
    (end, loaded), (end_before, _) = ends[-1], ends[-min(len(ends), 2)]
    end = max(end + rest * (end - end_before), loaded + rest * loading, lead)
    # The last job goes on through the value lanes and the merger.
    drain = _job(op, blocks[-1], min(runs), config) + min(op.head_size, config.attention_lanes)
    return Cost(end + drain + 110, heads * loading)


def store(op: isa.Store, work: Workload, config: Config, port: PortModel, lead: int) -> Cost:
    layout = HeadLayout.of(op, config)
    pitch = layout.value_pitch if op.values else layout.key_pitch
    sizes = (work.nodes * pitch, work.nodes * SCALE_PAIR_BYTES)
    writing = work.sequences * _transfer(sizes, config, port)
    head = max(work.tokens * (ceil_div(op.head_size, 4 * config.write_words) + 4), writing)
    last = max(op.kv_heads * head, lead + head)
    return Cost(last + port.latency + port.queueing + 30, op.kv_heads * writing)


def commit(op: isa.Commit, work: Workload, config: Config, port: PortModel) -> Cost:
    moved = work.sequences * sum(node != depth for depth, node in enumerate(work.accepted))
    if not moved:
        return Cost(9)
    layout = HeadLayout.of(op, config)
    sizes = (layout.key_pitch, layout.value_pitch, SCALE_PAIR_BYTES)
    traffic = 2 * _transfer(sizes, config, port)
    copying = sum(ceil_div(size, 4 * config.write_words) + 1 for size in sizes)
    if config.channels > 1:
        copying = 2 * copying + 30
    rows = moved * op.kv_heads
    return Cost(rows * max(traffic, copying) + 2 * port.latency + 40, rows * traffic)


def _transfer(sizes: Iterable[int], config: Config, port: PortModel) -> float:
    """The port's cycles for runs of so many bytes."""
    charged = (max(round_up(size, config.port_bytes), MIN_BURST_BYTES) for size in sizes)
    return sum(charged) / port.byte_rate


def _block_rows(op: isa.Attend, work: Workload) -> list[int]:
    """Of each segment that a head fetches."""
    first = max(work.context + 1 - op.window, 0) if op.window else 0
    starts = range(first // SEGMENT * SEGMENT, work.positions, SEGMENT)
    return [min(start + SEGMENT, work.positions) - max(start, first) for start in starts]


def _runs(nodes: int, group: int, config: Config) -> Counter[int]:
    """How many of a block's jobs have so many runs for the merger to take in turn."""
    queries = [(head, node // config.merge_lanes) for head in range(group) for node in range(nodes)]
    size = config.attention_queries
    return Counter(len(set(queries[k : k + size])) for k in range(0, len(queries), size))


def _job(op: isa.Attend, rows: int, runs: int, config: Config) -> float:
    """Few rows do not cover the gathering of the queries, or the merging of their sums."""
    lanes = config.attention_lanes
    gather = config.attention_queries * (lanes / 4 / config.write_words + 3) + 8
    widths = [min(lanes, op.head_size - start) for start in range(0, op.head_size, lanes)]
    merges = [runs * (width + 3) + 14 for width in widths]
    merges[0] += 16  # the last job's sums settle
    return sum(max(rows + 1, gather, merge) for merge in merges) + 1
