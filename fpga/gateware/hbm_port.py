"""A port of the HBM, and how the host shares one with the core, which needs them all."""

from amaranth import Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ...rtl.bus.axi import Axi, axi4

_ID_BITS, _LENGTH_BITS = 6, 4


def hbm_port(data_bytes: int, address_bits: int, ids: bool = True) -> wiring.Signature:
    """AXI3, as its master sees it."""
    members = {}
    for name, member in axi4(data_bytes, address_bits).members.items():
        if name in ("awid", "arid", "bid", "rid"):
            members |= {name: member.flow(_ID_BITS)} if ids else {}
        elif name.endswith("len"):
            members[name] = member.flow(_LENGTH_BITS)
        elif not name.endswith(("cache", "prot", "qos")):
            members[name] = member
    return wiring.Signature(members)


def join(m: Module, master: Axi, port: Axi) -> None:
    """The signals that both have, whatever their widths."""
    for name, member in master.signature.members.items():
        if name in port.signature.members:
            ours, theirs = getattr(master, name), getattr(port, name)
            m.d.comb += theirs.eq(ours) if member.flow == Out else ours.eq(theirs)


class SharedPort(wiring.Component):
    """Two masters take turns by bursts, and the ID tells their answers apart.

    It has no register in the core's way, so beside an idle host the core loses no cycle of a
    read. A write's address waits for the data of the write before.
    """

    core: Axi
    host: Axi
    memory: Axi

    def __init__(self, data_bytes: int, address_bits: int) -> None:
        master = In(hbm_port(data_bytes, address_bits, ids=False))
        memory = Out(hbm_port(data_bytes, address_bits))
        super().__init__({"core": master, "host": master, "memory": memory})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        core, host, memory = self.core, self.host, self.memory

        host_reads = Signal()
        self._request(m, "ar", host_reads, Const(0))
        m.d.comb += memory.arid.eq(host_reads)
        with m.If(~memory.arvalid | memory.arready):
            m.d.sync += host_reads.eq(host.arvalid & ~host_reads)

        host_writes, addressed, sent = Signal(), Signal(), Signal()
        self._request(m, "aw", host_writes, addressed)
        self._request(m, "w", host_writes, sent)
        m.d.comb += memory.awid.eq(host_writes)
        has_address = addressed | memory.awvalid & memory.awready
        has_data = sent | memory.wvalid & memory.wready & memory.wlast
        m.d.sync += [addressed.eq(has_address), sent.eq(has_data)]
        begun = Signal()  # data may come before its address, and with gaps
        m.d.sync += begun.eq(begun | memory.awvalid | memory.wvalid)
        idle = ~(begun | memory.awvalid | memory.wvalid)
        with m.If(has_address & has_data | idle):
            m.d.sync += [addressed.eq(0), sent.eq(0), begun.eq(0)]
            m.d.sync += host_writes.eq(host.awvalid & ~host_writes)

        for channel, fields in (("r", ("data", "resp", "last")), ("b", ("resp",))):
            valid, ready = f"{channel}valid", f"{channel}ready"
            for_host = getattr(memory, f"{channel}id")[0]
            for master, mine in ((core, ~for_host), (host, for_host)):
                m.d.comb += getattr(master, valid).eq(getattr(memory, valid) & mine)
                for name in (channel + field for field in fields):
                    m.d.comb += getattr(master, name).eq(getattr(memory, name))
            refused = getattr(host, valid) & ~getattr(host, ready)
            refused |= getattr(core, valid) & ~getattr(core, ready)
            m.d.comb += getattr(memory, ready).eq(~refused)
        return m

    def _request(self, m: Module, channel: str, from_host: Signal, done: Value) -> None:
        fields = ("data", "strb", "last") if channel == "w" else ("addr", "len", "size", "burst")
        for name in (channel + field for field in (*fields, "valid")):
            chosen = Mux(from_host, getattr(self.host, name), getattr(self.core, name))
            m.d.comb += getattr(self.memory, name).eq(chosen & ~done if "valid" in name else chosen)
        ready = getattr(self.memory, f"{channel}ready") & ~done
        for master, turn in ((self.core, ~from_host), (self.host, from_host)):
            m.d.comb += getattr(master, f"{channel}ready").eq(ready & turn)
