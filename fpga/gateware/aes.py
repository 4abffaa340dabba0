"""AES-128 encryption (FIPS 197) under a key that is fixed when the design is built."""

from functools import reduce
from operator import xor

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ...rtl.lib.pipeline import Stage, Timed, registered, shared

_ROUNDS = 10
_MODULUS = 0x11B  # of the field of bytes


class Aes(wiring.Component):
    """Encrypts two blocks in every `PERIOD` cycles, a column a cycle, and never stops.

    Column k of the eight is taken from `i` when `phase` is `FIRST_IN` + k, and is on `o` when it
    is `FIRST_OUT` + k, modulo the period. A round is a loop of eight registers, which the two
    blocks fill. The key is only in a block RAM's contents, so it changes no placement or timing.
    """

    PERIOD, FIRST_IN, FIRST_OUT = 8 * (_ROUNDS + 1), 1, 8 * _ROUNDS + 3

    i: Signal
    o: Signal
    phase: Signal

    def __init__(self, key: bytes) -> None:
        self._round_keys = _expand(key)
        super().__init__({"i": In(32), "o": Out(32), "phase": Out(range(self.PERIOD))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        phase, round_ = self.phase, self.phase[3:]
        m.d.sync += phase.eq(Mux(phase == self.PERIOD - 1, 0, phase + 1))
        loading = registered(m, "loading", round_ == 0)
        unmixed = registered(m, "unmixed", round_ == _ROUNDS)

        shifted = registered(m, "shifted", _shift_rows(m, self.o, (phase + 2)[:2]))
        substituted = registered(m, "substituted", _substitute(m, shifted))
        mixed = Mux(loading, self.i, Mux(unmixed, substituted, _mix_column(m, substituted)))

        m.submodules.round_keys = keys = _rom(32, self._round_keys)
        port = keys.read_port()
        m.d.comb += port.addr.eq(Cat(phase[:2], round_))
        m.d.sync += self.o.eq(registered(m, "mixed", mixed) ^ registered(m, "key", port.data))
        return m


def _shift_rows(m: Module, columns: Value, column: Value) -> Value:
    """Three cycles late. Row r comes from r columns on, or from 4 - r columns back."""
    rows = []
    for row in range(4):
        byte = Timed(columns.word_select(row, 8), name=f"row{row}")
        ahead = Stage(m, 3 - row)[byte]
        rows.append(Mux(column >= 4 - row, Stage(m, 7 - row)[byte], ahead) if row else ahead)
    return Cat(rows)


def _substitute(m: Module, column: Value) -> Value:
    """A cycle late. A block RAM has two ports."""
    ports = []
    for half in range(2):
        m.submodules[f"s_box{half}"] = table = _rom(8, _S_BOX)
        ports += [table.read_port(), table.read_port()]
    m.d.comb += Cat(port.addr for port in ports).eq(column)
    return Cat(port.data for port in ports)


def _mix_column(m: Module, column: Value) -> Value:
    a = [column.word_select(row, 8) for row in range(4)]
    pairs = [shared(m, "pair", a[row] ^ a[(row + 1) % 4]) for row in range(4)]
    doubled = [Cat(0, x[:7]) ^ Mux(x[7], _MODULUS & 0xFF, 0) for x in pairs]
    return Cat(doubled[row] ^ a[(row + 1) % 4] ^ pairs[(row + 2) % 4] for row in range(4))


def _rom(width: int, words: list[int]) -> Memory:
    return Memory(shape=width, depth=len(words), init=words, attrs={"rom_style": "block"})


def _doubled(byte: int) -> int:
    return byte << 1 ^ _MODULUS * (byte >> 7)


def _s_box() -> list[int]:
    """The inverse in the field, then an affine map. The powers of 3 are all the other bytes."""
    powers = [1]
    while len(powers) < 255:
        powers.append(powers[-1] ^ _doubled(powers[-1]))
    inverses = {0: 0} | {power: powers[-n] for n, power in enumerate(powers)}
    return [
        reduce(xor, (inverses[x] * 0x101 >> n & 0xFF for n in range(4, 9)), 0x63)
        for x in range(256)
    ]


_S_BOX = _s_box()


def _expand(key: bytes) -> list[int]:
    """The columns of every round's key, with row 0 in the low byte."""
    columns, constant = [list(key[at : at + 4]) for at in range(0, 16, 4)], 1
    while len(columns) < 4 * (_ROUNDS + 1):
        last = columns[-1]
        if len(columns) % 4 == 0:
            last = [_S_BOX[byte] for byte in (*last[1:], last[0])]
            last[0], constant = last[0] ^ constant, _doubled(constant)
        columns.append([*map(xor, columns[-4], last)])
    return [int.from_bytes(bytes(column), "little") for column in columns]
