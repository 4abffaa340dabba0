"""Host work that can wait until the device runs."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_T = TypeVar("_T")


class Meanwhile:
    """A device is waited for in a system call or in NumPy, and both let another thread run."""

    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(1, "tercet-drafting")

    def run(self, wait: Callable[[], _T], work: Callable[[], object]) -> tuple[_T, float]:
        """Returns once both have, with what `wait` gave and the processor time of `work`."""
        done = self._worker.submit(_timed, work)
        try:
            result = wait()
        finally:
            seconds = done.result()
        return result, seconds


def _timed(work: Callable[[], object]) -> float:
    started = time.thread_time()
    work()
    return time.thread_time() - started
