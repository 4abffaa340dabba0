"""Runs every pass on the RTL and on the golden model, and finds where they first differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...golden.execution import Step
from ...golden.machine import Machine
from ...sim.device import SimulatedCore
from ...sim.harness import FAST, RESULT, RETIRE, WRITE, HungError, SimulatorBuild
from ...spec.config import Config
from ...spec.device import Bytes, Device, Meanwhile
from ...spec.isa import Attend, Head, Opcode, Propose, Refine, Store
from ...spec.passes import DeviceFaultError, Pass, Result
from ...spec.sampling import CANDIDATES, proposals_from
from ...support.errors import TercetError


class Difference(NamedTuple):
    detail: str
    node: int | None = None
    element: int | None = None


@dataclass(eq=False, kw_only=True)
class MismatchError(TercetError):
    pass_index: int
    request: Pass
    steps: list[Step]  # golden's, up to and including the one that differs
    accepted: tuple[bool, ...]  # golden's
    events: NDArray  # the RTL's, in that instruction
    first_cycle: int  # of that instruction
    difference: Difference

    @property
    def instruction(self) -> int:
        return len(self.steps) - 1

    @property
    def opcode(self) -> str:
        return self.steps[-1].instruction.OPCODE.name

    def __str__(self) -> str:
        where = f"pass {self.pass_index}, instruction {self.instruction} ({self.opcode})"
        return f"RTL and golden differ in {where}: {self.difference.detail}"


class Lockstep(Device):
    """It answers as the RTL does, or raises `MismatchError`."""

    basis = "simulated"

    def __init__(
        self, config: Config, verilog: str | None = None, build: SimulatorBuild = FAST
    ) -> None:
        self.config, self.max_nodes = config, config.tokens
        self.instructions = self.passes = 0
        self.steps: list[Step] = []  # golden's, in the last pass
        self.rtl = SimulatedCore(config, verilog, record=True, build=build)
        self.golden = Machine(config, self.steps.append)

    def upload(self, address: int, data: Bytes) -> None:
        self.rtl.upload(address, data)
        self.golden.upload(address, data)

    def read(self, address: int, size: int) -> Bytes:
        return self.rtl.read(address, size)

    def run(self, request: Pass, meanwhile: Meanwhile = None) -> Result:
        self.steps.clear()
        expected = self.golden.run(request)
        try:
            result = check_pass(self.rtl, self.passes, request, self.steps, expected, meanwhile)
        except MismatchError as error:
            self.instructions += error.instruction
            raise
        self.instructions += len(self.steps)
        self.passes += 1
        return result

    def close(self) -> None:
        self.rtl.close()
        self.golden.close()


def check_pass(
    rtl: SimulatedCore,
    number: int,
    request: Pass,
    steps: list[Step],
    expected: Result,
    meanwhile: Meanwhile = None,
) -> Result:
    """Run a pass on the RTL, and hold it to golden's `steps` and `expected` result."""
    try:
        result, stopped = rtl.run(request, meanwhile), ""
    except (DeviceFaultError, HungError) as error:
        result, stopped = Result(), str(error)

    *done, unfinished = _by_instruction(rtl.harness.events(), steps)
    sieved = rtl.config.has_sieve and request.needs_only_lists(rtl.config)
    heads = [k for k, step in enumerate(steps) if isinstance(step.instruction, Head)]
    ops = (step.instruction for step in steps)
    proposing = {op.destination: k for k, op in enumerate(ops) if isinstance(op, Propose)}
    for index, step in enumerate(steps):
        if index >= len(done):
            differences = iter([Difference(stopped or "the RTL never finished it")])
        elif stopped and index == len(steps) - 1:
            differences = iter([Difference(stopped)])
        else:
            reports = (result, expected) if [index] == heads[-1:] and not stopped else None
            differences = _compare(step, done[index], reports, sieved)
            if not stopped and index in proposing.values():
                differences = chain(differences, _compare_proposals(step, result, expected))
        for difference in differences:
            raise MismatchError(
                pass_index=number,
                request=request,
                steps=steps[: index + 1],
                accepted=expected.accepted,
                events=[*done, unfinished][index],
                first_cycle=int(done[index - 1]["cycle"][-1]) if index else 0,
                difference=difference,
            )
    return result


