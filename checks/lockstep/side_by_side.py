"""Lockstep on several processors: golden runs ahead, and simulators take its passes in turn."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np

from ...golden.execution import Step
from ...golden.machine import Machine
from ...sim.device import SimulatedCore
from ...sim.waves import Tracer
from ...spec.channels import place_of
from ...spec.config import Config
from ...spec.device import Bytes, Device, Meanwhile
from ...spec.passes import Pass, Result
from ...support.process import thread_count
from .device import MismatchError, check_pass

_MOST_SIMULATORS = 4  # each has a copy of the model


class SideBySide(Device):
    """It answers as golden does. A later `run`, or `finish`, raises the first `MismatchError`.

    A simulator that skips a pass is given what golden wrote in it.
    """

    def __init__(self, config: Config, verilog: str, shares: Sequence[float] | None = None) -> None:
        self.config, self.max_nodes = config, config.tokens
        self.instructions = self.passes = 0  # that have been found equal
        self.tracer = Tracer(config, verilog, shares)
        self._steps: list[Step] = []
        self.golden = Machine(config, self._steps.append)
        count = min(thread_count(), _MOST_SIMULATORS)
        self._cores = [SimulatedCore(config, verilog, record=True) for _ in range(count)]
        self._threads = [ThreadPoolExecutor(1) for _ in range(count)]
        if shares:
            for core in self._cores:
                core.harness.share_rate(shares)
        # All that golden has done, and for each pass under way, how much of that there was then.
        self._history: list[Callable[[Machine], object]] = []
        self._pending: deque[tuple[Future, int, int]] = deque()

    def upload(self, address: int, data: Bytes) -> None:
        self.golden.upload(address, data := data.copy())
        self._history.append(lambda golden: golden.upload(address, data))
        for core, thread in zip(self._cores, self._threads, strict=True):
            thread.submit(core.upload, address, data)

    def read(self, address: int, size: int) -> Bytes:
        return self.golden.read(address, size)

    def run(self, request: Pass, meanwhile: Meanwhile = None) -> Result:
        self.finish(leave=len(self._cores) - 1)
        self._steps.clear()
        expected, steps = self.golden.run(request, meanwhile), self._steps.copy()
        self._history.append(partial(Machine.run, request=request))
        number = self.passes + len(self._pending)
        for index, (core, thread) in enumerate(zip(self._cores, self._threads, strict=True)):
            if index == number % len(self._cores):
                checked = thread.submit(check_pass, core, number, request, steps, expected)
                self._pending.append((checked, len(steps), len(self._history)))
            else:
                thread.submit(_skip, core, steps)
        return expected

    def finish(self, leave: int = 0) -> None:
        """Wait for all but so many passes. A mismatch takes `golden` back to the end of its
        pass.
        """
        while len(self._pending) > leave:
            checked, instructions, done = self._pending.popleft()
            try:
                checked.result()
            except MismatchError as error:
                self._stop()
                self.instructions += error.instruction
                self.golden = Machine(self.config)
                for action in self._history[:done]:
                    action(self.golden)
                raise
            self.instructions, self.passes = self.instructions + instructions, self.passes + 1

    def close(self) -> None:
        self._stop()
        self.golden.close()

    def _stop(self) -> None:
        for core in self._cores:
            core.harness.cycle_limit = 0
        for core, thread in zip(self._cores, self._threads, strict=True):
            thread.shutdown(cancel_futures=True)
            core.close()


def _skip(core: SimulatedCore, steps: Sequence[Step]) -> None:
    memory = core.harness.channels
    memory = memory[:, : memory.shape[1] // 4 * 4].view(np.uint32)
    for addresses, words in (write for step in steps for write in step.written):
        channels, offsets = place_of(addresses, core.config)
        memory[channels, offsets // 4] = words
