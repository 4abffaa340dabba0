"""The `rtl` backend: the core under Verilator."""

from ..host.driver import CoreDriver
from ..spec.config import Config
from ..spec.passes import DeviceFaultError, Pass, Result
from .harness import Harness


class SimulatedCore(CoreDriver):
    """With `record`, `harness.events()` holds every result and write of the last pass."""

    def __init__(self, config: Config, verilog: str | None = None, record: bool = False) -> None:
        self.harness, self._record = Harness(config, verilog), record
        super().__init__(self.harness)
        self.config = config  # the registers round its real numbers

    def run(self, request: Pass) -> Result:
        self.harness.begin(request.instructions, self._record)
        try:
            return super().run(request)
        except DeviceFaultError:
            raise
        except BaseException:
            self.harness.reset()  # an interrupted pass must not run on into the next
            raise


def open_device(config: Config) -> SimulatedCore:
    return SimulatedCore(config)
