"""The routes, and the life of a request."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Sequence
from dataclasses import dataclass, field

from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ...support.limits import MAX_BODY_BYTES, MAX_BODY_SECONDS, MAX_REQUESTS
from ...support.quantities import format_size
from .engine import Engine
from .errors import ApiError
from .guard import Access, Guard
from .jobs import work_for
from .monitoring import Monitor
from .replies import ChatReply, Reply, TextReply
from .request_state import Delta, RequestState
from .requests import ChatRequest, TextRequest, fields_in, parse
from .response_replies import ResponseReply
from .response_requests import chat_for, renamed

_TEXT, _CHAT, _RESPONSES = "/v1/completions", "/v1/chat/completions", "/v1/responses"


@dataclass(kw_only=True)
class Service:
    engine: Engine
    names: Sequence[str]  # of the model; the first is the one that is listed
    chat_stops: Sequence[str] = ()
    max_requests: int = MAX_REQUESTS
    requests: int = 0
    created: int = field(default_factory=lambda: int(time.time()))

    def check_name(self, name: str | None) -> None:
        if name is not None and name not in self.names:
            message = f"There is no model '{name:.80}' here. This server has '{self.names[0]}'."
            raise ApiError(404, message, "model", "model_not_found")

    def card(self) -> dict:
        return {
            "id": self.names[0],
            "object": "model",
            "created": self.created,
            "owned_by": "tercet",
        }


def make_app(service: Service, access: Access) -> ASGIApp:
    async def models(request: Request) -> Response:
        return JSONResponse({"object": "list", "data": [service.card()]})

    async def model(request: Request) -> Response:
        service.check_name(request.path_params["name"])
        return JSONResponse(service.card())

    async def health(request: Request) -> Response:
        engine = service.engine
        await asyncio.wrap_future(engine.check())
        figures = {"context": engine.maker().context, "requests": service.requests}
        return JSONResponse(figures | engine.figures | engine.passes)

    async def metrics(request: Request) -> Response:
        encode, kind = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(monitor.registry), headers={"Content-Type": kind})

    monitor = Monitor(lambda: service.engine.figures | service.engine.passes)
    routes = [
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", model),
        *(Route(x, _Completions(service, x), methods=["POST"]) for x in (_TEXT, _CHAT, _RESPONSES)),
        Route("/health", health),
        Route("/metrics", metrics),
    ]
    handlers = dict.fromkeys((ApiError, HTTPException, Exception), _error_response)
    app = Guard(Starlette(routes=routes, exception_handlers=handlers), access)
    if access.origins:
        app = CORSMiddleware(app, access.origins, allow_methods=["*"], allow_headers=["*"])
    return monitor.watching(app, [route.path for route in routes])


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, ApiError):
        return error.response()
    if not isinstance(error, HTTPException):
        return ApiError(500, "The server failed. Its standard error says how.").response()
    message = f"{error.detail}: {request.method} {request.url.path:.200}."
    response = ApiError(error.status_code, message).response()
    response.headers.update(error.headers or {})
    return response


class _Completions:
    """An ASGI application, so that it lasts until the last byte is sent or the client has gone."""

    def __init__(self, service: Service, route: str) -> None:
        self._service, self._route = service, route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service = self._service
        if service.requests >= service.max_requests:
            message = f"The server is at its limit of {service.max_requests} requests. Try again."
            raise ApiError(429, message, code="rate_limit_exceeded")
        service.requests += 1
        try:
            await self._serve(scope, receive, send)
        except ClientDisconnect:
            pass
        except ApiError as error:
            raise renamed(error) if self._route == _RESPONSES else error from None
        finally:
            service.requests -= 1

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, engine = self._service, self._service.engine
        fields = fields_in(await _body(Request(scope, receive)))
        if self._route == _RESPONSES:
            request = chat_for(fields)
        else:
            request = parse(fields, TextRequest if self._route == _TEXT else ChatRequest)
        service.check_name(request.model)
        with engine.expecting():
            maker = engine.maker()
            work = await run_in_threadpool(work_for, request, maker, service.chat_stops)
            rest = work, maker.reader.tokenizer, service.names[0]
            if isinstance(request, TextRequest):
                reply = TextReply(request, *rest)
            elif self._route == _CHAT:
                reply = ChatReply(request, *rest)
            else:
                reply = ResponseReply(request, *rest, fields)
            state, scope["notes"]["reply"] = RequestState(maker, work.jobs, request), reply
            engine.submit(state)

        async def answer() -> None:
            deltas = state.deltas()
            if request.stream:
                # Until the first deltas, a failure can still have its own status.
                events = _events(reply, await anext(deltas), deltas)
                headers = {"Cache-Control": "no-cache"}
                response = StreamingResponse(events, 200, headers, "text/event-stream")
                await response.stream_response(send)
            else:
                whole = await run_in_threadpool(reply.whole, [item async for item in deltas])
                await JSONResponse(whole)(scope, receive, send)

        try:
            await _while_connected(answer(), receive)
        finally:
            engine.withdraw(state)


async def _body(request: Request) -> bytes:
    too_large = f"The body is past the limit of {format_size(MAX_BODY_BYTES)}."
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise ApiError(413, too_large, code="request_too_large")
    body = bytearray()
    try:
        async with asyncio.timeout(MAX_BODY_SECONDS):
            async for piece in request.stream():
                body += piece
                if len(body) > MAX_BODY_BYTES:
                    raise ApiError(413, too_large, code="request_too_large")
    except TimeoutError:
        raise ApiError(408, f"The body did not arrive within {MAX_BODY_SECONDS} seconds.") from None
    return bytes(body)


async def _while_connected(work: Awaitable[None], receive: Receive) -> None:
    """Once the body has been read, all that can still be received is the client's leaving."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait((working, leaving), return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            working.result()
    finally:
        working.cancel()
        leaving.cancel()


async def _events(reply: Reply, first: Delta, rest: AsyncIterator[Delta]) -> AsyncIterator[bytes]:
    yield reply.events(first)
    try:
        async for deltas in rest:
            yield reply.events(deltas)
    except ApiError as error:
        yield reply.failure_events(error)
    else:
        yield reply.last_events()
