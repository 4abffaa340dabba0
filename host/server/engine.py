"""The thread that owns the device. It runs every request's jobs in one batch."""

import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, suppress
from queue import Empty, SimpleQueue

from ...support.errors import TercetError
from ...support.progress import notice
from ..options import JobMaker
from ..runner import Runner
from ..scheduling.job import Job
from ..scheduling.scheduler import Scheduler
from .errors import ApiError
from .request_state import RequestState

# While answers are under way, they get a pass after this many passes of other people's prompts.
_PROMPT_PASSES = 8
# An idle device waits this long for requests that are still being read, to start them together.
_GATHERING_SECONDS = 0.5
_RETRY_SECONDS = _CHECK_SECONDS = 1.0
# An state and whether it is still wanted, a wish to have the device checked, or a call to wake.
_Message = tuple[RequestState, bool] | Future[None] | None


class Engine:
    """`run` is for the device's thread, and the rest for the server's.

    `connect` loads the model. It is called again, until it succeeds, whenever the device fails.
    """

    def __init__(self, connect: Callable[[], AbstractContextManager[Runner]]) -> None:
        self._connect = connect
        self._inbox: SimpleQueue[_Message] = SimpleQueue()
        self._checks: list[Future[None]] = []
        self._orders: dict[Job, RequestState] = {}
        self._maker: JobMaker | None = None
        self._outage = "The model is loading."
        self._arriving = 0
        self._closed = threading.Event()
        self.figures = {"lanes": 0, "running": 0, "waiting": 0}
        self.passes = {"prompt_passes": 0, "decoding_passes": 0}

    def maker(self) -> JobMaker:
        if (maker := self._maker) is None:
            raise self._unavailable()
        return maker

    @contextmanager
    def expecting(self) -> Iterator[None]:
        """Within the block, a request is being made into an state."""
        self._arriving += 1
        try:
            yield
        finally:
            self._arriving -= 1
            self._inbox.put(None)

    def submit(self, state: RequestState) -> None:
        self._inbox.put((state, True))

    def withdraw(self, state: RequestState) -> None:
        """Frees the lanes of whatever is unfinished."""
        self._inbox.put((state, False))

    def check(self) -> Future[None]:
        """Done when `maker` is known to be up to date. A device that runs passes is checked by
        them.
        """
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        if self._maker is None or self.figures["running"]:
            done.set_result(None)
        else:
            self._inbox.put(done)
        return done

    def close(self) -> None:
        self._closed.set()
        self._inbox.put(None)

    def run(self, on_ready: Callable[[Runner], object]) -> None:
        """Until `close` or an interrupt. Only a failure to start is raised."""
        started = False
        try:
            while not self._closed.is_set():
                try:
                    with self._connect() as runner:
                        scheduler = runner.open_scheduler(runner.config.tokens, runner.context)
                        self._maker, self.figures["lanes"] = runner.jobs, scheduler.slots.count
                        if started:
                            notice("the device is back")
                        else:
                            on_ready(runner)
                        started = True
                        self._serve(scheduler, runner)
                except (TercetError, OSError) as error:
                    if not started:
                        raise
                    self._stop_serving(f"The device is unavailable: {error}")
                self._closed.wait(_RETRY_SECONDS)
        finally:
            self._stop_serving("The server is shutting down.")

    def _serve(self, scheduler: Scheduler, runner: Runner) -> None:
        """A failure is told at once, because closing a lost device may take long."""
        prompt_passes = 0
        try:
            while not self._closed.is_set():
                if not scheduler.busy:
                    self._wait_for_orders(scheduler, runner)
                while not self._inbox.empty():
                    self._take(scheduler, self._inbox.get())
                if self._checks:
                    runner.check_device()
                    self._answer_checks()
                running = [slot.job for slot in scheduler.slots.running]
                due = prompt_passes >= _PROMPT_PASSES and scheduler.can_answer
                if scheduler.backlog and not due:
                    scheduler.prefill()
                    prompt_passes += 1
                    self.passes["prompt_passes"] += 1
                elif running:
                    scheduler.decode()
                    prompt_passes = 0
                    self.passes["decoding_passes"] += 1
                self._report(scheduler, running)
        except (TercetError, OSError) as error:
            self._stop_serving(f"The device is unavailable: {error}")
        except Exception as error:  # one bad pass must not take the server with it
            traceback.print_exc()
            self._stop_serving(f"The model is being loaded again after {error!r}.")

    def _wait_for_orders(self, scheduler: Scheduler, runner: Runner) -> None:
        """Meanwhile the device is checked, as a board may be reset or taken at any time."""
        try:
            self._take(scheduler, self._inbox.get(timeout=_CHECK_SECONDS))
        except Empty:
            runner.check_device()
        deadline = time.monotonic() + _GATHERING_SECONDS
        with suppress(Empty):
            while self._arriving and (left := deadline - time.monotonic()) > 0:
                self._take(scheduler, self._inbox.get(timeout=left))

    def _take(self, scheduler: Scheduler, message: _Message) -> None:
        if message is None:
            return
        if isinstance(message, Future):
            self._checks.append(message)
            return
        state, wanted = message
        if not wanted:
            scheduler.cancel([job for job in state.jobs if self._orders.pop(job, None)])
        elif state.maker is not self._maker:  # it was made for a device that has been lost since
            state.fail(self._unavailable())
        else:
            self._orders.update(dict.fromkeys(state.jobs, state))
            scheduler.add(state.jobs)
        self._report(scheduler, [])

    def _report(self, scheduler: Scheduler, ran: list[Job]) -> None:
        """A job that needs no pass may be done without ever having run."""
        self.figures.update(running=len(scheduler.slots.running), waiting=scheduler.slots.waiting)
        for job in ran:
            if not job.done:
                self._orders[job].report(job)
        for job in scheduler.take_finished():
            self._orders.pop(job).report(job)

    def _stop_serving(self, reason: str) -> None:
        if self._maker is not None:
            notice(reason)
        self._outage, self._maker = reason, None
        self.figures.update(running=0, waiting=0)
        orders = set(self._orders.values())
        self._orders.clear()
        while not self._inbox.empty():
            if isinstance(message := self._inbox.get(), Future):
                self._checks.append(message)
            elif message:
                orders.add(message[0])
        self._answer_checks()
        for state in orders:
            state.fail(self._unavailable())

    def _answer_checks(self) -> None:
        while self._checks:
            self._checks.pop().set_result(None)

    def _unavailable(self) -> ApiError:
        return ApiError(503, self._outage, code="device_unavailable")
