"""Random bytes for a board that keeps nothing over a reset."""

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

_TAPS = (96, 94, 49, 47)  # of a primitive polynomial
# An edge's jitter is worth a few hundredths of a bit, so these hold several times the state.
_SEEDING_EDGES = 1 << 15


class Randomness(wiring.Component):
    """Folds the jitter of `noise`, a free-running oscillator, into a shift register of 96 bits.

    `byte` is new in each cycle. It can be foreseen, which does a nonce no harm, but twelve in a
    row never come again. A dead oscillator leaves `seeded` low, and so the link silent.
    """

    noise: Signal
    byte: Signal
    seeded: Signal

    def __init__(self) -> None:
        super().__init__({"noise": In(1), "byte": Out(8), "seeded": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        sample, before = Signal(), Signal()
        m.submodules.synchroniser = FFSynchronizer(self.noise, sample)
        state, edges = Signal(_TAPS[0], reset_less=True), Signal(range(_SEEDING_EDGES + 1))
        a, b, c, d = (state[tap - 8 : tap] for tap in _TAPS)
        m.d.sync += [state.eq(Cat(a ^ b ^ c ^ d ^ sample, state)), before.eq(sample)]
        with m.If((sample != before) & ~self.seeded):
            m.d.sync += edges.eq(edges + 1)
        m.d.comb += [self.byte.eq(state), self.seeded.eq(edges[-1])]
        return m
