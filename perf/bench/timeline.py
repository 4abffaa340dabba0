"""Measured passes in Chrome's trace format, which Perfetto opens. The time is the core's."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from ...compiler.lowering.executable import Executable
from ...spec import isa
from ...spec.registers import COUNTER_NAMES
from ...support.files import replace_atomically
from .passes import Measurement
from .profile import breakdown, spans

# Each track, and the instructions that it shows.
_TRACKS = {
    "program": isa.Instruction,
    "matmul": isa.Matmul,
    "vector": (isa.Transfer, isa.Quantise),
    "attention": (isa.Attend, isa.Store, isa.Commit),
    "shortlist": (isa.Score, isa.Refine),
    "verify": (isa.Head, isa.Propose),
}


def write_timeline(
    path: Path, model: Executable, phases: Mapping[str, Sequence[Measurement]]
) -> None:
    """A process for each phase, with a track for each unit and graphs of the counters."""
    events: list[dict] = []
    for process, (phase, passes) in enumerate(phases.items(), 1):
        own = [{"name": "process_name", "ph": "M", "args": {"name": phase}}]
        for track, name in enumerate(_TRACKS, 1):
            own.append({"name": "thread_name", "ph": "M", "tid": track, "args": {"name": name}})
        clock = 0
        for measured in passes:
            for event in (*_slices(model, measured), *_graphs(model, measured)):
                event["ts"] += clock
                own.append(
                    event
                    | {x: event[x] / model.config.clock_mhz for x in event.keys() & {"ts", "dur"}}
                )
            clock += measured.cycles + 1
        events += ({"pid": process, "tid": 0} | event for event in own)
    with replace_atomically(path) as file:
        file.write(json.dumps({"traceEvents": events}).encode())


def _slices(model: Executable, measured: Measurement) -> Iterator[dict]:
    whole = {"ts": 0, "dur": measured.cycles, "args": measured.counters}
    yield {"name": "pass", "ph": "X", "tid": 1} | whole
    for op, (label, start, end) in zip(model.program, spans(model, measured), strict=False):
        # A cycle's margin keeps rounding from making slices overlap, which Perfetto drops.
        times = {"ts": start, "dur": end - start - 1, "args": {"cycles": end - start}}
        for track, kinds in enumerate(_TRACKS.values(), 1):
            if isinstance(op, kinds):
                yield {"name": label, "ph": "X", "tid": track} | times


def _graphs(model: Executable, measured: Measurement) -> Iterator[dict]:
    readings = [dict(zip(COUNTER_NAMES, x, strict=True)) for x in measured.samples]
    for before, after in pairwise([dict.fromkeys(COUNTER_NAMES, 0), *readings, measured.counters]):
        counts = {name: after[name] - before[name] for name in COUNTER_NAMES}
        if cycles := counts["cycles"]:
            # The counters are read a few cycles apart, so a share can come out just below 0.
            shares = {name: max(x, 0) / cycles for name, x in breakdown(counts).items()}
            traffic = {
                name.removesuffix("_beats"): x * model.config.port_bytes / cycles
                for name, x in counts.items()
                if name.endswith("_beats")
            }
            for name, values in (
                ("share of cycles", shares),
                ("memory port, bytes a cycle", traffic),
            ):
                rounded = {key: round(value, 3) for key, value in values.items()}
                yield {"name": name, "ph": "C", "ts": before["cycles"], "args": rounded}
