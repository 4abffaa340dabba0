"""A PCIe card's core under Verilator, behind the files that the XDMA driver gives it."""

import selectors
import socket
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from ...sim.harness import Harness
from ...spec import registers as at
from ...spec.channels import Bytes
from ...spec.config import Config
from ...support.errors import TercetError
from ...support.progress import notice
from ..link import xdma_files as files
from ..link.device import FK33_CHANNELS, VCCINT, VOLTS_A_STEP
from ..link.xdma import PREFIX

_CYCLES_A_POLL = 5000
# The real card's limits. They are not taken from the driver, which they are to judge.
_WORD, _PAGE, _PLACE, _MOST_WHILE_RUNNING = 64, 4096, 2048, 4096


class Call(NamedTuple):
    file: str
    writes: bool
    has_data: bool  # a write of zeros has none
    offset: int
    size: int
    buffer: int

    def __str__(self) -> str:
        what = "write" if self.writes else "read"
        return f"a {what} of {self.size:,} bytes at {self.offset:#x} of {self.file}"


class VirtualCard:
    """Runs in threads of its own from `with` to its end. `port` is what to give to `--port`.

    The core is clocked whenever the host polls it, so a pass lasts until the host waits for it.
    The first access that breaks a rule of the real card is its `fault`: that access fails, every
    later one does, and so does the end of the `with`. `harness` can make its channels uneven.
    """

    def __init__(self, config: Config) -> None:
        self.harness = Harness(config)
        # A simulator is shared by cores that differ only in their memory and clock.
        self._identity = at.identity_words(config)
        self.fault: str | None = None
        self.volts = 0.85 if config.channels == FK33_CHANNELS else None
        self._unwritten = [range(len(self.harness.memory))]
        self._fresh = True  # every unwritten byte is still zero
        self._transfers: list[Call] = []
        self._turn = threading.Lock()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.callback(self.harness.close)
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tercet-card-")))
            self.port = f"{PREFIX}{folder}/0"
            selector = stack.enter_context(selectors.DefaultSelector())
            for name in (files.USER, files.TO_CARD, files.FROM_CARD):
                (path := files.file_of(folder / "xdma0", name)).touch()
                listener = stack.enter_context(socket.socket(socket.AF_UNIX))
                try:
                    listener.bind(str(files.socket_of(path)))
                except OSError as error:
                    raise TercetError(
                        f"cannot make a socket in {folder} ({error}): set TMPDIR to a short path"
                    ) from None
                listener.listen()
                selector.register(listener, selectors.EVENT_READ, (listener, name))
            stop, stopped = socket.socketpair()
            selector.register(stack.enter_context(stopped), selectors.EVENT_READ)
            thread = threading.Thread(target=self._accept, args=[selector], daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.enter_context(stop)
            self._resources = stack.pop_all()
        return self

    def __exit__(self, kind: type | None, *exception: object) -> None:
        self._resources.close()
        if self.fault and not kind:
            raise TercetError(self.fault)

    def reboot(self) -> None:
        """The host's reset reaches the core and the memory's controller, but not the bitstream."""
        with self._turn:
            self.harness.reset()
            self._unwritten, self._fresh = [range(len(self.harness.memory))], False

    def load(self, address: int, size: int) -> Bytes:
        """This and `store` can be overridden to model a faulty memory."""
        return self.harness.memory[address : address + size].copy()

    def store(self, address: int, data: Bytes) -> None:
        self.harness.memory[address : address + len(data)] = data

    def _accept(self, selector: selectors.BaseSelector) -> None:
        serving: dict[threading.Thread, socket.socket] = {}
        while all(ready := [key.data for key, _ in selector.select()]):
            serving = {thread: x for thread, x in serving.items() if thread.is_alive()}
            for listener, name in ready:
                connection = listener.accept()[0]
                thread = threading.Thread(target=self._serve, args=[connection, name], daemon=True)
                serving[thread] = connection
                thread.start()
        for thread, connection in serving.items():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()

    def _serve(self, connection: socket.socket, file: str) -> None:
        with connection, suppress(OSError):
            while True:
                header = files.receive(connection, files.CALL.size)
                call = Call(file, *files.CALL.unpack(header.data))
                data = self._answer(call, connection)
                complaint = (self.fault or "").encode()
                connection.sendall(files.ANSWER.pack(len(complaint)) + (complaint or data))

    def _answer(self, call: Call, connection: socket.socket) -> bytes:
        """A transfer is under way while its data arrive."""
        is_transfer = call.file != files.USER
        self._transfers += [call] * is_transfer
        try:
            data = files.receive(connection, call.size) if call.has_data else None
            with self._turn:
                if not self.fault:
                    return (self._transfer if is_transfer else self._register)(call, data)
        except TercetError as error:
            self.fault = f"the virtual card has stopped at {call}: {error}"
            notice(self.fault)
        finally:
            if is_transfer:
                self._transfers.remove(call)
        return b""

    def _register(self, call: Call, data: Bytes | None) -> bytes:
        harness, offset = self.harness, call.offset
        _require(call.size == 4 and offset % 4 == 0, "registers take single 32-bit accesses")
        if offset == VCCINT and self.volts is not None and not call.writes:
            return round(self.volts / VOLTS_A_STEP).to_bytes(4, "little")
        _require(0 <= offset < 1 << at.ADDRESS_BITS, "there is no register there")
        if not call.writes:
            if offset == at.OUTCOME and self._busy():
                harness.clock(_CYCLES_A_POLL)
            (word,) = self._identity[offset // 4 :][:1] or harness.read_registers(offset, 1)
            return word.to_bytes(4, "little")
        value = 0 if data is None else int.from_bytes(data.tobytes(), "little")
        if offset == at.CONTROL and value & at.Control.START:
            # What a pass will read cannot be told from here.
            _require(not self._unwritten, "the core may read memory that was never written")
            long = [x for x in self._transfers if x.writes and x.size > _MOST_WHILE_RUNNING]
            _require(not long, "the core's traffic would corrupt the write that is under way")
            harness.begin(0, record=False)
        harness.write_registers(offset, [value])
        harness.read_registers(at.IDENTITY, 1)  # an order takes a few cycles to act
        return b""

    def _transfer(self, call: Call, data: Bytes | None) -> bytes:
        start, end = call.offset, call.offset + call.size
        _require(call.writes == (call.file == files.TO_CARD), "that file goes the other way")
        _require(len(self._transfers) == 1, "transfers that overlap corrupt each other")
        _require(0 <= start < end <= len(self.harness.memory), "it is outside the memory")
        _require(start % _WORD == end % _WORD == 0, "parts of 64-byte words can hang the card")
        _require((call.buffer - start) % _PAGE == _PLACE, "its buffer is badly placed in its page")
        touched = [x for x in self._unwritten if x.start < end and start < x.stop]
        if not call.writes:
            _require(not touched, "reading memory that was never written hangs the card")
            return self.load(start, call.size).tobytes()
        small = call.size <= _MOST_WHILE_RUNNING
        _require(small or not self._busy(), "over 4 KiB are corrupted while the core runs")
        untouched = self._fresh and any(x.start <= start and end <= x.stop for x in touched)
        if data is not None or not untouched:  # so that zeros cost no pages
            self.store(start, np.zeros(call.size, np.uint8) if data is None else data)
        for span in touched:
            self._unwritten.remove(span)
            self._unwritten += filter(None, (range(span.start, start), range(end, span.stop)))
        return b""

    def _busy(self) -> bool:
        words = self.harness.read_registers(at.OUTCOME, at.Outcome.word_count())
        return at.Outcome.from_words(words).busy


def _require(holds: bool, why: str) -> None:
    if not holds:
        raise TercetError(why)
