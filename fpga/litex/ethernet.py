# Migen builds its modules in ways that pyright cannot follow.
# pyright: reportAttributeAccessIssue=false, reportOperatorIssue=false
"""LiteEth's MAC, ARP, ICMP, IP and UDP, between a PHY and the accelerator's datagram ports."""

from collections.abc import Mapping
from ipaddress import AddressValueError, IPv4Address
from types import SimpleNamespace
from typing import Any

from liteeth.common import icmp_protocol
from liteeth.core.arp import LiteEthARP
from liteeth.core.icmp import LiteEthICMPEcho, LiteEthICMPRX, LiteEthICMPTX
from liteeth.core.ip import LiteEthIP
from liteeth.core.udp import LiteEthUDP
from liteeth.mac.common import LiteEthMACCrossbar, LiteEthMACDepacketizer, LiteEthMACPacketizer
from liteeth.mac.core import LiteEthMACCore
from litex.gen import LiteXModule
from litex.soc.interconnect import stream
from migen import C, If, Mux, Signal

from ...support.errors import InputError
from ..protocol import UDP_PORT
from .oscillator import Oscillator

_WORD_BITS = 32  # so that the system's clock keeps up with a gigabit
_HEADROOM = 1.25  # for the cycles that the stack loses on each frame
_RESET_SECONDS = 0.2  # as in LiteX's BIOS
_MAC_PREFIX = 0x0254 << 32  # locally administered; the IP address follows


def parse_ip(text: str) -> IPv4Address:
    try:
        address = IPv4Address(text)
    except AddressValueError:
        raise InputError(f"{text!r} is not an IPv4 address: give one like 192.168.1.50") from None
    if address.is_multicast or address.is_unspecified or address.is_loopback or address.is_reserved:
        raise InputError(f"{address} cannot be a board's address: give one from your network")
    return address


def can_carry(phy: Any) -> bool:
    return phy.dw <= _WORD_BITS


class Network(LiteXModule):
    """`ports` are the accelerator's, by name."""

    def __init__(self, soc: Any, phy: Any, ip: IPv4Address, ports: Mapping[str, Signal]) -> None:
        if not can_carry(phy):
            raise InputError(f"the Ethernet PHY is {phy.dw} bits wide: use one of 1 Gb/s or less")
        least_hz = _HEADROOM * phy.dw * getattr(phy, "rx_clk_freq", 0) / _WORD_BITS
        if soc.sys_clk_freq < least_hz:
            raise InputError(
                f"the clock must be {least_hz / 1e6:.1f} MHz or more to keep up with the Ethernet "
                "PHY: raise it, or use a serial link"
            )
        self.stack = stack = _Stack(phy, _MAC_PREFIX | int(ip), int(ip), soc.sys_clk_freq)
        self.autocsr_exclude = {"stack"}
        received, sent = stack.port.source, stack.port.sink
        self.comb += [
            ports["received_udp_port"].eq(received.src_port),
            received.ready.eq(ports["received_ready"]),
            sent.src_port.eq(UDP_PORT),
            sent.dst_port.eq(ports["sent_udp_port"]),
            sent.last_be.eq(Mux(sent.last, 0b1000, 0)),
            ports["sent_ready"].eq(sent.ready),
        ]
        for field in ("valid", "data", "last", "ip_address", "length"):
            self.comb += ports[f"received_{field}"].eq(getattr(received, field))
            self.comb += getattr(sent, field).eq(ports[f"sent_{field}"])
        if getattr(phy, "model", False):
            self.comb += ports["noise"].eq(phy.noise)
            return
        self.oscillator = Oscillator(soc.platform, ports["noise"])
        self._hold_reset(phy, soc.sys_clk_freq)
        _constrain(soc, phy)

    def _hold_reset(self, phy: Any, hz: float) -> None:
        """LiteEth's own lasts 256 cycles, and leaves the rest to a BIOS. PHYs ask for 10 ms."""
        if register := getattr(getattr(phy, "crg", None), "_reset", None):
            left = Signal(max=round(_RESET_SECONDS * hz) + 1, reset=round(_RESET_SECONDS * hz))
            self.sync += [If(left != 0, left.eq(left - 1)), register.storage.eq(left != 0)]
            register.storage.reset = C(1)
            phy.crg.autocsr_exclude = {"_reset"}


class _Stack(LiteXModule):
    """LiteEth's LiteEthUDPIPCore, with registers between its layers. Without them, `ready` runs
    through 18 LUTs within a cycle."""

    def __init__(self, phy: Any, mac_address: int, ip_address: int, hz: float) -> None:
        width, addresses = _WORD_BITS, (mac_address, ip_address)
        self.mac = LiteEthMACCore(
            phy, width, with_sys_datapath=True, tx_cdc_buffered=True, rx_cdc_buffered=True
        )
        self.crossbar = LiteEthMACCrossbar(width)
        self.packetizer = LiteEthMACPacketizer(width)
        self.depacketizer = LiteEthMACDepacketizer(width)
        frames, master = self._registered(self.mac), self.crossbar.master
        self.submodules += [
            stream.Pipeline(master.source, self.packetizer, frames.sink),
            stream.Pipeline(frames.source, self.depacketizer, master.sink),
        ]
        mac = self._layer(self.crossbar)
        self.arp = LiteEthARP(mac, *addresses, hz, dw=width)
        _mend_cache(self.arp.table.cache)
        self.ip = LiteEthIP(mac, *addresses, self.arp.table, with_broadcast=False, dw=width)
        ip = self._layer(self.ip.crossbar)
        self._answer_pings(ip.crossbar.get_port(icmp_protocol, width), ip_address)
        self.udp = LiteEthUDP(ip, ip_address, dw=width)
        self.port = self._registered(self.udp.crossbar.get_port(UDP_PORT, dw=width))

    def _answer_pings(self, port: Any, ip_address: int) -> None:
        heard, echo = LiteEthICMPRX(ip_address, _WORD_BITS), LiteEthICMPEcho(_WORD_BITS)
        registers = stream.Buffer(echo.sink.description, pipe_ready=True)
        stages = heard, registers, echo, LiteEthICMPTX(ip_address, _WORD_BITS)
        self.submodules += *stages, stream.Pipeline(port.source, *stages, port.sink)

    def _layer(self, crossbar: Any) -> SimpleNamespace:
        """What the layer above takes its port from."""

        def get_port(*arguments: Any, **named: Any) -> SimpleNamespace:
            return self._registered(crossbar.get_port(*arguments, **named))

        return SimpleNamespace(crossbar=SimpleNamespace(get_port=get_port))

    def _registered(self, port: Any) -> SimpleNamespace:
        down, up = (stream.Buffer(port.sink.description, pipe_ready=True) for _ in range(2))
        self.submodules += down, up
        self.comb += [down.source.connect(port.sink), port.source.connect(up.sink)]
        return SimpleNamespace(sink=down.sink, source=up.source)


def _mend_cache(cache: Any) -> None:
    """LiteEth's ARP cache drops its read address as it answers, so every hit gives the MAC address
    of entry 0. The search's first statement is the one that sets it."""
    cache.fsm.act("RESPONSE", cache.fsm.actions["MEM_SEARCH"][0])


def _constrain(soc: Any, phy: Any) -> None:
    domains = getattr(phy, "crg", phy)
    clocks = {domains.cd_eth_rx.clk: phy.rx_clk_freq, domains.cd_eth_tx.clk: phy.tx_clk_freq}
    for clock, hz in clocks.items():
        soc.platform.add_period_constraint(clock, 1e9 / hz)
    soc.platform.add_false_path_constraints(soc.crg.cd_sys.clk, *clocks)
