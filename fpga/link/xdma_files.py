"""The device files of Xilinx's XDMA driver, and the sockets that a virtual card has for them."""

import fcntl
import io
import os
import socket
import struct
from contextlib import closing
from pathlib import Path

import numpy as np

from ...spec.channels import Bytes
from ...support.errors import TercetError

USER, TO_CARD, FROM_CARD = "user", "h2c_0", "c2h_0"
_MODES = {USER: os.O_RDWR, TO_CARD: os.O_WRONLY, FROM_CARD: os.O_RDONLY}

# A call: whether it writes, whether data follow (zeros do not), its offset, its size, and the
# address of its buffer. The answer gives the length of a complaint, and then that or the data.
CALL, ANSWER = struct.Struct("<??qQQ"), struct.Struct("<I")


class DeviceFile:
    """Each transfer is one plain system call on the caller's own buffer, and returns its count.

    The driver takes `readv` and `preadv` for asynchronous I/O, which has crashed Linux.
    """

    def __init__(self, path: Path, mode: int) -> None:
        self.path = path
        self._file = io.FileIO(os.open(path, mode), "w" if mode == os.O_WRONLY else "r")

    def lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TercetError(f"another program is using {self.path}: end it first") from None

    def read(self, offset: int, buffer: Bytes) -> int:
        # `os.pread` would choose a buffer of its own.
        self._file.seek(offset)
        return self._file.readinto(buffer.data)

    def write(self, offset: int, buffer: Bytes) -> int:
        return os.pwrite(self._file.fileno(), buffer.data, offset)

    def close(self) -> None:
        self._file.close()


class RegisterFile(DeviceFile):
    def read(self, offset: int, buffer: Bytes) -> int:
        # The driver refuses to seek in this file.
        data = os.pread(self._file.fileno(), len(buffer), offset)
        buffer.data[: len(data)] = data
        return len(data)


class VirtualFile(DeviceFile):
    """No ordinary file can show its calls to another process, so they go to a socket beside it."""

    def __init__(self, path: Path, mode: int) -> None:
        super().__init__(path, mode)
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._socket.connect(str(socket_of(path)))
        except OSError:
            self.close()
            raise

    def read(self, offset: int, buffer: Bytes) -> int:
        return self._call(offset, buffer, writes=False)

    def write(self, offset: int, buffer: Bytes) -> int:
        return self._call(offset, buffer, writes=True)

    def close(self) -> None:
        with closing(self._socket):
            super().close()

    def _call(self, offset: int, buffer: Bytes, writes: bool) -> int:
        sends = writes and bool(buffer.max(initial=0))
        try:
            self._socket.sendall(CALL.pack(writes, sends, offset, len(buffer), buffer.ctypes.data))
            if sends:
                self._socket.sendall(buffer.data)
            (length,) = ANSWER.unpack(receive(self._socket, ANSWER.size).data)
            answer = receive(self._socket, length or len(buffer) * (not writes))
        except KeyboardInterrupt:
            self._reconnect()  # or the next call would get this one's answer
            raise
        if length:
            raise TercetError(answer.tobytes().decode())
        if not writes:
            buffer[:] = answer
        return len(buffer)

    def _reconnect(self) -> None:
        self._socket.close()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(str(socket_of(self.path)))


def open_file(card: Path, name: str) -> DeviceFile:
    """`card` is what the names of its files start with, such as /dev/xdma0."""
    path = file_of(card, name)
    real = RegisterFile if name == USER else DeviceFile
    return (VirtualFile if socket_of(path).exists() else real)(path, _MODES[name])


def file_of(card: Path, name: str) -> Path:
    return card.with_name(f"{card.name}_{name}")


def socket_of(file: Path) -> Path:
    return file.with_suffix(".socket")


def receive(connection: socket.socket, size: int) -> Bytes:
    data, done = np.empty(size, np.uint8), 0
    while done < size:
        if not (count := connection.recv_into(data[done:].data)):
            raise ConnectionResetError(0, "it was closed")
        done += count
    return data
