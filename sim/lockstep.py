"""Runs every pass on the RTL and on the golden model, and finds where they first differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..golden.machine import Machine, Step
from ..host.device import Bytes
from ..spec.config import Config
from ..spec.errors import TercetError
from ..spec.isa import Head, Quantise
from ..spec.passes import DeviceFaultError, Pass, Result
from .device import SimulatedCore
from .harness import RESULT, RETIRE, WRITE, HungError


@dataclass(eq=False)
class MismatchError(TercetError):
    pass_index: int
    base: int  # of the image that the pass ran
    instruction: int
    opcode: str
    detail: str
    node: int | None = None
    element: int | None = None

    def __str__(self) -> str:
        where = f"pass {self.pass_index}, instruction {self.instruction} ({self.opcode})"
        return f"RTL and golden differ in {where}: {self.detail}"


class Lockstep:
    """A `Device` that answers as the RTL does, or raises `MismatchError`."""

    def __init__(self, config: Config, verilog: str | None = None) -> None:
        self.config, self.max_nodes = config, config.tokens
        self.instructions = self.passes = 0
        self.rtl = SimulatedCore(config, verilog, record=True)
        self._steps: list[Step] = []
        self._golden = Machine(config, self._steps.append)

    def upload(self, address: int, image: Bytes) -> None:
        self.rtl.upload(address, image)
        self._golden.upload(address, image)

    def read(self, address: int, size: int) -> Bytes:
        return self.rtl.read(address, size)

    def run(self, request: Pass) -> Result:
        self._steps.clear()
        expected = self._golden.run(request)
        try:
            result, stopped = self.rtl.run(request), ""
        except (DeviceFaultError, HungError) as error:
            result, stopped = Result(), str(error)

        events = self.rtl.harness.events()
        done = np.split(events, np.flatnonzero(events["kind"] == RETIRE) + 1)[:-1]
        for index, step in enumerate(self._steps):
            differences: Iterator[tuple] = iter([(stopped or "the RTL never finished it",)])
            if index < len(done):
                differences = self._compare(step, done[index], request, expected, result, stopped)
            for difference in differences:
                opcode = step.instruction.OPCODE.name
                raise MismatchError(self.passes, request.base, index, opcode, *difference)
            self.instructions += 1
        self.passes += 1
        return result

    def close(self) -> None:
        self.rtl.close()
        self._golden.close()

    def _compare(
        self,
        step: Step,
        events: NDArray,
        request: Pass,
        expected: Result,
        result: Result,
        stopped: str,
    ) -> Iterator[tuple]:
        yield from _compare_results(step, events[events["kind"] == RESULT])
        writes = events[events["kind"] == WRITE]
        if not isinstance(step.instruction, Head):
            yield from _compare_writes(step.written, writes)
            return
        if request.sampler.spill:
            addresses = request.sampler.spill_address + 4 * np.arange(step.results.size)
            yield from _compare_writes([(addresses, step.results.T.ravel())], writes)
        if stopped:  # by a later instruction, and then there are no reports
            return
        if result.accepted != expected.accepted:
            yield (f"the RTL accepts {result.accepted}, and golden {expected.accepted}",)
        for node, (got, wanted) in enumerate(zip(result.reports, expected.reports, strict=True)):
            if got != wanted:
                yield f"for node {node} the RTL reports {got}, and golden {wanted}", node


def _compare_results(step: Step, events: NDArray) -> Iterator[tuple]:
    def show(word: np.uint32) -> str:
        value = f"{(word & np.uint32(0xFFFF_FF00)).view(np.float32):.6g}"
        quantised = isinstance(step.instruction, Quantise)
        return f"{word.astype(np.int8)} x {value}" if quantised else value

    for node, wanted in enumerate(step.results):
        got = events["value"][events["where"] == node]
        if len(got) != len(wanted):
            yield (
                f"node {node} has {len(got)} results on the RTL, and {len(wanted)} on golden",
                node,
            )
        for element in np.flatnonzero(got != wanted).tolist():
            values = f"{show(got[element])} on the RTL, and {show(wanted[element])} on golden"
            yield f"node {node}, element {element} is {values}", node, element


def _compare_writes(written: Sequence[tuple[NDArray, NDArray]], events: NDArray) -> Iterator[tuple]:
    got = dict(zip(events["where"].tolist(), events["value"].tolist(), strict=True))
    wanted = {}
    for addresses, words in written:
        every_byte = (addresses[:, None] + np.arange(4)).ravel()
        wanted.update(zip(every_byte.tolist(), words.view(np.uint8).tolist(), strict=True))
    for address in sorted(got.keys() | wanted.keys()) if got != wanted else ():
        if got.get(address) != wanted.get(address):
            values = f"{got.get(address, 'nothing')}, and golden {wanted.get(address, 'nothing')}"
            yield (f"to byte {address:#x} the RTL writes {values}",)
