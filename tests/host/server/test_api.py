"""The API, as OpenAI's own client sees it."""

import json

import numpy as np
import openai
import pytest
from host_helpers import PROMPT, golden, image_with
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from serving import MODEL, Board, Client, serve_command, serving

from tercet.host.server.guard import Access
from tercet.support.limits import MAX_BODY_BYTES

MESSAGES = [{"role": "system", "content": "Hark"}, {"role": "user", "content": "Who goes\nthere?"}]
ALONE = golden(model=MODEL)
GREEDY = {"temperature": 0, "max_tokens": 8}


@pytest.fixture(scope="module")
def client():
    with serving(Board(), draft="auto") as client:
        yield client


def checked(kind, reply):
    """The client itself lets missing and mistyped fields pass."""
    return kind.model_validate(reply.to_dict(), strict=True)


def test_the_model_is_listed_and_no_other_is_served(client):
    [model] = client.openai.models.list()
    assert model.id == "demo" and client.openai.models.retrieve("demo").id == "demo"
    with pytest.raises(openai.NotFoundError, match="This server has") as raised:
        client.complete("a", model="gpt")
    assert (raised.value.param, raised.value.code) == ("model", "model_not_found")


def test_a_completion_has_openais_defaults(client):
    reply = checked(Completion, client.complete(PROMPT, seed=3))
    expected = ALONE.generate(PROMPT, temperature=1, max_new=16, seed=3)
    assert [(x.text, x.finish_reason) for x in reply.choices] == [(expected.text, "length")]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(expected.prompt), 16)
    assert client.complete(PROMPT).choices[0].text != client.complete(PROMPT).choices[0].text


def test_several_prompts_with_several_choices(client):
    prompts, filters = [[5, 6, 7], [8]], {"top_k": 20, "min_p": 0.01, "repetition_penalty": 3}
    reply = client.complete(prompts, n=3, seed=-2, top_p=0.9, max_tokens=4, extra_body=filters)
    each = [prompt for prompt in prompts for _ in range(3)]
    expected = ALONE.generate_batch(each, seed=2**32 - 2, top_p=0.9, max_new=4, **filters)
    assert [(x.index, x.text) for x in reply.choices] == [*enumerate(x.text for x in expected)]
    assert (reply.usage.prompt_tokens, reply.usage.total_tokens) == (4, 28)


def test_a_chat_whole_and_streamed(client):
    plain = ALONE.generate(MESSAGES, max_new=8).text
    expected = ALONE.generate(MESSAGES, max_new=8, stop=plain[-6:-2])
    parts = [{"type": "text", "text": text} for text in ("Who goes", "there?")]
    messages = [{"role": "developer", "content": "Hark"}, {"role": "user", "content": parts}]
    settings = {"temperature": 0, "stop": plain[-6:-2], "logprobs": True}
    [whole] = checked(ChatCompletion, client.chat(messages, **settings)).choices
    assert (whole.message.content, whole.finish_reason) == (expected.text, "stop")

    stream = client.chat(messages, stream=True, stream_options={"include_usage": True}, **settings)
    *chunks, last = (checked(ChatCompletionChunk, chunk) for chunk in stream)
    choices = [chunk.choices[0] for chunk in chunks]
    assert choices[0].delta.role == "assistant"
    assert "".join(x.delta.content or "" for x in choices) == expected.text
    assert [x.finish_reason for x in choices] == [None] * (len(chunks) - 1) + ["stop"]
    assert [entry for x in choices[:-1] for entry in x.logprobs.content] == whole.logprobs.content
    assert (last.choices, last.usage.completion_tokens) == ([], len(expected.tokens))
    assert {chunk.id for chunk in chunks} == {last.id}

    again = [*MESSAGES, whole.message.model_dump(), {"role": "user", "content": "Speak."}]
    usage = client.chat(again, max_completion_tokens=1).usage
    shared = ALONE.tokenizer.chat(MESSAGES)[: -len(ALONE.tokenizer.encode("KING:"))]
    assert usage.prompt_tokens_details.cached_tokens == len(shared) - len("\n\n")


