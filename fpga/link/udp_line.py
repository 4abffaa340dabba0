"""A board on Ethernet: `--port udp://HOST[:PORT]`.

Datagrams are numbered, and the board drops those that come after a higher number. It tells the
highest in each answer, so a new host starts above the last one, which shuts that one out.
"""

import socket
import time
from urllib.parse import urlsplit

from ...support.errors import InputError, TercetError
from ..protocol import DATAGRAMS_IN_FLIGHT, MAX_PAYLOAD, NUMBER, REQUEST, UDP_PORT, Operation
from .line import with_crc, without_crc

PREFIX = "udp://"
_NUMBERS = 1 << 32
_HEAD_START = 1 << 14  # over whatever the last host still has on its way
_STALE = 1 << 15  # an answer from so long ago could bear a tag that is in use again


class UdpLine:
    payload_room = DATAGRAMS_IN_FLIGHT * MAX_PAYLOAD
    unanswered_remedy = "check its address and the cable with ping"
    lossy_remedy = "too many packets: try another cable, or connect the board directly"

    def __init__(self, port: str) -> None:
        self._port, address = port, _address(port)
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._number: int | None = None  # of the last datagram sent
        try:
            self._socket.connect(address)
        except OSError as error:
            self._socket.close()
            raise self._unreachable(error) from error

    def prepare(self, seconds: float) -> bool:
        """Ask for the board's number. A PING needs none of its own."""
        if self._number is None:
            self._send(0, REQUEST.pack(Operation.PING, 0, 0, 0, 0))
            if answer := self._receive(time.monotonic() + seconds):
                self._number = answer[0] + _HEAD_START
        return self._number is not None

    def send(self, body: bytes) -> None:
        assert self._number is not None
        self._number += 1
        self._send(self._number % _NUMBERS, body)

    def receive(self, seconds: float) -> list[bytes]:
        assert self._number is not None
        deadline = time.monotonic() + seconds
        while answer := self._receive(deadline):
            newest, body = answer
            behind = (self._number - newest) % _NUMBERS
            if behind < _STALE or newest == 0:  # a reset clears the number
                return [body]
            if behind > _NUMBERS // 2:
                raise TercetError(
                    f"another program has taken over the board on {self._port}: end it, and run "
                    "again"
                )
        return []

    def close(self) -> None:
        self._socket.close()

    def _send(self, number: int, body: bytes) -> None:
        try:
            self._socket.send(encode_datagram(number, body))
        except OSError as error:
            raise self._unreachable(error) from error

    def _receive(self, deadline: float) -> tuple[int, bytes] | None:
        while (seconds := deadline - time.monotonic()) > 0:
            self._socket.settimeout(seconds)
            try:
                datagram = without_crc(self._socket.recv(1 << 11))
            except TimeoutError:
                break
            except OSError as error:
                raise self._unreachable(error) from error
            if len(datagram) > NUMBER.size:
                return *NUMBER.unpack_from(datagram), datagram[NUMBER.size :]
        return None

    def _unreachable(self, error: OSError) -> TercetError:
        return TercetError(
            f"no Tercet board answers on {self._port} ({error.strerror}): {self.unanswered_remedy}"
        )


def encode_datagram(number: int, body: bytes) -> bytes:
    return with_crc(NUMBER.pack(number) + body + bytes(-len(body) % 4))


def _address(port: str) -> tuple[str, int]:
    form = f"write it as udp://HOST or udp://HOST:PORT, where PORT is {UDP_PORT} by default"
    try:
        url = urlsplit(port)
        host, number = url.hostname, url.port
    except ValueError as error:
        raise InputError(f"cannot use the port {port} ({error}): {form}") from None
    if not host or number == 0 or url.path.strip("/") or url.query or url.fragment or url.username:
        raise InputError(f"cannot use the port {port}: {form}")
    try:
        return socket.gethostbyname(host), number or UDP_PORT
    except (OSError, ValueError):
        raise InputError(f"{host} has no IPv4 address: give the board's with --port") from None
