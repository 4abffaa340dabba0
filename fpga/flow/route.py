"""Place and route with nextpnr, cached."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from amaranth import Cat, Fragment, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ...support.cache import cached_build
from ...support.process import announce
from .floorplan import fix_blocks
from .synth import NETLIST, map_design, read_netlist
from .timing import Timing, read_timing
from .tools import require_tool

_DEVICE = ("--um5g-85k", "--package", "CABGA554", "--speed", "8")
_FOR_THE_CLOCK = ["--placer", "heap", "--router", "router1"]
# router1 reaches the higher clock, and ends with 51% of the LUTs in use. With 58% it does not.
_CROWDED = 0.55
_FOR_A_CROWD = ["--placer", "static", "--router", "router2"]
_WIDE_PORT_BYTES = 32  # then the wires in front of the DRAM run out
_REPORT = "timing.json"
_LOG = "nextpnr.log"


def route(component: wiring.Component, target_mhz: float = 75, seed: int = 1) -> Timing:
    """Route a component alone on an LFE5UM5G-85F of speed grade 8, with its ports registered."""
    synthesis = map_design(_ThroughTwoPins(component), "ecp5")
    arguments = [*_DEVICE, "--freq", str(target_mhz), "--seed", str(seed), *_FOR_THE_CLOCK]
    return timing_of(run_nextpnr("nextpnr-ecp5", synthesis, arguments, {}), synthesis, "ecp5")


def route_ecp5(
    synthesis: Path, chip: Sequence[str], lpf: str, config: Config, seed: int, fullness: float
) -> Path:
    """`chip` is nextpnr's arguments, the device first. `fullness` is the share of LUTs in use."""
    crowded = fullness > _CROWDED
    wide_dram = config.ddr3_ratio == 4 and config.port_bytes >= _WIDE_PORT_BYTES
    if crowded and chip[0].endswith("85k"):
        synthesis = fix_blocks(synthesis, chip, lpf, seed, wide_dram)
    arguments = [*chip, "--freq", str(config.clock_mhz), "--seed", str(seed), "--lpf", "top.lpf"]
    arguments += ["--textcfg", "routed.config", *(_FOR_A_CROWD if crowded else _FOR_THE_CLOCK)]
    return run_nextpnr("nextpnr-ecp5", synthesis, arguments, {"top.lpf": lpf})


def run_nextpnr(
    name: str, synthesis: Path, arguments: Sequence[str], constraints: Mapping[str, str]
) -> Path:
    """Route the netlist in `synthesis`, with `constraints` files given by name and text."""
    nextpnr = require_tool(name)
    command = [*arguments, "--json", NETLIST, "--report", _REPORT]
    command += ["--detailed-timing-report", "--timing-allow-fail"]

    def build(folder: Path) -> None:
        announce(f"Placing and routing (log: {folder / _LOG})")
        shutil.copy(synthesis / NETLIST, folder)
        for file, text in constraints.items():
            (folder / file).write_text(text)
        nextpnr.run(command, folder / _LOG)
        (folder / NETLIST).unlink()

    inputs = [nextpnr.identity, synthesis.name, *command, *constraints.values()]
    return cached_build("routing", inputs, build)


def timing_of(routing: Path, synthesis: Path, family: str, mhz: float | None = None) -> Timing:
    return read_timing(routing / _REPORT, read_netlist(synthesis, family), routing / _LOG, mhz)


class _ThroughTwoPins(wiring.Component):
    """Shifts a component's inputs in and its outputs out, so none is optimised away."""

    i: Signal
    o: Signal

    def __init__(self, unit: wiring.Component) -> None:
        self._unit = unit
        super().__init__({"i": In(1), "o": Out(1)})

    def elaborate(self, platform: None) -> Module:
        m = Module()
        unit = self._unit
        m.submodules.unit = Fragment.get(unit, platform)
        ports = [
            (member.flow, Value.cast(port)) for _, member, port in unit.signature.flatten(unit)
        ]
        inputs = Cat(port for flow, port in ports if flow == In and isinstance(port, Signal))
        outputs = Cat(port for flow, port in ports if flow == Out)

        unit_inputs = Signal(len(inputs), reset_less=True)
        unit_outputs = Signal(len(outputs), reset_less=True)
        signature = Signal(len(outputs), reset_less=True)
        m.d.sync += unit_inputs.eq(Cat(self.i, unit_inputs))
        m.d.comb += inputs.eq(unit_inputs)
        m.d.sync += [unit_outputs.eq(outputs), signature.eq(unit_outputs ^ (signature >> 1))]
        m.d.comb += self.o.eq(signature[0])
        return m
