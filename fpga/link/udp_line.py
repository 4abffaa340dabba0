"""A board on Ethernet: `--port udp://HOST[:PORT]`. Every datagram is sealed with AES-CCM."""

import os
import socket
import time
from pathlib import Path
from urllib.parse import urlsplit

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESCCM

from ...support.errors import InputError, TercetError
from ..protocol import (
    ANSWER_PREFIX,
    BLOCK_BYTES,
    DATAGRAMS_IN_FLIGHT,
    MAX_PAYLOAD,
    REQUEST_PREFIX,
    UDP_PORT,
)
from .key import key_path, read_key

PREFIX = "udp://"
_NONCE = slice(1, BLOCK_BYTES - 2)


class UdpLine:
    payload_room = DATAGRAMS_IN_FLIGHT * MAX_PAYLOAD
    exclusive = False
    lossy_remedy = "too many packets: try another cable, or connect the board directly"

    def __init__(self, port: str, key: str | Path | None) -> None:
        self._port, address = port, _address(port)
        self._cipher = AESCCM(read_key(key))
        self.unanswered_remedy = (
            "check its address and the cable with ping, and that it was built with the key in "
            f"{key_path(key)}"
        )
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            self._socket.connect(address)
        except OSError as error:
            self._socket.close()
            raise self._unreachable(error) from error

    def prepare(self) -> bool:
        return True

    def send(self, body: bytes) -> None:
        try:
            self._socket.send(seal(self._cipher, REQUEST_PREFIX, body))
        except OSError as error:
            raise self._unreachable(error) from error

    def receive(self, seconds: float) -> list[bytes]:
        deadline = time.monotonic() + seconds
        while (seconds := deadline - time.monotonic()) > 0:
            self._socket.settimeout(seconds)
            try:
                if body := unseal(self._cipher, ANSWER_PREFIX, self._socket.recv(1 << 11)):
                    return [body]
            except TimeoutError:
                break
            except OSError as error:
                raise self._unreachable(error) from error
        return []

    def close(self) -> None:
        self._socket.close()

    def _unreachable(self, error: OSError) -> TercetError:
        return TercetError(
            f"no Tercet board answers on {self._port} ({error.strerror}): check its address and "
            "the cable with ping"
        )


def seal(cipher: AESCCM, prefix: bytes, body: bytes) -> bytes:
    body += bytes(-len(body) % BLOCK_BYTES)
    header = prefix + os.urandom(12) + len(body).to_bytes(2, "big")
    return header + cipher.encrypt(header[_NONCE], body, None)


def unseal(cipher: AESCCM, prefix: bytes, datagram: bytes) -> bytes:
    """The body with its padding, or nothing if the datagram is not genuine."""
    header, sealed = datagram[:BLOCK_BYTES], datagram[BLOCK_BYTES:]
    if not header.startswith(prefix) or int.from_bytes(header[-2:]) != len(sealed) - BLOCK_BYTES:
        return b""
    try:
        return cipher.decrypt(header[_NONCE], sealed, None)
    except InvalidTag:
        return b""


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
