# Migen builds its modules in ways that pyright cannot follow.
# pyright: reportAttributeAccessIssue=false, reportOperatorIssue=false
"""A free-running oscillator, whose jitter seeds the nonces of the Ethernet link."""

from typing import Any

from migen import Instance, Module, Signal

_STAGES = 7
# Vivado's, Quartus's, and Synplify's and its kin's ways to leave a net alone.
_KEPT = {
    ("dont_touch", "true"),
    ("allow_combinatorial_loops", "true"),
    ("keep", 1),
    ("syn_keep", 1),
}


class Oscillator(Module):
    """An ECP5's own, as nextpnr takes no loop of logic. On any other chip, a ring of inverters."""

    def __init__(self, platform: Any, output: Signal) -> None:
        if platform.device.upper().startswith("LFE5U"):
            self.specials += Instance("OSCG", p_DIV=8, o_OSC=output)
            return
        stages = [Signal(name=f"ring{n}", attr=_KEPT) for n in range(_STAGES)]
        self.comb += [stage.eq(~stages[n - 1]) for n, stage in enumerate(stages)]
        self.comb += output.eq(stages[0])
