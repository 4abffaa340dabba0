"""An answer in the form of /v1/responses, whole or as its events."""

import secrets
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from ...model.text.tokenizer import Tokenizer
from .chat.splitter import Piece, Splitter
from .dialects import Fields
from .errors import ApiError
from .jobs import Work
from .replies import ChatReply, call_id, event
from .request_state import Delta
from .requests import ChatRequest

Event = tuple[str, dict[str, Any]]
_PARTS = {"reasoning": "reasoning_text", "content": "output_text"}
_TEXT = {"content_index": 0, "logprobs": []}
_ECHOED = {
    **dict.fromkeys(("instructions", "max_output_tokens", "temperature", "top_p")),
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "text": {"format": {"type": "text"}},
}


class ResponseReply(ChatReply):
    PREFIX = "resp"

    def __init__(
        self, request: ChatRequest, work: Work, tokenizer: Tokenizer, model: str, given: Fields
    ) -> None:
        super().__init__(request, work, tokenizer, model)
        self._splitter, self._numbers = Splitter(work.expected), count()
        self._settings = {name: given.get(name, default) for name, default in _ECHOED.items()}
        self._items: list[dict[str, Any]] = []
        self._open, self._status, self._thought = "", "", ""

    def whole(self, deltas: Iterable[Delta]) -> dict:
        for item in deltas:
            self.events(item)
        return self._response()

    def events(self, deltas: Delta) -> bytes:
        return b"".join(self._encode(f"response.{kind}", x) for kind, x in self._take(deltas))

    def last_events(self) -> bytes:
        return self._encode(f"response.{self._status}", {"response": self._response()})

    def failure_events(self, error: ApiError) -> bytes:
        self._status = "failed"
        cause = {"code": "server_error", "message": error.body()["error"]["message"]}
        return self._encode("response.failed", {"response": self._response() | {"error": cause}})

    def _encode(self, kind: str, data: dict[str, Any]) -> bytes:
        numbered = {"type": kind, "sequence_number": next(self._numbers), **data}
        return b"event: %b\n%b" % (kind.encode(), event(numbered))

    def _take(self, deltas: Delta) -> Iterator[Event]:
        """Each is encoded before the next changes what it refers to."""
        if not self._status:
            self._status = "in_progress"
            yield from ((x, {"response": self._response()}) for x in ("created", "in_progress"))
        for piece in self._splitter.push(deltas.text, deltas.stop is not None):
            yield from self._add(piece)
        if deltas.stop:
            yield from () if self._items else self._add(Piece("content", ""))
            self._status = "completed" if deltas.stop in ("eos", "stop") else "incomplete"
            yield from self._close(self._status)

    def _add(self, piece: Piece) -> Iterator[Event]:
        if piece.kind != self._open or piece.kind == "call":
            yield from self._close("completed")
            yield from self._begin(piece)
        item = self._items[-1]
        if piece.kind == "call":
            item["arguments"] = piece.text
            yield "function_call_arguments.delta", self._place(delta=piece.text)
        else:
            item["content"][0]["text"] += piece.text
            self._thought += piece.text * (piece.kind == "reasoning")
            yield f"{_PARTS[piece.kind]}.delta", self._place(delta=piece.text, **_TEXT)

    def _begin(self, piece: Piece) -> Iterator[Event]:
        prefix, fields = {
            "reasoning": ("rs", {"type": "reasoning", "summary": [], "content": []}),
            "content": ("msg", {"type": "message", "role": "assistant", "content": []}),
            "call": (
                "fc",
                {
                    "type": "function_call",
                    "call_id": call_id(),
                    "name": piece.name,
                    "arguments": "",
                },
            ),
        }[piece.kind]
        item = {"id": f"{prefix}_{secrets.token_hex(12)}", "status": "in_progress", **fields}
        self._open, self._items = piece.kind, [*self._items, item]
        yield "output_item.added", {"output_index": len(self._items) - 1, "item": item}
        if piece.kind != "call":
            notes = {"annotations": [], "logprobs": []} if piece.kind == "content" else {}
            item["content"].append(part := {"type": _PARTS[piece.kind], "text": "", **notes})
            yield "content_part.added", self._place(content_index=0, part=part)

    def _close(self, status: str) -> Iterator[Event]:
        if not self._open:
            return
        item, kind, self._open = self._items[-1], self._open, ""
        item["status"] = "completed" if kind == "call" else status
        if kind == "call":
            whole = {name: item[name] for name in ("name", "arguments")}
            yield "function_call_arguments.done", self._place(**whole)
        else:
            [part] = item["content"]
            yield f"{_PARTS[kind]}.done", self._place(text=part["text"], **_TEXT)
            yield "content_part.done", self._place(content_index=0, part=part)
        yield "output_item.done", {"output_index": len(self._items) - 1, "item": item}

    def _place(self, **fields: Any) -> dict[str, Any]:
        return {"item_id": self._items[-1]["id"], "output_index": len(self._items) - 1, **fields}

    def _response(self) -> dict[str, Any]:
        cut = {"reason": "max_output_tokens"} if self._status == "incomplete" else None
        return {
            "id": self._heading["id"].replace("-", "_"),
            "object": "response",
            "created_at": self._heading["created"],
            "model": self._heading["model"],
            "status": self._status,
            "incomplete_details": cut,
            "error": None,
            "output": self._items,
            "usage": None if self._status == "in_progress" else self._response_usage(),
            "store": False,
            **self._settings,
        }

    def _response_usage(self) -> dict[str, Any]:
        usage = self.usage()
        thought = len(self._tokenizer.encode(self._thought, add_special_tokens=False))
        return {
            "input_tokens": usage["prompt_tokens"],
            "input_tokens_details": {"cache_write_tokens": 0, **usage["prompt_tokens_details"]},
            "output_tokens": usage["completion_tokens"],
            "output_tokens_details": {"reasoning_tokens": min(thought, usage["completion_tokens"])},
            "total_tokens": usage["total_tokens"],
        }
