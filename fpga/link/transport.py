"""Requests and their answers over a line that loses some of each.

Several requests are in flight at once. Every transmission has a new number, and the board keeps
order, so an answer also shows which earlier transmissions were lost. After a silence the host
sends a ping, for the same purpose. A slow board therefore never causes a repeat.
"""

import itertools
import threading
import time
import weakref
from collections import deque
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from ...support.errors import TercetError
from ..protocol import LinkStatus, Operation
from .connection import HEARTBEAT_SECONDS, QUIET_SECONDS, Connection, connect
from .line import WINDOW, Line
from .serial_line import SerialLine
from .udp_line import PREFIX, UdpLine

_SILENT_SECONDS = 10.0
_MOST_SENDS = 200  # of one request
_REFUSALS = {
    LinkStatus.CLOSED: "the board on {} was reset or used by another program, and lost its state: "
    "run again",
    LinkStatus.TAKEN: "another program has taken the board on {}, after a reset or while this one "
    "was stopped: end it, and run again",
    LinkStatus.MALFORMED: "the board on {} refused a request: rebuild its bitstream with this "
    "version of Tercet",
}


@dataclass(eq=False)
class Request:
    sequence: int
    operation: Operation
    address: int = 0
    count: int = 0
    payload: bytes = b""
    answer: bytes | None = None
    sends: int = 0

    @property
    def answer_bytes(self) -> int:
        """The most that it can have. A line may pad it."""
        sizes = {Operation.READ_MEMORY: self.count, Operation.CHECKSUM: 4}
        return sizes.get(self.operation, 4 * self.count)


class Transport:
    """It holds the board until it is closed. A thread keeps it heard while its user is busy."""

    def __init__(self, port: str, key: str | Path | None = None) -> None:
        self.port = port
        self.repeats = 0  # transmissions beyond each request's first
        self.kind = "ethernet" if port.lower().startswith(PREFIX) else "serial"
        self._line: Line = UdpLine(port, key) if self.kind == "ethernet" else SerialLine(port)
        self._sequence = itertools.count()
        self._unanswered: deque[Request] = deque()
        self._in_flight: dict[bytes, Request] = {}  # by echo, oldest first
        self._after_read = False
        self._failure: TercetError | None = None
        self._lock, self._last_sent = threading.RLock(), time.monotonic()
        try:
            self._connection = connect(self._line, port)
        except BaseException:
            self._line.close()
            raise
        self._release = weakref.finalize(self, _release, self._connection, self._line)
        if not self._line.exclusive:
            threading.Thread(target=_beat, args=[weakref.ref(self)], daemon=True).start()

    def submit(
        self, operation: Operation, address: int, count: int, payload: bytes = b""
    ) -> Request:
        """Queue a request. It has been carried out once it, or a later one, is `complete`.

        A read is carried out again when it is repeated, so no write overtakes it. Writes do
        overtake a CHECKSUM, and must leave its bytes alone until it is answered.
        """
        with self._lock:
            if payload and self._after_read:
                self.flush()
            if operation != Operation.CHECKSUM:
                self._after_read = not payload
            request = Request(next(self._sequence), operation, address, count, payload)
            self._unanswered.append(request)
            return request

    def complete(self, request: Request) -> bytes:
        """Wait for the answer to `request` and all before it. A failure ends the connection."""
        with self._lock:
            if self._failure:
                raise self._failure
            try:
                self._exchange_until(request)
            except TercetError as error:
                self._failure = error
                raise
        assert request.answer is not None
        return request.answer

    def send_queued(self) -> None:
        """As far as the window allows, and without waiting for an answer."""
        with self._lock:
            if not self._failure:
                self._fill_window()

    def flush(self) -> None:
        with self._lock:
            if self._unanswered and not self._failure:
                self.complete(self._unanswered[-1])

    def close(self) -> None:
        with self._lock:
            self._failure = self._failure or TercetError(f"the link to {self.port} is closed")
            self._release()

    def _exchange_until(self, request: Request) -> None:
        last_heard = time.monotonic()
        while self._unanswered and self._unanswered[0].sequence <= request.sequence:
            self._fill_window()
            waiting = self._unanswered[0].operation == Operation.WAIT  # which a ping would end
            if self._take_answers(HEARTBEAT_SECONDS if waiting else QUIET_SECONDS):
                last_heard = time.monotonic()
            elif time.monotonic() - last_heard > _SILENT_SECONDS:
                raise TercetError(
                    f"the board on {self.port} stopped answering: check its power and cable, "
                    "press its reset button and run again"
                )
            else:
                self._send(Request(0, Operation.PING))

    def _fill_window(self) -> None:
        flying, room = set(self._in_flight.values()), self._line.payload_room
        for request in itertools.islice(self._unanswered, WINDOW):
            if (room := room - len(request.payload)) < 0:
                return
            if request.answer is None and request not in flying:
                if request.sends == _MOST_SENDS:
                    raise TercetError(
                        f"the line to the board on {self.port} loses {self._line.lossy_remedy}"
                    )
                self.repeats += request.sends > 0
                self._send(request)

    def _take_answers(self, seconds: float) -> bool:
        """Whether any came. An old one that is sent again is no sign of life."""
        deadline, heard = time.monotonic() + seconds, False
        while not heard and (left := deadline - time.monotonic()) > 0:
            for echo, status, payload in self._connection.receive(left):
                if echo in self._in_flight:
                    self._accept(echo, status, payload)
                    heard = True
        return heard

    def _accept(self, echo: bytes, status: int, payload: bytes) -> None:
        while (oldest := next(iter(self._in_flight))) != echo:
            del self._in_flight[oldest]
        request = self._in_flight.pop(echo)
        if status in _REFUSALS:
            raise TercetError(_REFUSALS[LinkStatus(status)].format(self.port))
        if status == LinkStatus.DONE:
            request.answer = payload[: request.answer_bytes]
        while self._unanswered and self._unanswered[0].answer is not None:
            self._unanswered.popleft()

    def _send(self, request: Request) -> None:
        request.sends, self._last_sent = request.sends + 1, time.monotonic()
        fields = request.sequence, request.address, request.count, request.payload
        self._in_flight[self._connection.send(request.operation, *fields)] = request


def _beat(reference: "weakref.ref[Transport]") -> None:
    """A failure is kept for the transport's next use."""
    with suppress(TercetError):
        while transport := reference():
            if time.monotonic() - transport._last_sent > HEARTBEAT_SECONDS / 2:
                transport.complete(transport.submit(Operation.READ_REGISTERS, 0, 0))
            del transport
            time.sleep(HEARTBEAT_SECONDS / 2)


def _release(connection: Connection, line: Line) -> None:
    """If this is lost, the next host only has to wait."""
    with closing(line), suppress(TercetError):
        connection.send(Operation.CLOSE)
