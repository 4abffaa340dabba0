"""Requests and their answers over a line that loses some of each.

Several requests are in flight at once. Every transmission has a new tag, and the board keeps
order, so an answer also shows which earlier transmissions were lost. After a silence the host
sends a ping, for the same purpose. A slow board therefore never causes a repeat.
"""

import itertools
import random
import time
from collections import deque
from dataclasses import dataclass

from ...support.errors import TercetError
from ..protocol import REQUEST, RESPONSE, VIRTUAL, Operation, Register, Status
from .line import WINDOW, Line
from .serial_line import SerialLine
from .udp_line import PREFIX, UdpLine

_QUIET_SECONDS = 0.1  # before a ping
_WAITING_SECONDS = 0.5  # the same during a WAIT, which the ping ends
_OPEN_SECONDS = 3.0
_SILENT_SECONDS = 10.0
_MOST_SENDS = 200  # of one request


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
    def __init__(self, port: str) -> None:
        self.port = port
        self.repeats = 0  # transmissions beyond each request's first
        self.kind = "ethernet" if port.lower().startswith(PREFIX) else "serial"
        self._line: Line = UdpLine(port) if self.kind == "ethernet" else SerialLine(port)
        self._tags = itertools.count(random.getrandbits(16))
        self._sequence = itertools.count(1)
        self._unanswered: deque[Request] = deque()
        self._in_flight: dict[int, Request] = {}  # by tag, oldest first
        self._after_read = False
        self._failure: TercetError | None = None
        try:
            self.virtual, self.revision = divmod(self._open_connection(), VIRTUAL)
        except BaseException:
            self.close()
            raise

    def submit(
        self, operation: Operation, address: int, count: int, payload: bytes = b""
    ) -> Request:
        """Queue a request. It has been carried out once it, or a later one, is `complete`."""
        # A read is carried out again when it is repeated, so no write may overtake it.
        if payload and self._after_read:
            self.flush()
        self._after_read = not payload
        request = Request(next(self._sequence), operation, address, count, payload)
        self._unanswered.append(request)
        return request

    def complete(self, request: Request) -> bytes:
        """Wait for the answer to `request` and all before it. A failure ends the connection."""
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
        if not self._failure:
            self._fill_window()

    def flush(self) -> None:
        if self._unanswered and not self._failure:
            self.complete(self._unanswered[-1])

    def close(self) -> None:
        self._line.close()

    def _exchange_until(self, request: Request) -> None:
        last_heard = time.monotonic()
        while self._unanswered and self._unanswered[0].sequence <= request.sequence:
            self._fill_window()
            waiting = self._unanswered[0].operation == Operation.WAIT
            if frames := self._receive(_WAITING_SECONDS if waiting else _QUIET_SECONDS):
                last_heard = time.monotonic()
                for frame in frames:
                    self._accept(*frame)
            elif time.monotonic() - last_heard > _SILENT_SECONDS:
                raise TercetError(
                    f"the board on {self.port} stopped answering: check its power and cable, "
                    "press its reset button and run again"
                )
            else:
                self._send(Request(0, Operation.PING))

    def _open_connection(self) -> int:
        """Returns the revision of the board's protocol. The first bitstreams give none."""
        deadline = time.monotonic() + _OPEN_SECONDS
        while time.monotonic() < deadline:
            if not self._line.prepare(_QUIET_SECONDS):
                continue
            self._send(Request(0, Operation.OPEN, Register.REVISION, 1))
            while frames := self._receive(_QUIET_SECONDS):
                for tag, _, payload in frames:
                    if tag in self._in_flight:
                        self._in_flight.clear()
                        return int.from_bytes(payload[:4], "little")
                if time.monotonic() > deadline:
                    break
        raise TercetError(
            f"no Tercet board answers on {self.port}: {self._line.unanswered_remedy}, and load a "
            "bitstream with `tercet build BOARD --program`"
        )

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

    def _accept(self, tag: int, status: int, payload: bytes) -> None:
        if tag not in self._in_flight:
            return
        while (oldest := next(iter(self._in_flight))) != tag:
            del self._in_flight[oldest]
        request = self._in_flight.pop(tag)
        if status == Status.CLOSED:
            raise TercetError(f"the board on {self.port} was reset, and lost its state: run again")
        if status == Status.DONE:
            request.answer = payload[: request.answer_bytes]
        elif status != Status.EARLY:
            raise TercetError(
                f"the board on {self.port} refused a request: rebuild its bitstream with this "
                "version of Tercet"
            )
        while self._unanswered and self._unanswered[0].answer is not None:
            self._unanswered.popleft()

    def _send(self, request: Request) -> None:
        tag = next(self._tags) & 0xFFFF
        self._in_flight[tag] = request
        request.sends += 1
        header = REQUEST.pack(
            request.operation, request.sequence & 0xFF, tag, request.address, request.count
        )
        self._line.send(header + request.payload)

    def _receive(self, seconds: float) -> list[tuple[int, int, bytes]]:
        """The tag, status and payload of the next answers; none if the line stays quiet."""
        bodies = (body for body in self._line.receive(seconds) if len(body) >= RESPONSE.size)
        return [(*RESPONSE.unpack_from(body), body[RESPONSE.size :]) for body in bodies]
