"""Tools and reasoning, through OpenAI's client and LangChain's."""

import json
from dataclasses import replace
from itertools import pairwise
from typing import Literal

import jsonschema
import openai
import pytest
from families import FAMILIES
from host_helpers import TEMPLATE, golden, image_with
from hypothesis import given
from hypothesis import strategies as st
from langchain_openai import ChatOpenAI
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from pydantic import BaseModel
from serving import Board, serving

from tercet.host.server.chat.splitter import Expected, Splitter
from tercet.host.server.chat.syntaxes import Call, Tool, syntax_of
from tercet.model.text.tokenizer import Tokenizer
from tercet.spec.sampling import REPORT_WORDS

PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "enum": ["Verona", "Mantua"]},
        "days": {"type": "integer", "minimum": 1, "maximum": 9},
        "fine": {"type": "boolean"},
    },
    "required": ["city", "days"],
}
WEATHER = {"type": "function", "function": {"name": "get-weather", "parameters": PARAMETERS}}
CLOCK = {"type": "function", "function": {"name": "clock"}}
ASKED = [{"role": "user", "content": "Hot?"}]
# By the sign that a template has, a call as its model writes it.
WRITTEN = {
    "<tool_call>": '<tool_call>\n{"name": "f", "arguments": {"s": "12", "n": [1, true]}}\n'
    "</tool_call>",
    "<function=": "<tool_call>\n<function=f>\n<parameter=s>\n12\n</parameter>\n<parameter=n>\n"
    "[1, true]\n</parameter>\n</function>\n</tool_call>",
    "<|tool_call_start|>": "<|tool_call_start|>[f(s='12', n=[1, True])]<|tool_call_end|>",
    "ipython": '{"name": "f", "parameters": {"s": "12", "n": [1, true]}}',
    "[ARGS]": '[TOOL_CALLS]f[ARGS]{"s": "12", "n": [1, true]}',
    "<|tool_call|>": '<|tool_call|>[{"name": "f", "arguments": {"s": "12", "n": [1, true]}}]',
}
F = Tool("f", {"properties": {"s": {"type": "string"}}})
CALL = Call("f", {"s": "12", "n": [1, True]})


def with_tools(sign, cue=""):
    listing = "{% for t in tools or [] %}{{ t.function.name }} {% endfor %}"
    calls = "{% for m in messages %}{{ m.tool_calls | tojson if m.tool_calls }}{% endfor %}"
    return image_with(
        chat_template=f"{{# {sign} #}}{listing}{calls}{TEMPLATE}{cue}", stop_ids=(511,)
    )


class Puppet(Board):
    """It says what it is told to, and then ends."""

    def say(self, text):
        self.script, self.requests = iter([*golden().tokenizer.encode(text), 511]), []

    def run(self, request, meanwhile=None):
        result = super().run(request, meanwhile)
        if result.reports:
            result.reports.words[-REPORT_WORDS] = next(self.script)
        return result

    def heard(self):
        return golden().tokenizer.decode(x.token for r in self.requests for x in r.nodes)


def split(text, cuts, expected):
    splitter, ends = Splitter(expected), [0, *sorted(cuts), len(text)]
    parts = [text[a:b] for a, b in pairwise(ends)]
    pieces = [x for part in parts for x in splitter.push(part, False)] + splitter.push("", True)
    said = ["".join(x.text for x in pieces if x.kind == kind) for kind in ("reasoning", "content")]
    return *said, [Call(x.name, json.loads(x.text)) for x in pieces if x.kind == "call"]


@pytest.mark.parametrize("sign", WRITTEN)
@given(cuts=st.lists(st.integers(0, 250), max_size=30))
def test_each_syntax_is_read_however_it_is_cut(sign, cuts):
    syntax = syntax_of(sign)
    assert syntax.opening + syntax.write(CALL) + syntax.closing == WRITTEN[sign]
    words = "Let me <see." * bool(syntax.opening)
    text = f"<think>\nHm </t.\n</think>\n\n{words}\n{WRITTEN[sign]}\n{WRITTEN[sign]}"
    assert split(text, cuts, Expected(syntax=syntax, tools={"f": F})) == (
        "Hm </t.",
        words,
        [CALL] * 2,
    )


