"""A board on a serial device. Frames are delimited and escaped as in SLIP."""

import contextlib
import errno
import itertools
import os
import time

import serial

from ...support.errors import InputError, TercetError
from ..protocol import BAUD_RATES, END, ESCAPE, ESCAPED, MAX_PAYLOAD
from .line import WINDOW, with_crc, without_crc

_READ_SECONDS = 0.1
_WRITE_SECONDS = 10.0


class SerialLine:
    payload_room = WINDOW * MAX_PAYLOAD
    exclusive = True
    unanswered_remedy = "check that this is the board's serial port"
    lossy_remedy = "too many bytes: try another cable, or a bitstream built with a lower --baud"

    def __init__(self, port: str) -> None:
        self._port, self._serial = port, _open(port)
        self._rates, self._received = itertools.cycle(BAUD_RATES), b""

    def prepare(self) -> bool:
        """Go on to the next rate that a bitstream can be built for."""
        try:
            self._serial.baudrate = next(self._rates)
        except (OSError, ValueError):  # this adapter cannot go so fast
            return False
        return True

    def send(self, body: bytes) -> None:
        try:
            self._serial.write(encode_frame(body))
        except OSError as error:
            raise self._disconnected(error) from error

    def receive(self, seconds: float) -> list[bytes]:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            try:
                self._received += self._serial.read(max(1, self._serial.in_waiting))
            except OSError as error:
                raise self._disconnected(error) from error
            *frames, self._received = self._received.split(bytes([END]))
            if bodies := [body for body in map(decode_frame, frames) if body]:
                return bodies
        return []

    def close(self) -> None:
        self._serial.close()

    def _disconnected(self, error: OSError) -> TercetError:
        return TercetError(f"lost the serial port {self._port} ({error}): check the cable")


def encode_frame(body: bytes) -> bytes:
    frame = with_crc(body)
    for byte in (ESCAPE, END):
        frame = frame.replace(bytes([byte]), bytes([ESCAPE, ESCAPED[byte]]))
    # The first delimiter ends whatever noise came before.
    return bytes([END]) + frame + bytes([END])


def decode_frame(frame: bytes) -> bytes:
    """The body of a frame without its delimiters, or nothing if it is damaged."""
    for byte in (END, ESCAPE):
        frame = frame.replace(bytes([ESCAPE, ESCAPED[byte]]), bytes([byte]))
    return without_crc(frame)


def _open(port: str) -> serial.Serial:
    try:
        line = serial.Serial(
            port, timeout=_READ_SECONDS, write_timeout=_WRITE_SECONDS, exclusive=True
        )
    except (OSError, ValueError) as error:
        number = getattr(error, "errno", None)
        remedy = {
            errno.EACCES: "join the group that owns it (often dialout)",
            errno.EAGAIN: "close the other program that is using it",
        }.get(number or 0, "give --port a serial device such as /dev/ttyUSB0, or udp://HOST")
        cause = os.strerror(number) if number else "not a serial device"
        raise InputError(f"cannot open the serial port {port} ({cause}): {remedy}") from error
    # FTDI chips otherwise hold a short answer back for 16 ms. Only Linux offers this.
    with contextlib.suppress(AttributeError, NotImplementedError, OSError, ValueError):
        line.set_low_latency_mode(True)
    return line