def test_a_stream_ends_with_done(client):
    response = client.send({"prompt": PROMPT, "n": 2, "stream": True, **GREEDY}).getresponse()
    *events, done, nothing = response.read().decode().split("\n\n")
    assert response.headers.get_content_type() == "text/event-stream"
    assert (done, nothing) == ("data: [DONE]", "")
    choices = [json.loads(event.removeprefix("data: "))["choices"][0] for event in events]
    for index in range(2):
        text = "".join(choice["text"] for choice in choices if choice["index"] == index)
        assert text == ALONE.generate(PROMPT, max_new=8).text


def test_a_stop_id_and_a_full_context_have_their_reasons():
    plain = ALONE.generate(PROMPT, max_new=3)
    with serving(Board(), image_with(stop_ids=(plain.tokens[2],))) as client:
        [choice] = client.complete(PROMPT, logprobs=0, **GREEDY).choices
        assert choice.finish_reason == "stop"
        assert choice.text == "".join(choice.logprobs.tokens)
    with serving(Board(max_context=4)) as client:
        reply = client.complete([5, 6], **GREEDY)
        assert (reply.choices[0].finish_reason, reply.usage.total_tokens) == ("length", 4)


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits.astype(np.float64), axis=-1, keepdims=True)


def test_log_probabilities_are_those_of_the_logits(client):
    expected = ALONE.generate(MESSAGES, max_new=5, temperature=1.5, seed=1, keep_logits=True)
    rows = log_softmax(expected.logits[-5:])
    settings = {"max_tokens": 5, "temperature": 1.5, "seed": 1}
    [choice] = client.chat(MESSAGES, logprobs=True, top_logprobs=20, **settings).choices
    assert bytes(b for x in choice.logprobs.content for b in x.bytes).decode() == expected.text
    for entry, row, token in zip(choice.logprobs.content, rows, expected.tokens, strict=True):
        assert entry.logprob == pytest.approx(row[token])
        assert [x.logprob for x in entry.top_logprobs] == pytest.approx(np.sort(row)[:-21:-1])
        assert entry.top_logprobs[0].token == ALONE.tokenizer.decode([row.argmax()])


@pytest.mark.parametrize("new", [0, 3])
def test_echo_scores_the_prompt(client, new):
    expected = ALONE.generate(PROMPT, max_new=new, keep_logits=True)
    tokens, rows = expected.prompt + expected.tokens, log_softmax(expected.logits)
    [choice] = client.complete(PROMPT, echo=True, logprobs=1, temperature=0, max_tokens=new).choices
    scores = choice.logprobs
    assert choice.text == "".join(scores.tokens) == PROMPT + expected.text
    assert scores.text_offset == [len("".join(scores.tokens[:n])) for n in range(len(tokens))]
    assert scores.token_logprobs[0] is None
    assert scores.token_logprobs[1:] == pytest.approx(rows[range(len(tokens) - 1), tokens[1:]])
    best = [max(top.values()) for top in scores.top_logprobs[1:]]
    assert best == pytest.approx(rows.max(axis=-1)[: len(best)])


def test_values_that_ask_for_nothing_are_taken(client):
    idle = {"frequency_penalty": 0.0, "logit_bias": {}, "tools": [], "user": "a", "stop": None}
    reply = client.chat(MESSAGES, max_tokens=3, top_p=0, response_format={"type": "text"}, **idle)
    assert reply.choices[0].message.content == ALONE.generate(MESSAGES, max_new=3).text
    assert client.complete("a", max_tokens=0).choices[0].text == ""


IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("frequency_penalty", 2.5),
        ("presence_penalty", -3),
        ("logit_bias", {"5": 101}),
        ("logit_bias", {"512": 1}),
        ("logit_bias", [5]),
        ("regex", "(?=a)"),
        ("grammar", "root ::= ("),
        ("json_schema", {"not": {}}),
        ("mirostat", 2),
        ("min_tokens", 3),
        ("stop_token_ids", [-1]),
        ("tool_choice", "required"),
        ("tools", [{"type": "function"}]),
        ("response_format", {"type": "json_schema"}),
        ("suffix", "a"),
        ("best_of", 2),
        ("temprature", 1),
        ("temperature", 2.5),
        ("temperature", -1),
        ("temperature", "1"),
        ("top_k", 65),
        ("top_p", 1.5),
        ("n", 0),
        ("n", 129),
        ("n", True),
        ("seed", 2**63),
        ("max_tokens", -2),
        ("stop", [""]),
        ("stop", [1]),
        ("stream_options", {"include_usage": True}),
        ("logprobs", 21),
        ("prompt", None),
        ("prompt", ""),
        ("prompt", []),
        ("prompt", [512]),
        ("prompt", [1, "a"]),
        ("prompt", [1] * 512),
        ("prompt", ["a"] * 129),
        ("top_logprobs", 2),
        ("messages", []),
        ("messages", [{"role": "function", "content": "a"}]),
        ("messages", [{"role": "user"}]),
        ("messages", [{"role": "user", "content": [IMAGE]}]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_parameter_that_cannot_be_honoured_is_named(client, name, value):
    if name in ("messages", "top_logprobs", "tools", "tool_choice"):
        status, reply = client.raw({"messages": MESSAGES, name: value}, "/v1/chat/completions")
    else:
        status, reply = client.raw({"prompt": "a", name: value})
    error = reply["error"]
    assert (status, error["param"], error["type"]) == (400, name, "invalid_request_error")
    assert name in error["message"]


@pytest.mark.parametrize(
    ("body", "path", "status"),
    [
        (b"", "/v1/completions", 400),
        (b"[]", "/v1/completions", 400),
        (b'{"prompt": "\xe9"}', "/v1/completions", 400),
        (b'{"prompt": "\\ud800"}', "/v1/completions", 400),
        (b'{"prompt": "a", "top_p": NaN}', "/v1/completions", 400),
        (b'{"prompt": ' + b"[" * 100_000, "/v1/completions", 400),
        (b" " * (MAX_BODY_BYTES + 1), "/v1/completions", 413),
        ([b" " * MAX_BODY_BYTES, b" "], "/v1/completions", 413),
        (None, "/v1/completions", 405),
        (b"{}", "/v1/embeddings", 404),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_gets_an_error_object(client, body, path, status):
    returned, reply = client.raw(body, path)
    assert (returned, set(reply["error"])) == (status, {"message", "type", "param", "code"})


def test_a_body_at_the_limit_is_taken(client):
    body = '{"prompt": "a", "max_tokens": 1}'.encode("utf-8-sig")
    assert client.raw(body.ljust(MAX_BODY_BYTES))[0] == 200


def test_a_body_that_never_ends_is_given_up(client, monkeypatch):
    monkeypatch.setattr("tercet.host.server.app.MAX_BODY_SECONDS", 0.1)
    assert client.raw(b"{", headers={"Content-Length": "2"})[0] == 408


def test_foreign_hosts_and_origins_are_refused_unless_allowed(client):
    foreign = [{"Host": "board.example:80"}, {"Origin": "https://page.example"}]
    for headers in [*foreign, {"Origin": "null"}, {"Host": "localhost.example"}]:
        assert client.raw({"prompt": "a"}, headers=headers)[0] == 403
    own = {"Host": f"localhost:{client.port}", "Origin": f"http://localhost:{client.port}"}
    assert client.raw(path="/v1/models", headers=own)[0] == 200

    access = Access(hosts=("board.example",), origins=("https://page.example",))
    with serving(Board(), access=access) as allowing:
        response = allowing.send(path="/v1/models", headers=foreign[0] | foreign[1]).getresponse()
        assert response.status == 200
        assert response.headers["Access-Control-Allow-Origin"] == "https://page.example"


def test_the_command_serves_the_demo_model_behind_a_key():
    with serve_command("--api-key", "sesame", "--model-name", "demo") as (_, ready):
        assert (ready["model"], ready["lanes"]) == ("demo", 4)
        with pytest.raises(openai.AuthenticationError):
            Client(ready["port"], "sesam").complete("a")
        assert Client(ready["port"]).raw(path="/v1/models")[0] == 401
        reply = Client(ready["port"], "sesame").chat(MESSAGES[1:], **GREEDY)
    expected = ALONE.generate("USER:\nWho goes\nthere?\n\nASSISTANT:\n", max_new=8, stop="\n\n")
    assert reply.choices[0].message.content == expected.text


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--listen=127.0.0.1:{port}", "Address already in use"),
        ("--listen=localhost", "not an address"),
        ("--listen=:65536", "not an address"),
        ("--api-key=", "key is empty"),
        ("--allow-origin=*", "not a site"),
        ("--allow-host=http://a", "not a name"),
    ],
)
def test_bad_flags_are_refused(tercet, client, flag, message):
    status, result = tercet("serve", "--listen=127.0.0.1:0", flag.format(port=client.port))
    assert status == 2 and message in result["error"]