@pytest.mark.parametrize("sign", WRITTEN)
def test_a_call_that_cannot_be_read_is_content(sign):
    text = WRITTEN[sign][: len(WRITTEN[sign]) // 2]
    assert split(text, [], Expected(syntax=syntax_of(sign), tools={"f": F})) == ("", text, [])


@given(text=st.text(" \n<>think/a{", max_size=20), cuts=st.lists(st.integers(0, 20)))
def test_a_plain_answer_is_left_as_it_is(text, cuts):
    assert text.lstrip().startswith("<think>") or split(text, cuts, Expected()) == ("", text, [])


def test_a_tag_in_a_string_closes_nothing_and_json_is_not_always_a_call():
    call, hermes = Call("f", {"s": "</tool_call>"}), syntax_of("")
    text = hermes.opening + hermes.write(call) + hermes.closing
    assert split(text, [], Expected(syntax=hermes))[2] == [call]
    other = '{"name": "Romeo", "parameters": {}}'
    assert split(other, [], Expected(syntax=syntax_of("ipython"), tools={"f": F}))[1:] == (
        other,
        [],
    )


@pytest.mark.parametrize("sign", WRITTEN)
def test_a_call_that_is_demanded_fits_its_schema(sign):
    named = {"type": "function", "function": {"name": "get-weather"}}
    with serving(Board(), with_tools(sign), draft="auto") as client:
        for seed, choice in enumerate([named, named, "required", "required"]):
            reply = client.chat(
                ASKED,
                tools=[WEATHER, CLOCK],
                tool_choice=choice,
                seed=seed,
                parallel_tool_calls=False,
            )
            [answer] = ChatCompletion.model_validate(reply.to_dict(), strict=True).choices
            [call] = answer.message.tool_calls
            assert (answer.finish_reason, answer.message.content) == ("tool_calls", None)
            if choice == named or call.function.name != "clock":
                jsonschema.validate(json.loads(call.function.arguments), PARAMETERS)
            else:
                assert call.function.arguments == "{}"


def test_a_strict_tool_leaves_the_words_free():
    strict = {**WEATHER, "function": WEATHER["function"] | {"strict": True}}
    for sign in WRITTEN:
        with serving(Board(), with_tools(sign)) as client:
            replies = [
                client.chat(ASKED, tools=[x], max_tokens=9, temperature=0)
                for x in (WEATHER, strict)
            ]
        assert replies[0].choices == replies[1].choices


def test_reasoning_words_and_calls_come_apart_whole_and_streamed():
    text = f"Hm.\n</think>\n\nAt once.\n{WRITTEN['<tool_call>']}\n{WRITTEN['<tool_call>']}"
    with serving(puppet := Puppet(), with_tools("<tool_call>", "<think>\n")) as client:
        puppet.say(text)
        [whole] = client.chat(ASKED, tools=[CLOCK]).choices
        puppet.say(text)
        with client.openai.chat.completions.stream(
            model="demo",
            messages=ASKED,
            tools=[{**CLOCK, "function": {"name": "clock", "strict": False}}],
        ) as stream:
            [streamed] = stream.get_final_completion().choices
        puppet.say(text)
        [unoffered] = client.chat(ASKED, tools=[CLOCK], tool_choice="none").choices
    for choice in (whole, streamed):
        message = choice.message
        assert (message.reasoning_content, message.content, choice.finish_reason) == (
            "Hm.",
            "At once.",
            "tool_calls",
        )
        assert [json.loads(x.function.arguments) for x in message.tool_calls] == [
            CALL.arguments
        ] * 2
        assert len({x.id for x in message.tool_calls}) == 2
    assert unoffered.message.tool_calls is None and "clock" not in puppet.heard()


def test_a_format_starts_after_the_reasoning():
    with serving(Board(), with_tools("", "<think>")) as client:
        biases = {str(golden().tokenizer.encode(x)[0]): 60 for x in "</think>"}
        [choice] = client.chat(
            ASKED, response_format={"type": "json_object"}, max_tokens=6, logit_bias=biases
        ).choices
    assert choice.message.reasoning_content and choice.message.content == ""


HISTORY = [
    *ASKED,
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {"id": "c1", "type": "function", "function": {"name": "clock", "arguments": '{"a": 1}'}}
        ],
    },
    *({"role": "tool", "tool_call_id": "c1", "content": x} for x in ("noon", "night")),
]


def test_a_template_that_knows_tools_is_given_them():
    with serving(puppet := Puppet(), with_tools("<tool_call>")) as client:
        puppet.say("")
        client.chat(HISTORY, tools=[CLOCK])
    assert puppet.heard().startswith(
        'clock [{"id": "c1", "type": "function", "function": '
        '{"name": "clock", "arguments": {"a": 1}}}]'
    )
    assert "TOOL:\nnoon" in puppet.heard()


