"""Counting the injected faults that the random cases and the core's bench catch."""

import os
import random
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context

from ..spec.config import Config
from ..spec.errors import InputError, TercetError
from .cosim import cosimulate
from .designs import build_unit, top_name
from .fuzz.case import Case
from .fuzz.run import Fuzzer
from .instrument import unit_of
from .mutants import SWITCH, Mutant, find_mutants, with_mutants
from .verilog import cached_verilog

# A pass that takes this many times as long as its whole case should has hung.
_SLOWDOWN = 10


@dataclass(frozen=True)
class Campaign:
    config: Config
    cases: Sequence[Case]
    mutants: Sequence[Mutant]
    candidates: int  # that the mutants were drawn from
    verilog: str

    @classmethod
    def draw(cls, config: Config, cases: Sequence[Case], count: int, seed: int) -> "Campaign":
        verilog = cached_verilog(
            lambda: build_unit("core", config), top_name("core"), repr(config), sources=True
        )
        candidates = find_mutants(verilog)
        if count > len(candidates):
            raise InputError(f"this core has {len(candidates):,} mutants; ask for no more")
        mutants = random.Random(seed).sample(candidates, count)
        return cls(config, cases, mutants, len(candidates), with_mutants(verilog, mutants))

    def run(self, numbers: Sequence[int]) -> Iterator[str | None]:
        """What caught each of these mutants, counting from 1; None for a survivor."""
        # Each worker has an environment of its own, which is where the switch lies.
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            try:
                lengths = pool.submit(self._baseline).result()
                yield from pool.map(partial(self._catcher, lengths), numbers)
            finally:
                pool.shutdown(cancel_futures=True)

    def _baseline(self) -> dict[Case, int]:
        """The cycles of each case without a mutant, the shortest first."""
        os.environ[SWITCH] = "0"
        fuzzer = Fuzzer(self.config, self.verilog)
        verdicts = {case: fuzzer.run(case) for case in self.cases}
        failures = [f"case {case}" for case, verdict in verdicts.items() if verdict.failure]
        if failure := next(iter(failures), None) or self._bench():
            raise TercetError(f"{failure} fails without any mutant; mend that first")
        return dict(sorted(((x, y.cycles) for x, y in verdicts.items()), key=lambda x: x[1]))

    def _catcher(self, lengths: dict[Case, int], number: int) -> str | None:
        os.environ[SWITCH] = str(number)
        fuzzer = Fuzzer(self.config, self.verilog)
        for case, cycles in lengths.items():
            try:
                if fuzzer.run(case, patience=_SLOWDOWN * cycles).failure:
                    return f"case {case.seed}"
            except TercetError:  # only the reading of these comes before a case
                return "the identity registers"
        # The bench is slow, and adds only the buses' back-pressure.
        return None if unit_of(self.mutants[number - 1].module) else self._bench()

    def _bench(self) -> str | None:
        failures = cosimulate("core", self.config, verilog=self.verilog).failures
        return next((f"bench {name}" for name in failures), None)
