"""What the clients of other servers send, and what the server tells its operator."""

import re

import pytest
from host_helpers import PROMPT, TEMPLATE, golden, image_with
from prometheus_client.parser import text_string_to_metric_families
from serving import Board, serving

MODEL = image_with(chat_template="{{ enable_thinking }} {{ reasoning_effort }}\n" + TEMPLATE)
ALONE = golden(model=MODEL)
ASKED = [{"role": "user", "content": "Who goes there?"}]
PLAIN = ALONE.generate(PROMPT, max_new=12)
SCHEMA = {"type": "array", "items": {"type": "boolean"}, "minItems": 1, "maxItems": 2}


@pytest.fixture(scope="module")
def client():
    with serving(Board(), MODEL) as client:
        yield client


def answer(client, **body):
    status, reply = client.raw({"temperature": 0} | body, "/v1/chat/completions")
    assert status == 200, reply
    return reply["choices"][0]["message"]["content"]


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"temperature": 1e-8}, {}),
        ({"temperature": 1, "seed": 2, "top_k": -1}, {"temperature": 1, "seed": 2}),
        ({"temperature": 1, "seed": 2, "top_k": 9999}, {"temperature": 1, "seed": 2}),
        ({"repeat_penalty": 3, "repeat_last_n": -1}, {"repetition_penalty": 3}),
        ({"repeat_penalty": 3, "repeat_last_n": 0}, {}),
        (
            {"options": {"repeat_penalty": 3, "num_ctx": 9}, "keep_alive": "5m"},
            {"repetition_penalty": 3},
        ),
        (
            {
                "mirostat": 0,
                "mirostat_tau": 5,
                "typical_p": 1.0,
                "repeat_last_n": 64,
                "cache_prompt": True,
            },
            {},
        ),
        (
            {"presence_penalty": 2, "frequency_penalty": 1},
            {"presence_penalty": 2, "frequency_penalty": 1},
        ),
        ({"logit_bias": {"7": 100}}, {"logit_bias": {7: 100}}),
        ({"logit_bias": [[PLAIN.tokens[0], False]]}, {"logit_bias": {PLAIN.tokens[0]: -100}}),
        ({"stop_token_ids": PLAIN.tokens[3:4]}, {"stop_ids": PLAIN.tokens[3:4]}),
        ({"guided_regex": r"\d+"}, {"regex": r"\d+"}),
        ({"structured_outputs": {"choice": ["a.", "b."]}}, {"regex": r"[ab]\."}),
        ({"grammar": 'root ::= "x" [0-9]+'}, {"regex": r"x\d+"}),
        *(
            ({name: SCHEMA}, {"json_schema": SCHEMA})
            for name in ("guided_json", "json_schema", "format")
        ),
        ({"response_format": {"type": "json_object", "schema": SCHEMA}}, {"json_schema": SCHEMA}),
        ({"format": "json"}, {"json_schema": {"type": "object"}}),
    ],
    ids=lambda x: " ".join(x),
)
def test_it_means_here_what_it_does_there(client, sent, meant):
    status, reply = client.raw({"prompt": PROMPT, "temperature": 0, "n_predict": 12} | sent)
    assert status == 200, reply
    assert reply["choices"][0]["text"] == ALONE.generate(PROMPT, max_new=12, **meant).text


def test_vllm_s_cuts(client):
    def text(**body):
        return client.raw({"prompt": PROMPT, "temperature": 0, "max_tokens": 12} | body)[1][
            "choices"
        ][0]["text"]

    stop = PLAIN.text[8:11]
    assert text(stop=stop, include_stop_str_in_output=True) == text(stop=stop) + stop
    assert text(truncate_prompt_tokens=3) == ALONE.generate(PLAIN.prompt[-3:], max_new=12).text
    with serving(Board(max_context=40), image_with(stop_ids=(PLAIN.tokens[1],))) as short:
        body = {"prompt": PROMPT, "temperature": 0, "max_tokens": -1, "ignore_eos": True}
        assert short.raw(body)[1]["usage"]["total_tokens"] == 40


@pytest.mark.parametrize(
    "body", [{"repeat_penalty": 2, "repeat_last_n": 64}, {"max_tokens": 1, "n_predict": 2}]
)
def test_what_would_mean_something_else_is_refused(client, body):
    assert client.raw({"prompt": "a"} | body)[0] == 400


@pytest.mark.parametrize(
    ("sent", "variables"),
    [
        ({"chat_template_kwargs": {"enable_thinking": False}}, {"enable_thinking": False}),
        ({"think": True}, {"enable_thinking": True}),
        ({"reasoning_effort": "none"}, {"enable_thinking": False, "reasoning_effort": "none"}),
        ({"reasoning": {"effort": "low"}}, {"enable_thinking": True, "reasoning_effort": "low"}),
    ],
)
def test_the_template_sees_the_thinking_switch(client, sent, variables):
    reply = client.chat(ASKED, max_tokens=9, temperature=0, logprobs=True, extra_body=sent)
    expected = ALONE.generate(ASKED, max_new=9, template_vars=variables)
    assert (reply.choices[0].message.content, reply.usage.prompt_tokens) == (
        expected.text,
        len(expected.prompt),
    )
    assert ALONE.tokenizer.decode(expected.prompt).split()[0] == str(variables["enable_thinking"])


def test_an_answer_that_is_begun_goes_on(client):
    messages = [*ASKED, {"role": "assistant", "content": "It is "}]
    expected = ALONE.generate(" \nUSER:\nWho goes there?\n\nASSISTANT:\nIt is ", max_new=9).text
    flags = {"continue_final_message": True, "add_generation_prompt": False}
    assert answer(client, messages=messages, max_tokens=9, **flags) == expected
    assert answer(client, messages=messages, max_tokens=9) == expected
    fresh = answer(client, messages=messages, max_tokens=9, add_generation_prompt=True)
    assert fresh == ALONE.generate(messages, max_new=9).text != expected


def test_an_assistant_s_null_is_an_empty_text(client):
    turns = ([*ASKED, {"role": "assistant", "content": x}, *ASKED] for x in (None, ""))
    assert len({answer(client, messages=x, max_tokens=5) for x in turns}) == 1


def test_a_forbidden_token_is_no_alternative(client):
    reply = client.chat(ASKED, logprobs=True, top_logprobs=5, extra_body={"regex": "[01]"})
    assert {x.token for x in reply.choices[0].logprobs.content[0].top_logprobs} == {"0", "1"}


def test_each_request_is_logged_and_counted_without_its_text(capsys):
    with serving(Board()) as client:
        usage = client.complete("secret", max_tokens=3).usage
        client.raw(path="/%1B%0Aforged")
        client.wait_for(requests=0)
        page = client.send(path="/metrics").getresponse().read().decode()
    samples = (x for family in text_string_to_metric_families(page) for x in family.samples)
    found = {(x.name.removeprefix("tercet_"), *x.labels.values()): x.value for x in samples}
    assert (
        found["requests_total", "/v1/completions", "200"]
        == found["requests_total", "other", "404"]
        == 1
    )
    assert found["generated_tokens_total",] == found["decoding_passes_total",] == 3
    assert (found["prompt_tokens_total",], found["first_token_seconds_count",]) == (
        usage.prompt_tokens,
        1,
    )
    log = capsys.readouterr().err
    assert re.search(
        r" POST /v1/completions 200 [\d.]+ s, tokens: \d+ prompt, 0 cached, 3 generated\n", log
    )
    assert " GET /%1B%0Aforged 404 " in log and "secret" not in log + page
