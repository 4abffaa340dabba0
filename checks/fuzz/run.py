"""Running one case, and reducing one that fails."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

from ...sim.designs import unit_verilog
from ...sim.harness import FAST, RETIRE, Harness, SimulatorBuild
from ...spec import registers as at
from ...spec.channels import round_bytes
from ...spec.config import Config, round_up
from ...spec.passes import Pass, Result
from ...support.errors import TercetError
from ..lockstep.device import Lockstep
from . import points
from .case import FAULTS, Case
from .cores import core_of
from .counters import check_counters
from .draws import Draws
from .faults import strike
from .programs import random_program
from .requests import Requests


@dataclass(frozen=True)
class CaseResult:
    failure: str | None
    points: frozenset[str]
    instructions: int
    cycles: int


@dataclass(frozen=True)
class Fuzzer:
    """Runs cases on `config`, or on their own random cores. `verilog` replaces that of `config`."""

    config: Config
    verilog: str | None = None
    build: SimulatorBuild = FAST

    def run(
        self, case: Case, afterwards: Callable[[Harness], None] | None = None, patience: int = 0
    ) -> CaseResult:
        """With `patience`, a pass of more cycles counts as a hang."""
        core = core_of(case, self.config)
        verilog = self.verilog if self.verilog and case.core == 0 else unit_verilog("core", core)
        program = random_program(case, core)
        requests = Requests(case, core, program)
        surroundings = replace(
            core,
            memory_bytes=round_up(requests.writable.stop + 4096, max(round_bytes(core), 4096)),
            memory_latency=case.latency,
            memory_rate=core.channels * core.axi_bytes * (100 - case.slowness) / 100,
        )
        with closing(Lockstep(surroundings, verilog, self.build)) as device:
            harness = device.rtl.harness
            harness.idle_limit = (1 << 14) + core.fill_cycles * core.prefetch_beats
            harness.cycle_limit = patience or 64 * harness.idle_limit
            harness.stall_randomly(case.stalls / 100, case.seed % 2**32)
            if core.channels > 1:  # some are slower, and none is faster than its width
                harness.slow_down(case.random("channels").choice([1, 1, 0.3], core.channels))
            requests.upload(device)
            run, failure = _Run(case, core, device, requests), None
            try:
                run.passes(program.instructions)
            except (TercetError, ValueError) as error:  # the latter from an impossible register
                failure = str(error)
            if afterwards:
                afterwards(harness)
            return CaseResult(failure, frozenset(run.points), device.instructions, run.cycles)

    def reduce(self, case: Case, failure: str) -> tuple[Case, str]:
        """A case that still fails, and in which no one number can be made simpler."""
        for simpler in case.simpler():
            if new_failure := self.run(simpler).failure:
                return self.reduce(simpler, new_failure)
        return case, failure


class _Run:
    def __init__(self, case: Case, core: Config, device: Lockstep, requests: Requests) -> None:
        self._case, self._core, self._device, self._requests = case, core, device, requests
        self._litter = case.random("litter")
        self.points: set[str] = set()
        self.cycles = 0

    def passes(self, whole_program: int) -> None:
        case, requests, draws = self._case, self._requests, Draws(self._case, "order")
        request, result = None, Result()
        for index in range(case.passes):
            if request and result.reports and draws.chance(0.7):
                request = requests.with_better_guesses(request, result)
            else:
                request = requests.fresh()
                if request.samplers[0].is_warm and draws.chance(0.3):
                    drafts = [self._check(x).reports[0] for x in requests.drafts_for(request)]
                    request = requests.judging(request, drafts)
            if case.fault and index == case.passes - 1:
                whole = replace(request, instructions=whole_program)
                status = strike(self._device, whole, FAULTS[case.fault], Draws(case, "fault"))
                self.points.add(points.ending(status))
            result = self._check(request)

    def _check(self, request: Pass) -> Result:
        device, harness = self._device, self._device.rtl.harness
        # A host writes only the words that a pass uses, so the others must not matter.
        litter = self._litter.integers(2**32, size=at.request_length(device.config))
        harness.write_registers(at.REQUEST, litter.tolist())
        result = device.run(request)
        outcome = at.Outcome.from_words(harness.read_registers(at.OUTCOME, at.Outcome.word_count()))
        if outcome.accepted >> len(request.nodes):
            raise TercetError(f"of {len(request.nodes)} nodes, {outcome.accepted:#b} are accepted")
        events = harness.events()
        ends = events["cycle"][events["kind"] == RETIRE].tolist()
        rate = device.config.engine_rate
        check_counters(result.counters, request, device.steps, ends, self._core, rate)
        self.points |= points.reached(device.config, request, device.steps, result)
        self.cycles += result.counters["cycles"]
        return result
