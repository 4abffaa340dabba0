"""Counting the injected faults that the random cases and the core's bench catch."""

import json
import os
import random
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from multiprocessing import get_context

from ..spec.config import Config
from ..spec.errors import InputError, TercetError
from .cocotb_runner import run_bench
from .designs import build_unit, top_name
from .fuzz.case import Case
from .fuzz.run import Fuzzer
from .mutants import SWITCH, Mutant, find_mutants, with_mutants
from .verilog import cached_verilog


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
                if catcher := pool.submit(self._catcher, 0).result():
                    raise TercetError(f"{catcher} fails without any mutant; mend that first")
                yield from pool.map(self._catcher, numbers)
            finally:
                pool.shutdown(cancel_futures=True)

    def _catcher(self, number: int) -> str | None:
        os.environ[SWITCH] = str(number)
        fuzzer = Fuzzer(self.config, self.verilog)
        for case in self.cases:
            try:
                if fuzzer.run(case).failure:
                    return f"case {case.seed}"
            except TercetError:
                if number == 0:
                    raise
                return "the identity registers"  # reading them is all that precedes a case
        environment = {"TERCET_BENCH_CONFIG": json.dumps(asdict(self.config))}
        bench = run_bench(
            self.verilog, top_name("core"), f"{__package__}.benches.core", environment
        )
        return next((f"bench {name}" for name in bench.failures), None)