def _by_instruction(events: NDArray, steps: Sequence[Step]) -> list[NDArray]:
    """Each retired instruction's events, in golden's order, and then the rest."""
    parts = np.split(events, np.flatnonzero(events["kind"] == RETIRE) + 1)
    for index, (step, part) in enumerate(zip(steps, parts.copy(), strict=False)):
        if isinstance(step.instruction, Store) and index:
            # It starts to write while the QUANTISE before it still runs.
            early = parts[index - 1]["kind"] == WRITE
            if steps[index - 1].instruction.OPCODE == Opcode.QUANTISE:
                parts[index] = np.concatenate([parts[index - 1][early], part])
                parts[index - 1] = parts[index - 1][~early]
        elif isinstance(step.instruction, Attend):
            parts[index] = part[np.lexsort([part["address"], part["kind"]])]
    return parts


def results_of(events: NDArray, node: int) -> NDArray:
    """The events that carry one node's results, in order."""
    return events[(events["kind"] == RESULT) & (events["where"] == node)]


def bytes_written(written: Sequence[tuple[NDArray, NDArray]]) -> dict[int, int]:
    """Golden's writes, by the address of each byte."""
    values = {}
    for addresses, words in written:
        every_byte = (addresses[:, None] + np.arange(4)).ravel()
        values.update(zip(every_byte.tolist(), words.view(np.uint8).tolist(), strict=True))
    return values


def _compare(
    step: Step, events: NDArray, reports: tuple[Result, Result] | None, sieved: bool
) -> Iterator[Difference]:
    """Only the last HEAD of a pass that ended well has `reports`."""
    sieved &= isinstance(step.instruction, Refine)
    yield from (_compare_sieved if sieved else _compare_results)(step, events)
    yield from _compare_writes(step.written, events[events["kind"] == WRITE])
    if reports:
        yield from _compare_reports(*reports)


def _compare_results(step: Step, events: NDArray) -> Iterator[Difference]:
    def show(word: np.uint32) -> str:
        value = f"{(word & np.uint32(0xFFFF_FF00)).view(np.float32):.6g}"
        quantised = step.instruction.OPCODE == Opcode.QUANTISE
        return f"{word.astype(np.int8)} x {value}" if quantised else value

    for node, wanted in enumerate(step.results):
        got = results_of(events, node)["value"]
        if len(got) != len(wanted):
            counts = f"{len(got)} results on the RTL, and {len(wanted)} on golden"
            yield Difference(f"node {node} has {counts}", node)
        for element in np.flatnonzero(got != wanted).tolist():
            values = f"{show(got[element])} on the RTL, and {show(wanted[element])} on golden"
            yield Difference(f"node {node}, element {element} is {values}", node, element)


def _compare_sieved(step: Step, events: NDArray) -> Iterator[Difference]:
    """The tokens that pass the sieve must be golden's, in order. The reports show if one lacks."""
    shown = (results_of(events, node)["value"].tolist() for node in range(len(step.results)))
    wanted = zip(*step.results.tolist(), strict=True)
    for element, logits in enumerate(zip_longest(*shown)):
        if logits not in wanted:
            yield Difference(f"token {element} of those that pass the sieve is not golden's")


def _compare_writes(
    written: Sequence[tuple[NDArray, NDArray]], events: NDArray
) -> Iterator[Difference]:
    got = dict(zip(events["where"].tolist(), events["value"].tolist(), strict=True))
    wanted = bytes_written(written)
    for address in sorted(got.keys() | wanted.keys()) if got != wanted else ():
        if got.get(address) != wanted.get(address):
            values = f"{got.get(address, 'nothing')}, and golden {wanted.get(address, 'nothing')}"
            yield Difference(f"to byte {address:#x} the RTL writes {values}")


def _compare_proposals(step: Step, result: Result, expected: Result) -> Iterator[Difference]:
    assert isinstance(step.instruction, Propose)
    level = step.instruction.destination
    for sequence, both in enumerate(zip(result.proposals, expected.proposals, strict=True)):
        got, wanted = (words[level * CANDIDATES :][:CANDIDATES] for words in both)
        if got != wanted:
            detail = f"{proposals_from(got)[0]}, and golden {proposals_from(wanted)[0]}"
            yield Difference(f"for sequence {sequence} the RTL proposes {detail}")


def _compare_reports(result: Result, expected: Result) -> Iterator[Difference]:
    if result.accepted != expected.accepted:
        yield Difference(f"the RTL accepts {result.accepted}, and golden {expected.accepted}")
    for node, (got, wanted) in enumerate(zip(result.reports, expected.reports, strict=True)):
        if got != wanted:
            yield Difference(f"for node {node} the RTL reports {got}, and golden {wanted}", node)
