"""Running external tools with their output kept in a log, and ending them on a signal."""

import os
import re
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NoReturn

from .errors import TercetError
from .printable import printable

_QUOTED_LINES = 12
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# A tool starts under this lock, so it is either refused or there to be ended.
_starting = threading.RLock()
_interrupted = threading.Event()


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.status = 128 + number  # as a shell reports it


def announce(message: str) -> None:
    """Tell the user what is taking time. Standard output is kept for results."""
    print(printable(message), file=sys.stderr, flush=True)


def log_excerpt(log: Path) -> str:
    """The lines from the first error in a log, or else its last lines."""
    lines = log.read_text(errors="replace").splitlines()
    is_error = re.compile(r"\b(ERROR|Error|error)(:|-[A-Z]+:)").search
    first = next((i for i, line in enumerate(lines) if is_error(line)), -_QUOTED_LINES)
    return "\n".join(f"  {line[:240]}" for line in lines[first:][:_QUOTED_LINES])


def run_tool(
    name: str,
    command: Sequence[str | Path],
    log: Path,
    env: Mapping[str, str] | None = None,
    private: bool = False,
) -> None:
    """Run `command` in the folder of `log`, appending its output there.

    Only the user can read what a `private` run writes.
    """
    words = [str(word) for word in command]
    with log.open("a", errors="backslashreplace") as output:
        print("$", shlex.join(words), file=output, flush=True)
        try:
            with _starting:
                if _interrupted.is_set():
                    raise KeyboardInterrupt
                tool = subprocess.Popen(
                    words,
                    cwd=log.parent,
                    env=env,
                    umask=0o077 if private else -1,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                )
        except OSError as error:
            raise TercetError(
                f"cannot start {name} ({words[0]}: {error.strerror}): run `tercet doctor`"
            ) from error
    try:
        status = tool.wait()
    finally:
        tool.kill()  # it still runs only after an interrupt
        tool.wait()
    if _interrupted.is_set():  # some tools answer a signal with status 0
        raise KeyboardInterrupt
    if status:
        raise TercetError(f"{name} failed with status {status}; see {log}\n{log_excerpt(log)}")


@contextmanager
def interruptible() -> Iterator[None]:
    """Within the block, Ctrl-C or `kill` ends every child process and raises `Interrupted`.

    Python interrupts only its main thread, which would then wait for the tools of the others.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()
    heeded = [x for x in _ENDING_SIGNALS if signal.getsignal(x) not in (signal.SIG_IGN, None)]
    before = {x: signal.signal(x, _interrupt) for x in heeded if in_main_thread}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        _interrupted.clear()


def _interrupt(number: int, frame: object) -> NoReturn:
    import psutil

    with _starting:
        _interrupted.set()
    # They are paused first, so that none starts another that would be missed.
    paused: set[psutil.Process] = set()
    try:
        while found := set(psutil.Process().children(recursive=True)) - paused:
            paused |= found
            for process in found:
                with suppress(psutil.Error):
                    process.suspend()
    finally:
        for process in paused:
            with suppress(psutil.Error):
                process.terminate()
                process.resume()
    raise Interrupted(number)


@cache
def thread_count() -> int:
    """The cores that this process may use, or fewer if OMP_NUM_THREADS or Numba's variable says."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    limits = (os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"))
    return min([cores, *(int(text) for text in limits if text.isdecimal() and int(text))])
