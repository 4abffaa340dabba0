"""The warnings of `verilator -Wall` that generated Verilog cannot avoid, and why each is safe."""

from typing import NamedTuple


class Waiver(NamedTuple):
    rule: str
    reason: str
    messages: tuple[str, ...] = ("*",)  # only warnings that match one of these are waived


WAIVERS = (
    Waiver("DECLFILENAME", "One file holds every module"),
    Waiver("PROCASSINIT", "Registers have power-on values, as FPGAs allow"),
    Waiver("UNUSEDSIGNAL", "Spare carries, and fields that are named only for waveforms"),
    Waiver("WIDTHEXPAND", "Yosys leaves the extension of operands to Verilog's rules"),
    Waiver(
        "WIDTHTRUNC",
        "Yosys writes `x == 0` as `!x`, and a variable selection as a shift",
        ("*LOGNOT*", "*SHIFTR*"),
    ),
    Waiver("CASEINCOMPLETE", "A default is assigned before each `casez`, so there is no latch"),
    Waiver("ASCRANGE", "A signal of no bits is written as `[-1:0]`", ("*[-1:0]*",)),
    Waiver("VARHIDDEN", "A memory has the name of the instance that holds it"),
    Waiver("UNSIGNED", "Some comparisons are constant in small configurations"),
    Waiver("CMPCONST", "Some comparisons are constant in wide cores"),
)


def waiver_file(top: str) -> str:
    """A Verilator configuration file. It leaves the rest of a user's design fully checked."""
    lines = ["`verilator_config", f"// Use: verilator --lint-only -Wall {top}.vlt {top}.v"]
    lines += [
        "// The design has a timescale, and those around it need none.",
        "lint_off -rule TIMESCALEMOD",
    ]
    for rule, reason, messages in WAIVERS:
        lines += ["", f"// {reason}."]
        lines += [f'lint_off -rule {rule} -file "*{top}.v" -match "{text}"' for text in messages]
    return "\n".join(lines) + "\n"