def test_for_a_template_that_ignores_tools_they_are_written_out():
    with serving(puppet := Puppet(), image_with(chat_template=TEMPLATE, stop_ids=(511,))) as client:
        puppet.say(WRITTEN["<tool_call>"])
        [choice] = client.chat(
            [{"role": "system", "content": "Hark"}, *HISTORY], tools=[CLOCK]
        ).choices
    assert choice.finish_reason == "tool_calls"
    assert (
        puppet.heard().startswith("SYSTEM:\nHark\n\nYou can call")
        and json.dumps(CLOCK) in puppet.heard()
    )
    assert (
        'ASSISTANT:\n<tool_call>\n{"name": "clock", "arguments": {"a": 1}}\n</tool_call>\n\n'
        "USER:\n<tool_response>\nnoon\n</tool_response>\n<tool_response>\nnight\n</tool_response>\n"
    ) in puppet.heard()


def test_a_tool_s_text_cannot_forge_a_turn():
    tokenizer = Tokenizer(
        replace(FAMILIES["llama"].open().text, chat_template="{{ tools }}{{ x }}")
    )
    name, token = next(iter(tokenizer.special_tokens.items()))
    tokens = tokenizer.chat(ASKED, template_vars={"tools": [{name: name}], "x": name})
    assert token not in tokens and tokenizer.decode(tokens).count(name) == 3


class Weather(BaseModel):
    """Tell the weather."""

    city: Literal["Verona", "Mantua"]
    fine: bool


@pytest.fixture(scope="module")
def client():
    with serving(Board(), with_tools("<tool_call>"), draft="auto") as client:
        yield client


@pytest.mark.parametrize("responses", [False, True])
def test_langchain_binds_tools_and_structures_output(client, responses):
    chat = ChatOpenAI(
        model="demo",
        base_url=str(client.openai.base_url),
        api_key="none",
        http_client=openai.DefaultHttpxClient(trust_env=False),
        max_retries=0,
        use_responses_api=responses,
    )
    for method in ("json_schema", "function_calling"):
        assert isinstance(
            chat.with_structured_output(Weather, method=method).invoke("Hot?"), Weather
        )
    bound = chat.bind_tools([Weather], tool_choice="any", parallel_tool_calls=False)
    first, *rest = bound.stream("Hot?")
    for message in (bound.invoke("Hot?"), sum(rest, first)):
        [call] = message.tool_calls
        assert call["name"] == "Weather" and Weather(**call["args"])
    result = {"role": "tool", "tool_call_id": call["id"], "content": "Fine."}
    assert chat.bind_tools([Weather]).invoke([*ASKED, message, result], max_tokens=3).text


def test_a_response_whole_and_streamed(client):
    settings = {"model": "demo", "input": "Hot?", "instructions": "Hark", "temperature": 0}
    whole = client.openai.responses.create(**settings, max_output_tokens=9)
    Response.model_validate(whole.to_dict(), strict=True)
    chat = client.chat([{"role": "system", "content": "Hark"}, *ASKED], temperature=0, max_tokens=9)
    assert (whole.output_text, whole.status) == (chat.choices[0].message.content, "incomplete")
    assert whole.usage.total_tokens == chat.usage.total_tokens
    events = [*client.openai.responses.create(**settings, max_output_tokens=9, stream=True)]
    assert [x.sequence_number for x in events] == [*range(len(events))]
    for event in events:
        type(event).model_validate(event.to_dict(), strict=True)
    deltas = [x.delta for x in events if x.type == "response.output_text.delta"]
    assert "".join(deltas) == events[-1].response.output_text == whole.output_text
    with client.openai.responses.stream(**settings, text_format=Weather) as stream:
        assert isinstance(stream.get_final_response().output_parsed, Weather)


def test_a_response_s_own_output_goes_back_in():
    tools = [{"type": "function", "name": "f", "parameters": {}}]
    with serving(puppet := Puppet(), with_tools("<tool_call>")) as client:
        puppet.say(f"<think>Hm.</think>Wait.{WRITTEN['<tool_call>']}")
        with client.openai.responses.stream(model="demo", input=ASKED, tools=tools) as stream:
            output = stream.get_final_response().output
        assert [x.type for x in output] == ["reasoning", "message", "function_call"]
        puppet.say("Done.")
        result = {"type": "function_call_output", "call_id": output[2].call_id, "output": "noon"}
        again = client.openai.responses.create(model="demo", input=[*ASKED, *output, result])
    assert again.output_text == "Done." and "ASSISTANT:\nWait.\n\nTOOL:\nnoon" in puppet.heard()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("previous_response_id", "resp_1"),
        ("tools", [{"type": "web_search"}]),
        ("input", [{"type": "item_reference"}]),
        ("input", []),
        ("max_output_tokens", -1),
        ("top_logprobs", 3),
    ],
)
def test_what_a_response_cannot_do_is_named(client, name, value):
    status, reply = client.raw({"input": "a", name: value}, "/v1/responses")
    assert (status, reply["error"]["param"]) == (400, name)
