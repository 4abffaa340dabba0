"""Stop strings, system prompts, the iterator form and wall times."""

from dataclasses import replace

import pytest
from host_helpers import PROMPT, TEMPLATE, Oracle, Spy, golden, image, image_with
from hypothesis import given
from hypothesis import strategies as st

from tercet.host import InputError, TercetError, load
from tercet.host.scheduling.transcript import Transcript
from tercet.support import limits

TOKENIZER = golden().tokenizer


@given(st.text("ab é\n", max_size=30), st.lists(st.text("ab é\n", min_size=1, max_size=4)))
def test_the_text_ends_before_the_first_stop_string_to_be_complete(text, stops):
    transcript, given_out = Transcript(TOKENIZER, [], stops), ""
    for token in TOKENIZER.encode(text):
        if not transcript.stopped:
            transcript.push(token)
            given_out += "".join(transcript.take())
    transcript.finish()
    starts = (text[:end] for end in range(len(text) + 1))
    ended = next((start for start in starts if start.endswith(tuple(stops))), None)
    if ended is not None:
        text = ended.removesuffix(max(filter(ended.endswith, stops), key=len))
    assert given_out + "".join(transcript.take()) == transcript.text == text
    assert transcript.stopped == (ended is not None)


def test_a_special_token_can_be_named_as_a_stop_string():
    transcript = Transcript(TOKENIZER, [], ["<|endoftext|>"])
    for token in TOKENIZER.encode("a <<|endoftext|>"):
        transcript.push(token)
    assert (transcript.text, transcript.stopped) == ("a <", True)


@pytest.mark.parametrize("place", range(2, 11))
def test_a_stop_string_across_two_tokens_at_every_place_of_an_accepted_draft(place):
    plain = golden().generate(PROMPT, max_new=14)
    border = len(TOKENIZER.decode(plain.tokens[:place]))
    stop = plain.text[max(border - 4, 0) : border + 1]
    assert plain.text.index(stop) + len(stop) == border + 1
    runner, pieces = golden(Oracle(plain)), []
    generation = runner.generate(PROMPT, max_new=14, stop=["%", stop], on_text=pieces.append)
    assert (generation.stop, generation.tokens) == ("stop", plain.tokens[: place + 1])
    assert generation.text == "".join(pieces) == plain.text[: plain.text.index(stop)]
    assert generation.passes <= 2
    rest = runner.generate(plain.prompt + generation.tokens, max_new=13 - place)
    assert rest.tokens == plain.tokens[place + 1 :]


def test_the_start_of_a_stop_string_is_given_out_at_the_end():
    plain = golden().generate(PROMPT, max_new=6)
    generation = golden().generate(PROMPT, max_new=6, stop=plain.text[-3:] + "%")
    assert (generation.text, generation.stop) == (plain.text, "length")


def test_a_system_prompt_opens_the_conversation():
    runner = golden(model=image_with(chat_template=TEMPLATE))
    expected = TOKENIZER.encode("SYSTEM:\nBe brief.\n\nUSER:\nHail\n\nKING:")
    for prompt in ("Hail", [{"role": "user", "content": "Hail"}]):
        assert runner.generate(prompt, system="Be brief.", max_new=0).prompt == expected


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("a", {"stop": ""}, "is empty"),
        ("a", {"stop": [5]}, "as stop_ids"),
        ("a", {"stop": ["a"] * (limits.MAX_STOP_STRINGS + 1)}, "past the limit of 64"),
        ("a", {"stop": "a" * (limits.MAX_STOP_LENGTH + 1)}, "past the limit of 1,000"),
        ([1], {"system": "a"}, "used as given"),
        ([{"role": "system", "content": "a"}], {"system": "b"}, "already"),
    ],
)
def test_bad_options_are_refused_before_any_text_is_asked_for(prompt, options, message):
    with pytest.raises(InputError, match=message):
        golden().stream(prompt, **options)


def test_stop_strings_need_a_tokenizer():
    with pytest.raises(InputError, match="no tokenizer"):
        golden(model=image_with(tokenizer_json=None)).generate([1], stop="a")


def test_a_stream_runs_only_as_far_as_it_is_read():
    device, plain = Spy(), golden().generate("KING", max_new=8)
    stream = load(image(), backend=device, draft=None).stream("KING", max_new=8)
    first = next(stream)
    assert (len(device.requests), stream.generation) == (1, None)
    assert first + "".join(stream) == plain.text
    assert stream.generation.tokens == plain.tokens


def test_a_later_call_ends_a_stream():
    runner = golden()
    stream = runner.stream(PROMPT)
    next(stream)
    assert runner.generate("KING", max_new=4).tokens == golden().generate("KING", max_new=4).tokens
    with pytest.raises(TercetError, match="later call"):
        next(stream)


@pytest.mark.parametrize(("waited", "host_seconds"), [(10, 3 * 2), (7, 3 * (2 + 3))])
def test_the_hosts_time_is_what_the_passes_leave(monkeypatch, waited, host_seconds):
    clock = [1.0]
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])

    class Timed(Spy):
        def run(self, request, meanwhile=None):
            clock[0] += 10
            return replace(super().run(request, meanwhile), seconds=waited)

    class Slow:
        def propose(self, tokens, limit):
            return []

        def observe(self, verdict):
            clock[0] += 2

    generation = load(image(), backend=Timed(), draft=Slow()).generate(PROMPT, max_new=4)
    assert (generation.seconds, generation.host_seconds) == (3 * 12, host_seconds)
