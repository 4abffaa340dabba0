"""Becoming the one host that a board serves."""

import secrets
import time
from typing import NamedTuple

from ...support.errors import TercetError
from ..protocol import ECHO_BYTES, REQUEST, RESPONSE, LinkStatus, Operation, Register
from .line import Line

QUIET_SECONDS = 0.1  # before a ping
HEARTBEAT_SECONDS = 0.5  # a host that holds a board is never silent for longer
_ABANDONED_SECONDS = 3.0
_OPEN_SECONDS = 5.0
_MOST_OPENS = 20


class Connection:
    """Numbers the requests of one connection, which has a random name."""

    def __init__(self, line: Line, newest: int = 0) -> None:
        self._line, self._name, self._number = line, secrets.randbits(64), newest

    def send(
        self,
        operation: int,
        sequence: int = 0,
        address: int = 0,
        count: int = 0,
        payload: bytes = b"",
    ) -> bytes:
        """Returns what the answer will start with."""
        self._number = (self._number + 1) % 2**64
        header = REQUEST.pack(self._name, self._number, operation, sequence & 0xFF, address, count)
        self._line.send(header + payload)
        return header[:ECHO_BYTES]

    def receive(self, seconds: float) -> list[tuple[bytes, int, bytes]]:
        """The echo, status and payload of the next answers; none if the line stays quiet."""
        bodies = (body for body in self._line.receive(seconds) if len(body) >= RESPONSE.size)
        return [(*RESPONSE.unpack_from(body), body[RESPONSE.size :]) for body in bodies]


class _State(NamedTuple):
    status: int
    newest: int  # it rises with every request of the host that holds the board


def connect(line: Line, port: str) -> Connection:
    """Take the board, unless a program that still runs holds it.

    OPEN works only if the board has taken nothing since its state was read, so of two programs
    that try at once, one wins.
    """
    for _ in range(_MOST_OPENS):
        state = _when_free(line, port)
        connection = Connection(line, state.newest)
        connection.send(Operation.OPEN)
        if _ask(line, connection, port).status == LinkStatus.DONE:
            return connection
    raise TercetError(f"the line to the board on {port} loses {line.lossy_remedy}")


def _when_free(line: Line, port: str) -> _State:
    stranger = Connection(line)
    first = state = _ask(line, stranger, port, searching=True)
    abandoned = time.monotonic() + _ABANDONED_SECONDS
    while state.status == LinkStatus.TAKEN and not line.exclusive:
        if state.newest != first.newest:
            raise TercetError(
                f"another program holds the board on {port}: end it, or wait until it is done"
            )
        if time.monotonic() > abandoned:
            break
        time.sleep(QUIET_SECONDS)
        state = _ask(line, stranger, port)
    return state


def _ask(line: Line, connection: Connection, port: str, searching: bool = False) -> _State:
    """While `searching`, each try has the line's next setting."""
    deadline, asked = time.monotonic() + _OPEN_SECONDS, set()
    while time.monotonic() < deadline:
        if searching and not line.prepare():
            continue
        asked.add(connection.send(Operation.PING, address=Register.NEWEST, count=2))
        while time.monotonic() < deadline and (answers := connection.receive(QUIET_SECONDS)):
            for echo, status, payload in answers:
                if echo in asked:
                    return _State(status, int.from_bytes(payload[:8], "little"))
    raise TercetError(
        f"no Tercet board answers on {port}: {line.unanswered_remedy}. A bitstream from another "
        "release stays silent: load a new one with `tercet build BOARD --program`"
    )
