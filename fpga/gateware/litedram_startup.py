# Migen builds its modules in ways that pyright cannot follow.
# pyright: reportAttributeAccessIssue=false, reportOperatorIssue=false
"""Plays LiteDRAM's initialisation sequence to the chip, in place of the usual soft processor."""

from typing import Any

from litedram.init import get_sdram_phy_init_sequence
from migen import Case, If, Module, Replicate, Signal

_POWER_UP_SECONDS = 200e-6
_SHORTEST_STEP = 512  # cycles: enough for any command, a DLL's lock and ZQ calibration included
_SLOWEST_DELAY_HZ = 75e6  # LiteDRAM's delays are loops of a processor; none is short at this rate
_PRECHARGE_ALL = 1 << 10, 0, "DFII_COMMAND_RAS|DFII_COMMAND_WE|DFII_COMMAND_CS", _SHORTEST_STEP


class Startup(Module):
    """Drives the PHY's DFI bus until `done`, and then hands it to the controller.

    It begins with `resetting` high, for PHYs whose serialisers must be reset on a steady clock.
    A pulse on `restart` begins it again. Not every board can reset its chip, so the rows that may
    then be open are closed before the first command.
    """

    def __init__(
        self, controller: Any, phy: Any, settings: Any, timing: Any, hz: float, restart: Any = None
    ) -> None:
        self.done = Signal(name="startup_done")
        self.resetting = Signal(name="startup_resetting")
        sequence, _ = get_sdram_phy_init_sequence(settings, timing)
        steps = [
            (0, 0, "DFII_CONTROL_", n) for n in (_SHORTEST_STEP, round(_POWER_UP_SECONDS * hz))
        ]
        for _, address, bank, flags, delay in sequence:
            cycles = max(round(delay * hz / _SLOWEST_DELAY_HZ), _SHORTEST_STEP)
            steps.append((address, bank, flags, cycles))

        if restart is not None:
            steps.insert(["COMMAND" in x[2] for x in steps].index(True), _PRECHARGE_ALL)

        step = Signal(max=len(steps) + 1, name="startup_step")
        wait = Signal(max=max(cycles for *_, cycles in steps) + 1, name="startup_wait")
        first = phy.phases[0]
        levels = {name: Signal(name=f"startup_{name}") for name in ("cke", "odt", "reset_n")}
        strobes = {name: Signal(name=f"startup_{name}") for name in ("cs", "we", "cas", "ras")}
        address_bus = Signal(len(first.address), name="startup_address")
        bank_bus = Signal(len(first.bank), name="startup_bank")

        cases: dict[Any, list] = {"default": [self.done.eq(1), step.eq(step)]}
        for index, (address, bank, flags, cycles) in enumerate(steps):
            kind, signals = ("CONTROL", levels) if "CONTROL" in flags else ("COMMAND", strobes)
            cases[index] = [wait.eq(cycles), address_bus.eq(address), bank_bus.eq(bank)]
            for name, signal in signals.items():
                cases[index].append(signal.eq(f"DFII_{kind}_{name.upper()}" in flags.split("|")))
        self.sync += [strobe.eq(0) for strobe in strobes.values()]
        self.sync += If(wait != 0, wait.eq(wait - 1)).Else(step.eq(step + 1), Case(step, cases))
        if restart is not None:
            self.sync += If(restart, step.eq(0), wait.eq(0), self.done.eq(0))
        self.sync += self.resetting.eq(step == 1)

        overrides = [first.address.eq(address_bus), first.bank.eq(bank_bus)]
        for phase in phy.phases:
            overrides += [_drive(getattr(phase, name), level) for name, level in levels.items()]
            for name, strobe in strobes.items():
                pins = getattr(phase, f"{name}_n")
                overrides.append(_drive(pins, ~strobe if phase is first else 1))
        self.comb += [controller.connect(phy), If(~self.done, *overrides)]


def _drive(pins: Signal, level: Any) -> Any:
    """Every rank alike."""
    return pins.eq(Replicate(level, len(pins)) if len(pins) > 1 else level)
