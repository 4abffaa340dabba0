"""The golden model with the host's share of a real pass: packing registers, and unpacking them."""

from ...golden.machine import Machine
from ...host.driver import CoreDriver
from ...spec import registers as at
from ...spec.config import Config
from ...spec.device import Meanwhile
from ...spec.passes import Pass, Result
from ...spec.sampling import CANDIDATES, Summary


class DrivenMachine(Machine):
    """`Result.seconds` leaves out the driver's work, so that it counts as the host's."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._driver = CoreDriver(_InstantCore(config))

    def run(self, request: Pass, meanwhile: Meanwhile = None) -> Result:
        if len(request.nodes) <= self.config.tokens:
            self._driver.run(request)
        return super().run(request, meanwhile)


class _InstantCore:
    """A bus whose core ends every pass at once, with reports of the usual size."""

    def __init__(self, config: Config) -> None:
        outcome = at.Outcome(done=True, verified=True).words() + [0] * len(at.COUNTER_NAMES)
        self._words = {at.IDENTITY: at.identity_words(config), at.OUTCOME: outcome}
        self._report = Summary(candidates=CANDIDATES).words() + [0] * at.REPORT_STRIDE

    def read_registers(self, offset: int, count: int) -> list[int]:
        return self._words.get(offset, self._report)[:count]

    def read_memory(self, address: int, size: int) -> bytes:
        return bytes(size)

    def write_memory(self, address: int, data: bytes | memoryview) -> None: ...

    def write_registers(self, offset: int, values: list[int]) -> None: ...

    def wait(self) -> None: ...

    def close(self) -> None: ...
