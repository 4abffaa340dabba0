"""From a request to its jobs. Each setting is tried alone, so that a refusal can name it."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from llguidance import grammar_from

from ...model.text.tokenizer import ChatTokens, Tokenizer
from ...support.errors import InputError
from ..options import SEEDS, JobMaker, Options, stop_strings
from ..scheduling.job import Job
from ..structured.grammars import ANY_OBJECT, json_rule, regex_rule, text_rule
from .chat.answer_grammar import answer_grammar
from .chat.framing import manner_of
from .chat.splitter import THOUGHTS, Expected
from .chat.syntaxes import Tool
from .errors import ApiError, blaming
from .messages import ToolChoice
from .requests import ChatRequest, Completion, TextRequest

# A prompt's last few tokens show whether it has opened the model's reasoning, or closed it.
_CUE_TOKENS = 12


class Work(NamedTuple):
    jobs: list[Job]  # `n` for each prompt. Choice i is sampled with `seed + i`
    expected: Expected


class _Format(NamedTuple):
    param: str
    rule: str | None = None
    grammar: str | None = None  # a whole one, in place of a rule


def work_for(
    request: TextRequest | ChatRequest, maker: JobMaker, chat_stops: Sequence[str]
) -> Work:
    tokenizer, wanted, expected = maker.reader.tokenizer, _format(request), Expected()
    field = "messages" if isinstance(request, ChatRequest) else "prompt"
    with blaming(field):
        if isinstance(request, ChatRequest):
            prompt, expected = _conversation(request, tokenizer)
            prompts = [maker.reader.tokens_of(prompt)]
            wanted, expected = _answer_format(request, prompt, expected, wanted, tokenizer)
        else:
            prompts = [
                maker.reader.tokens_of(_text(x, request, tokenizer)) for x in request.prompts
            ]
    if kept := request.truncate_prompt_tokens:
        prompts = [x if len(x) <= kept else x[-kept:] for x in prompts]
    grammar = wanted and (wanted.grammar or f"start: {wanted.rule}")
    options = _options(request, maker, chat_stops if field == "messages" and not grammar else ())
    if (longest := max(map(len, prompts))) + min(options.get("max_new", 1), 1) > maker.context:
        message = (
            f"The prompt has {longest:,} tokens, which leaves no room in the context of "
            f"{maker.context:,}. Shorten it."
        )
        raise ApiError(400, message, field, "context_length_exceeded")
    with blaming(wanted.param if wanted else field):
        every = [prompt for prompt in prompts for _ in range(request.n)]
        jobs = maker.make(every, {**options, "grammar": grammar})
    if maker.by_blocks and request.alternatives is not None:
        raise ApiError(
            400, "A model that decodes by block diffusion gives no logprobs.", "logprobs"
        )
    _adjust(jobs, request, tokenizer, expected)
    return Work(jobs, expected)


def _text(prompt: str | list[int], request: TextRequest, tokenizer: Tokenizer) -> str | list[int]:
    as_it_is = isinstance(prompt, str) and not request.add_special_tokens
    return tokenizer.encode(str(prompt), add_special_tokens=False) if as_it_is else prompt


def _conversation(request: ChatRequest, tokenizer: Tokenizer) -> tuple[ChatTokens, Expected]:
    messages, variables = [x.for_template() for x in request.messages], request.template_vars
    offered, syntax = [] if request.tool_choice == "none" else request.tools, None
    if offered or any("tool_calls" in x or x["role"] == "tool" for x in messages):
        manner = manner_of(tokenizer)
        messages, listed = manner.frame(messages, msgspec.to_builtins(offered))
        syntax, variables = manner.syntax if offered else None, variables | listed
    prompt = tokenizer.chat(
        messages,
        add_generation_prompt=request.add_generation_prompt is not False,
        continue_final_message=request.continues,
        template_vars=variables,
    )
    cue, begun = _cue(prompt, tokenizer), messages[-1]["content"] * prompt.is_open
    opened = (
        x for x, end in THOUGHTS.items() if cue.endswith(x) or begun.rfind(x) > begun.rfind(end)
    )
    tools = {x.function.name: Tool(x.function.name, x.function.parameters or {}) for x in offered}
    one_call = not request.parallel_tool_calls or isinstance(request.tool_choice, ToolChoice)
    return prompt, Expected(next(opened, None), not prompt.is_open, syntax, tools, one_call)


def _cue(prompt: Sequence[int], tokenizer: Tokenizer) -> str:
    return tokenizer.decode(prompt[-_CUE_TOKENS:], skip_special_tokens=False).rstrip()


def _answer_format(
    request: ChatRequest,
    prompt: ChatTokens,
    expected: Expected,
    wanted: _Format | None,
    tokenizer: Tokenizer,
) -> tuple[_Format | None, Expected]:
    """Calls are held to their schemas if one is demanded, or a tool is strict."""
    choice, tools = request.tool_choice, [*expected.tools.values()]
    if isinstance(choice, ToolChoice):
        tools = [x for x in tools if x.name == choice.function.name]
    if (must_call := choice not in ("none", "auto")) and not tools:
        raise ApiError(400, "tool_choice asks for a tool that is not among tools.", "tool_choice")
    if wanted and wanted.grammar:
        if tools:
            raise ApiError(400, "A grammar cannot go with tools. Leave one out.", wanted.param)
        return wanted, expected._replace(thinking=None, may_think=False)
    if not (wanted or must_call or (tools and any(x.function.strict for x in request.tools))):
        return None, expected
    cue, template = _cue(prompt, tokenizer), tokenizer.chat_template
    tags = (x for x, end in THOUGHTS.items() if x in template and not cue.endswith(end))
    tag = next(tags, None) if expected.may_think else None
    with blaming("tools"):
        rule = wanted and wanted.rule
        grammar = answer_grammar(expected, tokenizer.special_tokens, rule, tools, must_call, tag)
    free = not wanted and not must_call
    expected = expected._replace(may_think=bool(tag) or free, call_or_content=bool(wanted))
    return _Format(wanted.param if wanted else "tools", grammar=grammar), expected


def _format(request: Completion) -> _Format | None:
    given, found = request.response_format, []
    schemas = {
        "json_schema": request.json_schema,
        "json_object": ANY_OBJECT if request.json_object else None,
    }
    if given and given.type != "text":
        schema = given.json_schema.schema if given.json_schema else given.schema
        if schema is None and given.type == "json_schema":
            raise ApiError(400, "response_format needs json_schema.schema.", "response_format")
        schemas["response_format"] = ANY_OBJECT if schema is None else schema
    for param, schema in schemas.items():
        with blaming(param):
            found += [] if schema is None else [_Format(param, json_rule(schema))]
    if request.regex is not None:
        found.append(_Format("regex", regex_rule(request.regex)))
    if request.choice:
        found.append(_Format("choice", f"({' | '.join(map(text_rule, request.choice))})"))
    if request.grammar:
        with blaming("grammar"):
            found.append(_Format("grammar", grammar=_from_gbnf(request.grammar)))
    if len(found) > 1:
        message = f"An answer has one format. Give {found[0].param} or {found[1].param}, not both."
        raise ApiError(400, message, found[1].param)
    return found[0] if found else None


def _from_gbnf(grammar: str) -> str:
    """Lark passes unchanged."""
    try:
        return grammar_from("gbnf", grammar)
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"It is neither GBNF nor Lark ({error!s:.200}).") from None


def _options(request: TextRequest | ChatRequest, maker: JobMaker, stops: Sequence[str]) -> Options:
    with blaming("stop"):
        stops = stop_strings([*stop_strings(request.stop), *stops])
    with blaming("stop_token_ids"):
        stop_ids = maker.reader.checked_ids(request.stop_token_ids)
    options: Options = {
        "max_new": maker.context if request.max_new is None else request.max_new,
        "seed": secrets.randbelow(SEEDS) if request.seed is None else request.seed % SEEDS,
        "stop": stops,
        "stop_ids": stop_ids + ([] if request.ignore_eos else maker.stop_ids),
    }
    for setting in _sampling(request, maker):
        with blaming(*setting):
            maker.sampler({"max_new": 0, **setting})  # without the model's own settings
            maker.terms(setting)
        options.update(setting)
    return options


def _sampling(request: TextRequest | ChatRequest, maker: JobMaker) -> list[Options]:
    temperature, penalty, own = request.temperature, request.repetition_penalty, maker.recommended
    if temperature is None and "temperature" not in own:
        temperature = float(own.get("do_sample", True))
    elif temperature is None and own.get("do_sample", True):
        temperature = own["temperature"]
    scoring = isinstance(request, TextRequest) and request.echo and request.max_new in (0, 1)
    return [
        {"temperature": temperature},
        {"top_k": 0 if (request.top_k or 0) >= maker.vocab else request.top_k},
        {"top_p": 1e-9 if request.top_p == 0 else request.top_p},  # it keeps the best token
        {"min_p": request.min_p},
        {"repetition_penalty": 1 if penalty is None and scoring else penalty},
        {"presence_penalty": request.presence_penalty},
        {"frequency_penalty": request.frequency_penalty},
        {"logit_bias": _biases(request, maker.reader.tokenizer)},
    ]


def _biases(request: Completion, tokenizer: Tokenizer) -> dict[int, float]:
    """As in llama.cpp, a text stands for each of its tokens, and false forbids them."""
    biases = {}
    for key, bias in request.logit_bias.items():
        with blaming("logit_bias"):
            is_id = key.removeprefix("-").isdecimal() and len(key) < 20
            tokens = [int(key)] if is_id else tokenizer.encode(key, add_special_tokens=False)
        biases |= dict.fromkeys(tokens, float("-inf") if bias is False else float(bias))
    return biases


def _adjust(
    jobs: Sequence[Job],
    request: TextRequest | ChatRequest,
    tokenizer: Tokenizer,
    expected: Expected,
) -> None:
    client, together = request.client, object()
    skipping = request.skip_special_tokens and not expected.syntax
    tags = {*THOUGHTS, *THOUGHTS.values()} if isinstance(request, ChatRequest) else ()
    hidden = {x for name, x in tokenizer.special_tokens.items() if skipping and name not in tags}
    for job in jobs:
        job.client, job.request = client, together
        job.transcript.keeps_stop = request.include_stop_str_in_output
        job.transcript.hidden = hidden
    for job in jobs if request.alternatives is not None else ():
        if isinstance(request, TextRequest) and request.echo:
            job.logits_from = 0
        elif request.max_new != 0:
            job.logits_from = len(job.prompt) - 1
