"""Where the cycles of measured passes went: by unit, by cause of stall, and on a timeline."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ...compiler.lowering.executable import Executable
from ...compiler.lowering.program import head_layout
from ...spec.config import SEGMENT
from ...support.files import replace_atomically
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
        for label, start, end in _spans(model, measured):
            totals[label.rpartition(": ")[2]] += end - start
    return dict(totals)


def rows_loaded(model: Executable, counters: Mapping[str, int]) -> int:
    """Positions whose key and value crossed the port, for each layer and KV head."""
    shape, config = model.image.architecture, model.config
    row = head_layout(shape, model.image.cache, config).size // SEGMENT
    return counters["cache_beats"] * config.port_bytes // (shape.layers * shape.kv_heads * row)


def write_timeline(
    path: Path, model: Executable, phases: Mapping[str, Sequence[Measurement]]
) -> None:
    """Chrome's trace format, which Perfetto opens: a track a phase, timed by the core's clock."""
    events: list[dict] = []

    def add(name: str, track: int, start: int, end: int, **details: int) -> None:
        times = {
            "ts": start / model.config.clock_mhz,
            "dur": (end - start) / model.config.clock_mhz,
        }
        details["cycles"] = end - start
        events.append({"name": name, "ph": "X", "pid": 1, "tid": track, "args": details} | times)

    for track, (phase, passes) in enumerate(phases.items(), 1):
        events.append(
            {"name": "thread_name", "ph": "M", "pid": 1, "tid": track, "args": {"name": phase}}
        )
        clock = 0
        for measured in passes:
            # A cycle's margin keeps rounding from making slices overlap, which Perfetto drops.
            add("pass", track, clock, clock + measured.cycles, **measured.counters)
            for label, start, end in _spans(model, measured):
                add(label, track, clock + start, clock + end - 1)
            clock += measured.cycles + 1
    with replace_atomically(path) as file:
        file.write(json.dumps({"traceEvents": events}).encode())


def _spans(model: Executable, measured: Measurement) -> Iterator[tuple[str, int, int]]:
    ends = measured.retirements
    return zip(model.labels, [0, *ends], ends, strict=False)
