"""A line of the log for each request, and the figures for Prometheus. Neither holds any text."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from urllib.parse import quote

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...support.process import announce
from .replies import Reply

# nginx's status for a client that has left.
_LEFT = 499
_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)
_GAUGES = {
    "lanes": "Sequences that can run at once",
    "running": "Sequences that are running",
    "waiting": "Sequences that wait for a lane",
}


class Monitor(Collector):
    """A request that generates leaves its `Reply` among its scope's "notes"."""

    def __init__(self, figures: Callable[[], Mapping[str, int]]) -> None:
        self._figures, self.registry = figures, CollectorRegistry()
        own: dict = {"namespace": "tercet", "registry": self.registry}
        self._requests = Counter("requests", "Requests", ["route", "status"], **own)
        self._tokens = {
            kind: Counter(f"{kind}_tokens", text, **own)
            for kind, text in (
                ("prompt", "Tokens of prompts"),
                ("cached", "Tokens of prompts that were in a cache"),
                ("generated", "Tokens of answers"),
            )
        }
        self._first, self._whole = (
            Histogram(f"{name}_seconds", text, buckets=_SECONDS, **own)
            for name, text in (
                ("first_token", "From a request's arrival to its first token"),
                ("request", "From the arrival of a request that generates to its end"),
            )
        )
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        figures = self._figures()
        for name, text in _GAUGES.items():
            yield GaugeMetricFamily(f"tercet_{name}", text, figures[name])
        for kind in ("prompt", "decoding"):
            name = f"{kind}_passes"
            yield CounterMetricFamily(
                f"tercet_{name}", f"The device's {kind} passes", figures[name]
            )

    def watching(self, app: ASGIApp, routes: Collection[str]) -> ASGIApp:
        async def watched(scope: Scope, receive: Receive, send: Send) -> None:
            began, status, scope["notes"] = time.perf_counter(), _LEFT, {}

            async def sending(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                await send(message)

            try:
                await app(scope, receive, sending)
            finally:
                path, seconds = scope["path"], time.perf_counter() - began
                self._requests.labels(path if path in routes else "other", status).inc()
                reply = scope["notes"].pop("reply", None)
                work = self._account(reply, began, seconds) if reply else ""
                request = f"{scope['method']} {quote(path, errors='replace'):.200}"
                announce(f"{time.strftime('%F %T')} {request} {status} {seconds:.2f} s{work}")

        return watched

    def _account(self, reply: Reply, began: float, seconds: float) -> str:
        usage = reply.usage()
        counts = {
            "prompt": usage["prompt_tokens"],
            "cached": usage["prompt_tokens_details"]["cached_tokens"],
            "generated": usage["completion_tokens"],
        }
        for kind, count in counts.items():
            self._tokens[kind].inc(count)
        self._whole.observe(seconds)
        if reply.first_token_time:
            self._first.observe(reply.first_token_time - began)
        return ", tokens: " + ", ".join(f"{count} {kind}" for kind, count in counts.items())
