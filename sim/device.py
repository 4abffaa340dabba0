"""The `rtl` backend: the core under Verilator."""

from dataclasses import fields

from ..host.driver import CoreDriver
from ..spec.config import Config
from ..spec.device import Meanwhile
from ..spec.passes import DeviceFaultError, Pass, Result
from ..support.errors import InputError
from .harness import FAST, Harness, SimulatorBuild

_OUTSIDE_THE_CORE = ("memory_bytes", "memory_rate", "memory_latency", "clock_mhz")


class SimulatedCore(CoreDriver):
    """With `record`, `harness.events()` holds every result and write of the last pass."""

    def __init__(
        self,
        config: Config,
        verilog: str | None = None,
        record: bool = False,
        build: SimulatorBuild = FAST,
    ) -> None:
        self.harness, self._record = Harness(config, verilog, build), record
        super().__init__(self.harness)
        for key in fields(Config):
            built, wanted = getattr(self.config, key.name), getattr(config, key.name)
            if key.name not in _OUTSIDE_THE_CORE and built != wanted:
                raise InputError(
                    f"the Verilog was made with {key.name} = {built}, but the configuration has "
                    f"{wanted}; give the same --config and --set as for `tercet verilog`"
                )
        self.config = config

    def run(self, request: Pass, meanwhile: Meanwhile = None) -> Result:
        self.harness.begin(request.instructions, self._record)
        try:
            return super().run(request, meanwhile)
        except DeviceFaultError:
            raise
        except BaseException:
            self.harness.reset()  # an interrupted pass must not run on into the next
            raise


def open_device(config: Config) -> SimulatedCore:
    return SimulatedCore(config)
