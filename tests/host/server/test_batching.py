"""Many clients on one device."""

import gc
import json
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import openai
import psutil
import pytest
from compiled import lowered
from host_helpers import PROMPT, golden, long_prompt
from serving import MODEL, Board, Client, answer_of, serve_command, serving

from tercet.host.scheduling.job import Job

ALONE = golden(model=MODEL)
ENDLESS = {"prompt": "KING", "temperature": 0, "max_tokens": 500}


def text_of(connection):
    status, reply = answer_of(connection)
    assert status == 200, reply
    return reply["choices"][0]["text"]


def send_together(client, board, bodies):
    """The device is held until the server has them all."""
    board.running.clear()
    connections = [client.send(body) for body in bodies]
    client.wait_for(requests=len(bodies))
    board.running.set()
    return connections


def live_jobs():
    gc.collect()
    return sum(type(x) is Job for x in gc.get_objects())


def visit(client, n):
    """Some clients first leave early, or send a bad request."""
    prompt, temperature = f"{n}. {PROMPT}"[: 4 + n % 32], (0, 0.7, 1)[n % 3]
    settings = {"max_tokens": 4 + n % 5, "seed": n, "temperature": temperature}
    if n % 8 == 0:
        client.send(ENDLESS).close()
    elif n % 8 == 1:
        with client.complete(stream=True, **ENDLESS) as stream:
            next(stream)
    elif n % 8 == 2:
        with pytest.raises(openai.BadRequestError, match=f"{512 + n} is out of range"):
            client.complete([512 + n])
    if n % 2:
        chunks = client.complete(prompt, stream=True, logprobs=n % 4, **settings)
        return prompt, settings, "".join(chunk.choices[0].text for chunk in chunks)
    return prompt, settings, client.complete(prompt, **settings).choices[0].text


def test_32_clients_get_their_own_tokens_or_their_own_errors():
    board, before = Board(), live_jobs()
    with serving(board, draft="auto") as client, ThreadPoolExecutor(32) as pool:
        visits = list(pool.map(visit, [client] * 32, range(32)))
        client.wait_for(requests=0, running=0, waiting=0)
        assert live_jobs() <= before + board.config.tokens
    for prompt, settings, text in visits:
        assert text == ALONE.generate(prompt, max_new=settings.pop("max_tokens"), **settings).text
    assert max(sum(node.root for node in x.nodes) for x in board.requests) > 1


@pytest.mark.long
def test_memory_does_not_grow_over_1000_requests():
    with serve_command("--model-name", "demo") as (server, ready), ThreadPoolExecutor(32) as pool:
        client, sizes = Client(ready["port"]), []
        for numbers in (range(200), range(200, 1200)):
            list(pool.map(visit, [client] * len(numbers), numbers))
            client.wait_for(requests=0, running=0, waiting=0)
            sizes.append(psutil.Process(server.pid).memory_info().rss)
    print(sizes)
    assert sizes[1] - sizes[0] < 4 << 20


def test_four_clients_take_hardly_more_decoding_passes_than_one():
    bodies = [{"prompt": long_prompt(9 + n), "max_tokens": 20, "seed": n} for n in range(4)]
    board = Board()
    with serving(board) as client:
        text_of(client.send(bodies[0] | {"prompt": "KING"}))
        one = client.health()["decoding_passes"]
        texts = list(map(text_of, send_together(client, board, bodies)))
        four = client.health()["decoding_passes"] - one
    assert one == 20 and four <= 1.3 * one
    assert one + four == sum(x.instructions == lowered(MODEL).length() for x in board.requests)
    expected = ALONE.generate_batch([x["prompt"] for x in bodies], max_new=20, temperature=1)
    assert texts == [generation.text for generation in expected]


def test_clients_with_different_samplers_share_every_pass():
    settings = [
        {"temperature": 0, "repetition_penalty": 1.4, "logit_bias": {"9": 4}},
        {"temperature": 0.7, "top_k": 20, "presence_penalty": 1.5},
        {"temperature": 1.3, "top_p": 0.8, "frequency_penalty": 0.4},
        {"temperature": 1, "min_p": 0.1, "regex": "[a-z ]{200}"},
    ]
    board, bodies = Board(), [{"prompt": [5], "max_tokens": 20, "seed": 3} | x for x in settings]
    with serving(board) as client:
        alone = [text_of(client.send(body)) for body in bodies]
        one = client.health()["decoding_passes"] // len(bodies)
        assert list(map(text_of, send_together(client, board, bodies))) == alone
        four = client.health()["decoding_passes"] - one * len(bodies)
    assert one == 20 and four <= 1.3 * one and len(set(alone)) == 4


def test_an_answer_goes_on_while_a_long_prompt_is_read():
    board = Board()
    with serving(board) as client, client.complete(stream=True, **ENDLESS) as stream:
        next(stream)
        client.complete([5] * 121, max_tokens=1)
    heads = [request.instructions == lowered(MODEL).length() for request in board.requests]
    assert [len([*run]) for head, run in groupby(heads) if not head] == [8, 8, 8, 6]


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_lane_or_its_place(stream):
    board = Board(tokens=1)
    with serving(board) as client:
        running = client.send(ENDLESS | {"stream": stream})
        client.wait_for(running=1)
        waiting = client.send(ENDLESS | {"stream": stream, "prompt": [7]})
        client.wait_for(waiting=1)
        board.running.clear()
        passes = len(board.requests)
        waiting.close()
        running.close()
        client.wait_for(requests=0)
        board.running.set()
        assert client.complete([5], max_tokens=2, seed=0).usage.completion_tokens == 2
    assert len(board.requests) <= passes + 3


def test_conversations_keep_their_own_caches():
    system = long_prompt(6)
    first, second = [*system, *[5] * 30], [*system, *[6] * 30]
    with serving(Board()) as client:
        prompts = [first, second, [*first, 7], [*second, 7]]
        usages = [client.complete(prompt, max_tokens=1).usage for prompt in prompts]
    assert [x.prompt_tokens_details.cached_tokens for x in usages] == [0, 0, 36, 36]


def test_a_full_queue_refuses_more():
    board = Board(tokens=1)
    with serving(board, max_requests=2) as client:
        board.running.clear()
        connections = [client.send({"prompt": [5], "max_tokens": 1}) for _ in range(2)]
        client.wait_for(requests=2)
        with pytest.raises(openai.RateLimitError, match="limit of 2 requests"):
            client.complete("a")
        board.running.set()
        assert [answer_of(connection)[0] for connection in connections] == [200, 200]
        client.wait_for(requests=0)
        assert client.complete("a", max_tokens=1).usage.completion_tokens == 1


def test_a_lost_board_gives_503_until_it_is_back():
    board = Board()
    with serving(board) as client:
        whole, streamed = client.send(ENDLESS), client.send(ENDLESS | {"stream": True})
        response = streamed.getresponse()
        client.wait_for(running=2)
        board.plugged_in = False
        status, reply = answer_of(whole)
        assert status == 503 and "stopped answering" in reply["error"]["message"]
        assert json.loads(response.read().split(b"data: ")[-1]) == reply
        for stream in (False, True):
            with pytest.raises(openai.InternalServerError, match="503"):
                client.complete("a", stream=stream)

        board.plugged_in = True
        while client.raw(path="/health")[0] == 503:
            time.sleep(0.05)
        text = text_of(client.send(ENDLESS | {"max_tokens": 6}))
    assert text == ALONE.generate("KING", max_new=6).text
