"""The network of a virtual board: a UDP socket on the loopback address at one end, and Ethernet
frames on the board's pins at the other."""

import socket
import struct
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from ipaddress import IPv4Address
from pathlib import Path

from ..link.line import with_crc, without_crc
from ..protocol import DEFAULT_IP, UDP_PORT
from ..simulation import Simulation

_PREAMBLE = b"\x55" * 7 + b"\xd5"
_SHORTEST_FRAME, _LONGEST_DATAGRAM = 60, 1472
_ETHERNET = struct.Struct("!6s6sH")  # destination, source, type
_ARP = struct.Struct("!6sH6s4s6s4s")  # kinds of address, operation, sender, target
_IP = struct.Struct("!HHIBBH4s4s")  # version, length, fragment, life, protocol, sum, from, to
_UDP = struct.Struct("!4H")  # from, to, length, sum
_IPV4_TYPE, _ARP_TYPE, _UDP_PROTOCOL = 0x0800, 0x0806, 17
_ARP_KINDS, _ASK, _TELL = b"\x00\x01\x08\x00\x06\x04", 1, 2
_EVERY_MAC, _HOST_MAC = b"\xff" * 6, b"\x02\x00\x00\x00\x00\x01"
_BOARD_IP = IPv4Address(DEFAULT_IP).packed
_HOST_IP = (IPv4Address(DEFAULT_IP) + 1).packed


class EthernetSimulation(Simulation):
    """Plays one host's ARP, IP and UDP. Each datagram reaches the board `delay_cycles` late."""

    delay_cycles = 0

    def __init__(self, verilog: str, clock_mhz: float, byte_mhz: float, crossed: bool) -> None:
        harness = Path(__file__).with_suffix(".cpp")
        clocks = {"SYSTEM_KHZ": round(1000 * clock_mhz), "BYTE_KHZ": round(1000 * byte_mhz)}
        super().__init__(verilog, harness, clocks, crossed)
        self._board_mac: bytes | None = None
        self._clients: dict[int, tuple[str, int]] = {}  # by port
        self._on_the_way: deque[tuple[int, bytes]] = deque()  # frames, after their cycle

    def to_board(self, datagram: bytes) -> list[bytes]:
        """What arrives when the host sends this. Replace it to model a bad network."""
        return [datagram]

    def to_host(self, datagram: bytes) -> list[bytes]:
        """The same in the other direction."""
        return [datagram]

    def _open(self, stack: ExitStack) -> int:
        self._socket = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        self._socket.bind(("127.0.0.1", 0))
        self._socket.setblocking(False)
        self.port = "udp://{}:{}".format(*self._socket.getsockname())
        return self._socket.fileno()

    def _inputs(self, readable: bool) -> list[bytes]:
        with suppress(BlockingIOError):
            while readable:
                datagram, client = self._socket.recvfrom(1 << 16)
                self._clients[client[1]] = client
                for each in self.to_board(datagram):
                    self._send_datagram(client[1], each)
        due = []
        while self._on_the_way and self._on_the_way[0][0] <= self.cycles:
            due.append(self._on_the_way.popleft()[1])
        return due

    def _pending(self) -> bool:
        return bool(self._on_the_way)

    def _deliver(self, output: bytes) -> None:
        for frame in _frames(output):
            if len(frame) < _SHORTEST_FRAME:
                continue
            (to, _, kind), packet = _ETHERNET.unpack_from(frame), frame[_ETHERNET.size :]
            if kind == _ARP_TYPE:
                self._take_arp(packet)
            elif (to, kind) == (_HOST_MAC, _IPV4_TYPE):
                self._take_ip(packet)

    def _send_datagram(self, port: int, datagram: bytes) -> None:
        if not self._board_mac:
            self._send_arp(_ASK, _EVERY_MAC)
        elif len(datagram) <= _LONGEST_DATAGRAM:
            udp = _UDP.pack(port, UDP_PORT, _UDP.size + len(datagram), 0) + datagram
            self._send_ip(self._board_mac, _UDP_PROTOCOL, udp)

    def _send_ip(self, to: bytes, protocol: int, contents: bytes) -> None:
        fields = 0x4500, _IP.size + len(contents), 0, 64, protocol
        total = _checksum(_IP.pack(*fields, 0, _HOST_IP, _BOARD_IP))
        self._send_frame(to, _IPV4_TYPE, _IP.pack(*fields, total, _HOST_IP, _BOARD_IP) + contents)

    def _send_arp(self, operation: int, to: bytes) -> None:
        packet = _ARP.pack(_ARP_KINDS, operation, _HOST_MAC, _HOST_IP, to, _BOARD_IP)
        self._send_frame(to, _ARP_TYPE, packet)

    def _send_frame(self, to: bytes, kind: int, packet: bytes) -> None:
        frame = (_ETHERNET.pack(to, _HOST_MAC, kind) + packet).ljust(_SHORTEST_FRAME, b"\0")
        self._on_the_way.append((self.cycles + self.delay_cycles, _PREAMBLE + with_crc(frame)))

    def _take_arp(self, packet: bytes) -> None:
        _, operation, sender, _, _, wanted = _ARP.unpack_from(packet)
        self._board_mac = sender
        if (operation, wanted) == (_ASK, _HOST_IP):
            self._send_arp(_TELL, sender)

    def _take_ip(self, packet: bytes) -> None:
        _, length, _, _, protocol, _, *ends = _IP.unpack_from(packet)
        source, port, udp_length, _ = _UDP.unpack_from(packet, _IP.size)
        wanted = _UDP_PROTOCOL, [_BOARD_IP, _HOST_IP], UDP_PORT, length - _IP.size
        if (protocol, ends, source, udp_length) != wanted or _checksum(packet[: _IP.size]):
            return
        for datagram in self.to_host(packet[_IP.size + _UDP.size : length]):
            with suppress(OSError, KeyError):  # nobody is listening
                self._socket.sendto(datagram, self._clients[port])


def _frames(output: bytes) -> Iterator[bytes]:
    """The harness gives each after its length. One that is damaged comes out empty."""
    while output:
        end = 2 + int.from_bytes(output[:2], "little")
        sent, output = output[2:end], output[end:]
        yield without_crc(sent[len(_PREAMBLE) :]) if sent.startswith(_PREAMBLE) else b""


def _checksum(header: bytes) -> int:
    """The complement of the sum of 16-bit words, with the carries added back."""
    return -int.from_bytes(header, "big") % 0xFFFF
