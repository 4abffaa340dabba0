"""RAMs and queues with the timing that every unit expects."""

from typing import NamedTuple, Protocol

from amaranth import Module, Mux, Signal, Value
from amaranth.hdl import Shape, ShapeLike, ValueLike
from amaranth.lib import stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ...spec.config import URAM_DEPTH, next_power_of_two
from .pipeline import Stage, Timed, shared

# Queues up to this depth use distributed RAM and show an item one cycle after taking it.
_SHALLOW = 32


class Handshake(Protocol):
    valid: Value
    ready: Value


def fired(port: Handshake) -> Value:
    """High in the cycles in which a stream moves an item."""
    return port.valid & port.ready


class RamSize(NamedTuple):
    """A RAM or a deep queue. A unit is built from these, and lists them for the area model."""

    shape: ShapeLike
    depth: int
    uram: bool = False
    copies: int = 1

    @property
    def parts(self) -> list["RamSize"]:
        """A few words past a URAM's depth go in LUTs, and not in another row of URAMs."""
        rest = self.depth - URAM_DEPTH
        if not (self.uram and 0 < rest <= _SHALLOW):
            return [self]
        return [self._replace(depth=URAM_DEPTH), self._replace(depth=rest, uram=False)]


def _block_ram(shape: ShapeLike, depth: int, uram: bool) -> Memory:
    attrs: dict = {"no_rw_check": 1} | ({"ram_style": "ultra"} if uram else {})
    return Memory(shape=Shape.cast(shape), depth=depth, init=[], attrs=attrs)


class Ram:
    """One write port and one clocked read port. Nothing may read a word as it is written."""

    # The RAM's own register and one more: a block RAM's output is too late to compute with.
    READ_LATENCY = 2

    def __init__(
        self,
        m: Module,
        name: str,
        shape: ShapeLike,
        depth: int,
        *,
        granularity: int | None = None,
        uram: bool = False,
    ) -> None:
        m.submodules[name] = memory = _block_ram(shape, depth, uram)
        self._m, self._name, self._shape = m, name, shape
        self.write_port = memory.write_port(granularity=granularity)
        self.read_port = memory.read_port()

    @classmethod
    def of(cls, m: Module, name: str, size: RamSize, granularity: int | None = None) -> "Ram":
        return cls(m, name, size.shape, size.depth, granularity=granularity, uram=size.uram)

    def write(self, enable: ValueLike, address: ValueLike, value: ValueLike) -> None:
        port = self.write_port
        self._m.d.comb += [port.en.eq(enable), port.addr.eq(address), port.data.eq(value)]

    def read(self, address: Timed) -> Timed:
        """The word, READ_LATENCY cycles on."""
        word = Signal(self._shape, name=f"{self._name}_word")
        self._m.d.comb += [self.read_port.addr.eq(address.value), word.eq(self.read_port.data)]
        return Stage(self._m, address.time + 1).register(self._name, word)


