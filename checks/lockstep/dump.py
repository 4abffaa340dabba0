"""What `tercet check` leaves of a mismatch: its tensors, its waveform and a replay."""

import re
from pathlib import Path

import numpy as np

from ...compiler.lowering.executable import Executable
from ...host.drafting.skip import skipping
from ...sim.harness import RETIRE, WRITE
from ...sim.waves import MOST_CYCLES
from ...spec.isa import Opcode
from ...support.cache import scratch_folder
from ...support.files import replace_atomically
from .device import MismatchError, bytes_written, results_of
from .replay import FILE_NAME, Replay
from .side_by_side import SideBySide

_TENSORS, _WAVEFORM = "tensors.npz", "window.vcd"
FILE_NAMES = (FILE_NAME, _TENSORS, _WAVEFORM, "window.gtkw")
_CYCLES_AFTER = 50


def describe(error: MismatchError) -> dict:
    where = {"pass": error.pass_index, "instruction": error.instruction, "opcode": error.opcode}
    return {"match": False, **where, **error.difference._asdict()}


def place_in_model(error: MismatchError, model: Executable) -> dict:
    # Only the main model lies at address 0; a draft model's labels are not at hand.
    if error.request.base:
        return {"label": "the draft model", "layer": None}
    label = (skipping(model) if error.request.program else model).labels[error.instruction]
    layer = re.match(r"layer (\d+)", label)
    return {"label": label, "layer": int(layer[1]) if layer else None}


def dump(error: MismatchError, device: SideBySide, folder: Path | None) -> Path:
    """`device` has just raised `error`. Returns the folder, by default a new one in the cache."""
    folder = folder or scratch_folder("mismatches", "check-")
    replay = Replay.of(error, device.golden)
    replay.save(folder)
    with replace_atomically(folder / _TENSORS) as file:
        np.savez(file, **_tensors(error, replay))
    window = _window(error)
    # The pass runs again, and stores its own keys and values anew.
    with device.tracer.recording(
        device.golden, error.request, folder / _WAVEFORM, window.stop
    ) as draw:
        draw(window)
    return folder


def _tensors(error: MismatchError, replay: Replay) -> dict:
    step, writes = error.steps[-1], error.events[error.events["kind"] == WRITE]
    rtl = np.zeros_like(step.results)
    for node, row in enumerate(rtl):
        given = results_of(error.events, node)["value"][: len(row)]
        row[: len(given)] = given
    tensors: dict[str, np.ndarray] = {"input": replay.inputs().view(np.float32)}
    for side, words in (("golden", step.results), ("rtl", rtl)):
        tensors[side] = (words & np.uint32(0xFFFF_FF00)).view(np.float32)
        if step.instruction.OPCODE == Opcode.QUANTISE:
            tensors[f"{side}_int8"] = words.astype(np.int8)
    if step.written or len(writes):
        tensors["rtl_writes"] = np.column_stack([writes["where"], writes["value"]])
        tensors["golden_writes"] = np.array([*bytes_written(step.written).items()], np.uint32)
    return tensors


def _window(error: MismatchError) -> range:
    """The instruction's cycles. Of a long one, those that lead up to the difference."""
    first, events = error.first_cycle, error.events
    retired = len(events) and events["kind"][-1] == RETIRE
    last = int(events["cycle"][-1]) if len(events) else first
    last += 1 if retired else MOST_CYCLES // 2  # a hang starts after the last sign of life
    _, node, element = error.difference
    if node is not None and element is not None and last - first > MOST_CYCLES:
        wrong = int(results_of(events, node)["cycle"][element])
        last = min(max(wrong + _CYCLES_AFTER, first + MOST_CYCLES), last)
    return range(max(first, last - MOST_CYCLES), last)
