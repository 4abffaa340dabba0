"""Where the cycles of measured passes went: by unit, by cause of stall, and by instruction."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ...compiler.lowering.attention import head_layout
from ...compiler.lowering.executable import Executable
from ...spec.config import SEGMENT
from .passes import Measurement


def total_counters(passes: Sequence[Measurement]) -> dict[str, int]:
    return {name: sum(x.counters[name] for x in passes) for name in passes[0].counters}


def breakdown(counters: Mapping[str, int]) -> dict[str, int]:
    """Every cycle under exactly one heading."""
    stalls = {
        "matmul: waiting for weights": counters["weight_stalls"],
        "matmul: waiting for tables": counters["table_stalls"],
        "matmul: waiting for output": counters["output_stalls"],
    }
    parts = {
        "matmul: working": counters["matmul_cycles"] - sum(stalls.values()),
        **stalls,
        "vector": counters["vector_cycles"],
        "attention: working": counters["attention_cycles"] - counters["attention_stalls"],
        "attention: waiting for rows": counters["attention_stalls"],
        "cache writes": counters["cache_cycles"],
        "verifier": counters["verify_cycles"],
    }
    return parts | {"between instructions": counters["cycles"] - sum(parts.values())}


def cycles_by_step(model: Executable, passes: Sequence[Measurement]) -> dict[str, int]:
    """Cycles by instruction, added over the layers."""
    totals: Counter[str] = Counter()
    for measured in passes:
        for label, start, end in spans(model, measured):
            totals[label.rpartition(": ")[2]] += end - start
    return dict(totals)


def rows_loaded(model: Executable, counters: Mapping[str, int]) -> int:
    """Positions whose key and value crossed the port, for each layer and KV head.

    A model with a state gets 0, since one counter has the beats of both.
    """
    if model.state_bytes:
        return 0
    shape, config = model.image.architecture, model.config
    row = head_layout(shape, model.image.cache, config).size // SEGMENT
    return counters["cache_beats"] * config.port_bytes // (shape.cached_heads * row)


def spans(model: Executable, measured: Measurement) -> Iterator[tuple[str, int, int]]:
    """Each instruction's label, from the end of the one before to its own."""
    ends = measured.retirements
    return zip(model.labels, [0, *ends], ends, strict=False)
