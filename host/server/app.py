"""The routes, and the life of a request."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Sequence
from dataclasses import dataclass, field

import msgspec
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
from .replies import ChatReply, Reply, TextReply
from .request_state import Delta, RequestState, jobs_for
from .requests import ChatRequest, TextRequest, parse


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

    routes = [
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", model),
        Route("/v1/completions", _Completions(service, TextRequest), methods=["POST"]),
        Route("/v1/chat/completions", _Completions(service, ChatRequest), methods=["POST"]),
        Route("/health", health),
    ]
    handlers = dict.fromkeys((ApiError, HTTPException, Exception), _error_response)
    app = Guard(Starlette(routes=routes, exception_handlers=handlers), access)
    if not access.origins:
        return app
    return CORSMiddleware(app, access.origins, allow_methods=["*"], allow_headers=["*"])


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

    def __init__(self, service: Service, kind: type[TextRequest] | type[ChatRequest]) -> None:
        self._service, self._kind = service, kind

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
        finally:
            service.requests -= 1

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, engine = self._service, self._service.engine
        request = parse(await _body(Request(scope, receive)), self._kind)
        service.check_name(request.model)
        with engine.expecting():
            maker = engine.maker()
            jobs = await run_in_threadpool(jobs_for, request, maker, service.chat_stops)
            if isinstance(request, TextRequest):
                reply = TextReply(request, jobs, maker.reader.tokenizer, service.names[0])
            else:
                reply = ChatReply(request, jobs, maker.reader.tokenizer, service.names[0])
            state = RequestState(maker, jobs, request)
            engine.submit(state)

        async def answer() -> None:
            deltas = state.deltas()
            if request.stream:
                # Until the first deltas, a failure can still have its own status.
                events = _events(reply, await anext(deltas), deltas)
                headers = {"Cache-Control": "no-cache"}
                await StreamingResponse(events, 200, headers, "text/event-stream").stream_response(
                    send
                )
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
    def encoded(chunks: list[dict]) -> bytes:
        return b"".join(b"data: %b\n\n" % msgspec.json.encode(chunk) for chunk in chunks)

    yield encoded(reply.chunks(first))
    try:
        async for deltas in rest:
            yield encoded(reply.chunks(deltas))
    except ApiError as error:
        yield encoded([error.body()])
    else:
        yield encoded(reply.last_chunks()) + b"data: [DONE]\n\n"
