"""Shares one read port among several readers."""

from collections.abc import Sequence

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..lib.buffers import Queue, count, fired
from .ports import Bus, ReadPort, read_port


class ReadArbiter(wiring.Component):
    """Lower-numbered clients go first. Credit bounds what each can ask for, so none starves.

    `owners` holds the client of each burst that is `outstanding`. The `shielded` clients do not see
    the others' beats, so they lie still while those stream.
    """

    clients: list[ReadPort]
    read: ReadPort

    def __init__(self, config: Bus, clients: int, shielded: Sequence[int] = ()) -> None:
        self._shielded = shielded
        self._limit = config.outstanding_bursts
        self.owners = Queue(range(clients), self._limit)
        self.outstanding = Signal(range(self._limit + 1))
        super().__init__(
            {"clients": In(read_port(config)).array(clients), "read": Out(read_port(config))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        request, response = self.read.request, self.read.response
        m.submodules.owners = owners = self.owners
        count(m, self.outstanding, owners.i.valid, owners.o.ready)

        # A client is chosen in one cycle and taken in the next, which keeps `ready` a register.
        chosen, granted = owners.i.payload, owners.i.valid
        m.d.sync += granted.eq(0)
        with m.If(request.ready):
            m.d.sync += request.valid.eq(0)
        for index, client in reversed(list(enumerate(self.clients))):
            with m.If(client.request.valid & ~granted & ~request.valid):
                m.d.sync += [chosen.eq(index), granted.eq(self.outstanding != self._limit)]
            m.d.comb += client.request.ready.eq(granted & (chosen == index))
            with m.If(fired(client.request)):
                m.d.sync += [request.valid.eq(1), request.payload.eq(client.request.payload)]

        arrived = Signal(response.payload.shape(), reset_less=True)
        m.d.sync += arrived.eq(response.payload)
        screened = Signal.like(arrived, name="screened")
        if self._shielded:
            with m.If(response.valid & owners.o.payload.matches(*self._shielded)):
                m.d.sync += screened.eq(response.payload)
        m.d.comb += [
            response.ready.eq(1),
            owners.o.ready.eq(response.valid & response.payload.last),
        ]
        for index, client in enumerate(self.clients):
            m.d.sync += client.response.valid.eq(response.valid & (owners.o.payload == index))
            m.d.comb += client.response.payload.eq(screened if index in self._shielded else arrived)
        return m


def share_read_port(
    m: Module,
    config: Bus,
    port: ReadPort,
    *clients: ReadPort,
    shielded: Sequence[int] = (),
    name: str = "arbiter",
) -> None:
    """Serve the clients, most urgent first, from a component's own read port."""
    m.submodules[name] = arbiter = ReadArbiter(config, len(clients), shielded)
    wiring.connect(m, arbiter.read, wiring.flipped(port))
    for client, served in zip(clients, arbiter.clients, strict=True):
        wiring.connect(m, client, served)
