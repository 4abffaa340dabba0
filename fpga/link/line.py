"""What the transport needs of the way to a board."""

import zlib
from typing import Protocol

# Requests that may be unanswered: enough to keep a serial line full across USB's latency.
WINDOW = 16


class Line(Protocol):
    """Carries requests and answers. It may lose, repeat and reorder, but not damage."""

    payload_room: int  # bytes that the unanswered requests may carry between them
    exclusive: bool  # no other program can have it open
    unanswered_remedy: str
    lossy_remedy: str

    def prepare(self) -> bool:
        """Get ready for one more try at opening a connection. False if this one cannot work."""
        ...

    def send(self, body: bytes) -> None: ...

    def receive(self, seconds: float) -> list[bytes]:
        """The next bodies, perhaps with zeros after them. None, if it stays quiet so long."""
        ...

    def close(self) -> None: ...


def with_crc(body: bytes) -> bytes:
    return body + zlib.crc32(body).to_bytes(4, "little")


def without_crc(frame: bytes) -> bytes:
    """Nothing, if the frame is damaged."""
    return frame[:-4] if with_crc(frame[:-4]) == frame else b""
