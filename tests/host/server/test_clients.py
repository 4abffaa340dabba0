"""No client learns of another's text, or waits for all of another's work."""

import pytest
from host_helpers import PROMPT, golden, image_with, long_prompt
from serving import MODEL, Board, answer_of, serving

from tercet.host import load

SYSTEM = {"role": "system", "content": "Speak as the king would speak."}


def cached(reply):
    return reply.usage.prompt_tokens_details.cached_tokens


def test_a_guess_at_a_prompt_is_confirmed_only_when_it_is_whole():
    secret = long_prompt(12)
    for length, expected in ((3, 0), (11, 0), (12, 12)):
        with serving(Board(tokens=1)) as client:
            client.complete(secret, max_tokens=3)
            assert cached(client.complete([*secret[:length], 0], max_tokens=1)) == expected


def test_whole_messages_are_reused():
    questions = [{"role": "user", "content": f"My lord, {x}"} for x in ("I pray you", "go")]
    with serving(Board(tokens=1)) as client:
        replies = [client.chat([SYSTEM, x], max_tokens=1) for x in questions]
    system = golden().tokenizer.encode("SYSTEM:\n" + SYSTEM["content"], add_special_tokens=False)
    assert [*map(cached, replies)] == [0, len(system)]


@pytest.mark.parametrize("name", ["user", "prompt_cache_key"])
def test_caches_and_drafters_are_separate_for_each_client(name):
    with serving(Board(tokens=4), draft="recycle") as client:

        def ask(who):
            before = client.health()["decoding_passes"]
            reply = client.complete(PROMPT, max_tokens=40, temperature=0, extra_body={name: who})
            return cached(reply), client.health()["decoding_passes"] - before

        first, again, stranger = ask("a"), ask("a"), ask("b")
    assert first == stranger and first[0] == 0
    assert again[0] > 0 and again[1] < first[1]


def test_a_small_request_gets_a_lane_from_a_large_one_whose_text_is_unchanged():
    board, many = Board(), {"prompt": PROMPT, "n": 12, "max_tokens": 30, "seed": 1, "logprobs": 0}
    with serving(board) as client:
        expected = client.raw(many)[1]["choices"]
        whole_run, passes = board.run, []

        def run(request, meanwhile):
            passes.append(request)
            if len(passes) == 25:
                board.running.clear()
            return whole_run(request, meanwhile)

        board.run = run
        large = client.send(many)
        client.wait_for(running=4)
        while board.running.is_set():
            client.health()
        small = client.send({"prompt": [5], "max_tokens": 1, "seed": 77})
        client.wait_for(requests=2)
        client.raw({"prompt": [], "max_tokens": 1})  # refused, but after the other was read
        board.running.set()
        assert answer_of(small)[0] == 200
        assert answer_of(large)[1]["choices"] == expected
    turn = next(n for n, x in enumerate(passes) if any(node.seed == 77 for node in x.nodes))
    assert turn < 35


def test_an_echo_scores_a_stop_id_and_places_special_tokens():
    runner = golden(model=MODEL)
    special = runner.tokenizer.decode(MODEL.text.stop_ids[:1], skip_special_tokens=False)
    prompt = f"KING{special}é\nROMEO:"
    stop = runner.generate(prompt, max_new=1).tokens[0]
    with serving(Board(), image_with(stop_ids=(stop,))) as client:
        reply = client.complete(prompt, max_tokens=1, temperature=0, logprobs=1, echo=True)
    [choice] = reply.choices
    assert (choice.text, choice.finish_reason) == (prompt, "stop")
    assert len(choice.logprobs.token_logprobs) == reply.usage.total_tokens
    places = dict(zip(choice.logprobs.tokens, choice.logprobs.text_offset, strict=True))
    assert places[special] == 4 and places[":"] == len(prompt) - 1


def test_the_bytes_of_a_chats_tokens_make_its_text():
    with serving(Board()) as client:
        question = [{"role": "user", "content": "é"}]
        options = {"max_tokens": 300, "logprobs": True, "temperature": 2, "seed": 0}
        [choice] = client.chat(question, top_logprobs=20, **options).choices
    entries = choice.logprobs.content
    assert (
        b"".join(bytes(x.bytes) for x in entries).decode(errors="replace") == choice.message.content
    )
    tokenizer = load(backend="golden").tokenizer
    assert (
        b"".join(map(tokenizer.bytes_of, tokenizer.encode("🦊", add_special_tokens=False)))
        == "🦊".encode()
    )


def test_the_models_settings_are_the_defaults_but_do_not_change_scores():
    model = image_with(sampling=(("temperature", 0.5), ("top_k", 3), ("repetition_penalty", 1.5)))
    expected = golden().generate(
        PROMPT, max_new=16, temperature=0.5, top_k=3, repetition_penalty=1.5
    )
    scoring = {"max_tokens": 1, "echo": True, "logprobs": 0}
    with serving(Board(), model) as client, serving(Board()) as plain:
        assert client.complete(PROMPT, seed=0).choices[0].text == expected.text
        scores = [x.complete(PROMPT, **scoring).choices[0].logprobs for x in (client, plain)]
    assert scores[0].token_logprobs[:-1] == scores[1].token_logprobs[:-1]