class Queue(wiring.Component):
    """A FIFO between two streams, with a registered output. It holds at least `depth` items.

    Items enter `ram` at `tail` and leave it at `head`. In a deep queue, `fetched` marks one that
    waits in the RAM's read register.
    """

    i: stream.Interface
    o: stream.Interface
    stored: Signal

    def __init__(self, shape: ShapeLike, depth: int, *, uram: bool = False) -> None:
        self.deep, width = depth > _SHALLOW, Shape.cast(shape).width
        self.depth = depth if self.deep else next_power_of_two(max(depth, 2))
        if self.deep:
            self.ram = _block_ram(width, self.depth, uram)
        else:
            attrs = {"ram_style": "distributed"}
            self.ram = Memory(shape=width, depth=self.depth, init=[], attrs=attrs)
        self.write_port = self.ram.write_port()
        self.read_port = self.ram.read_port(domain="sync" if self.deep else "comb")
        self.head, self.tail = Signal(range(self.depth)), Signal(range(self.depth))
        self.fetched = Signal()
        super().__init__(
            {
                "i": In(stream.Signature(shape)),
                "o": Out(stream.Signature(shape)),
                "stored": Out(range(self.depth + 1)),  # items in the RAM
            }
        )

    @classmethod
    def of(cls, size: RamSize) -> "Queue":
        return cls(size.shape, size.depth, uram=size.uram)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ram = self.ram
        write, read, head, tail = self.write_port, self.read_port, self.head, self.tail
        push, pop = shared(m, "push", fired(self.i)), Signal()
        advance = shared(m, "advance", self.o.ready | ~self.o.valid)
        word = Signal(len(read.data), reset_less=True)
        m.d.comb += [self.i.ready.eq(self.stored != self.depth), self.o.payload.eq(word)]
        m.d.comb += [write.en.eq(push), write.addr.eq(tail), write.data.eq(self.i.payload)]

        if self.deep:
            ahead = self.fetched
            m.d.comb += [read.en.eq(pop), pop.eq(self.stored.any() & (advance | ~ahead))]
            m.d.sync += ahead.eq(pop | ahead & ~advance)
        else:
            ahead = pop
            m.d.comb += pop.eq(self.stored.any() & advance)
        m.d.comb += read.addr.eq(head)
        with m.If(advance):
            m.d.sync += [word.eq(read.data), self.o.valid.eq(ahead)]

        for pointer, moves in ((tail, push), (head, pop)):
            with m.If(moves):
                m.d.sync += pointer.eq(pointer + 1)
                if self.depth != next_power_of_two(self.depth):
                    with m.If(pointer == self.depth - 1):
                        m.d.sync += pointer.eq(0)
        count(m, self.stored, push, pop)
        return m


class SplitRam:
    """A `Ram` in the `parts` of its size."""

    def __init__(self, m: Module, name: str, size: RamSize, granularity: int) -> None:
        self._m, self._bit = m, URAM_DEPTH.bit_length() - 1
        names = name, f"{name}_rest"
        self._rams = [Ram.of(m, *x, granularity) for x in zip(names, size.parts, strict=False)]

    def write(self, enable: Value, address: Value, value: Value) -> None:
        for index, ram in enumerate(self._rams):
            own = enable if len(self._rams) == 1 else Mux(address[self._bit] == index, enable, 0)
            ram.write(own, address, value)

    def read(self, address: Timed) -> Timed:
        first, *rest = (ram.read(address) for ram in self._rams)
        if not rest:
            return first
        s, word = Stage.after(self._m, first), Signal.like(first.value, name="word")
        self._m.d.comb += word.eq(Mux(s[address][self._bit], s[rest[0]], s[first]))
        return Timed(word, first.time, "word")


def count(m: Module, level: Signal, up: Value, down: Value) -> None:
    """Keep a running count of one-bit events, on one carry chain."""
    with m.If(up != down):
        m.d.sync += level.eq(level + (down.replicate(len(level)) | 1))


def outlet(
    m: Module, name: str, port: stream.Interface, in_flight: int
) -> tuple[stream.Interface, Signal, Value]:
    """End a pipeline that cannot stall in a stream that can.

    Returns the stream for the pipeline to drive, `room` and `empty`. While `room` is high, the
    source may start work, provided that at most `in_flight` items are ever on their way.
    """
    queue = Queue(port.payload.shape(), next_power_of_two(in_flight + 5))
    m.submodules[name] = queue
    wiring.connect(m, queue.o, wiring.flipped(port))
    room = Signal(name=f"{name}_room")
    m.d.sync += room.eq(queue.stored < queue.depth - in_flight - 1)
    # A deep queue has one item between its RAM and its output for a cycle.
    was_stored = Signal(name=f"{name}_was_stored")
    m.d.sync += was_stored.eq(queue.stored.any())
    return queue.i, room, ~(queue.stored.any() | was_stored | queue.o.valid | queue.i.valid)
