"""The options of `generate`: checking them, and making jobs of them."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any, TypedDict

from ..compiler.image import Image
from ..compiler.lowering.memory_plan import MemoryPlan
from ..model.text.tokenizer import ChatTokens
from ..spec.config import Config
from ..spec.numbers import FLOAT_MAX, float_bits
from ..spec.sampling import MAX_ADDED_PENALTY, MAX_BIAS, Sampler, make_sampler
from ..spec.settings import suggestion
from ..support.errors import InputError
from ..support.limits import MAX_BIASES, MAX_STOP_LENGTH, MAX_STOP_STRINGS
from ..support.quantities import in_range
from .prompts import Prompt, PromptReader
from .scheduling.job import Job, Reveal
from .scheduling.offsets import Terms
from .scheduling.transcript import Transcript
from .structured.constraint import Constraint
from .structured.grammars import Schema, checked_text, json_rule, regex_rule
from .structured.vocabulary import Vocabulary

DEFAULT_MAX_NEW = 64
DEFAULT_REVEAL = 0.85  # SDAR's own
SEEDS = 1 << 32
_SAMPLING = {"temperature", "top_k", "top_p", "min_p"}
# What other libraries call an option.
_OTHER_NAMES = {
    **dict.fromkeys(("stops", "stop_sequences", "stop_strings"), "stop"),
    **dict.fromkeys(("stop_token_ids", "eos_token_id", "eos"), "stop_ids"),
    **dict.fromkeys(("max_tokens", "max_new_tokens", "max_length", "n_predict"), "max_new"),
    **dict.fromkeys(("logits", "output_logits", "logprobs", "top_logprobs"), "keep_logits"),
    **dict.fromkeys(("temp", "do_sample"), "temperature"),
    **dict.fromkeys(("system_prompt", "instructions"), "system"),
    **dict.fromkeys(("repeat_penalty", "penalty"), "repetition_penalty"),
    **dict.fromkeys(("schema", "json", "guided_json", "response_format"), "json_schema"),
    **dict.fromkeys(("pattern", "guided_regex"), "regex"),
    **dict.fromkeys(("chat_template_kwargs", "enable_thinking"), "template_vars"),
}
_IN_ORDER = (
    *("presence_penalty", "frequency_penalty", "logit_bias", "accept_within", "keep_logits"),
    *("json_schema", "regex", "grammar"),
)
_NO_ROOM = "The model and its KV cache leave no memory for {}, or lower max_context or --planes."


class Options(TypedDict, total=False):
    """The keyword arguments of `generate` and its kin. docs/python.md describes them."""

    max_new: int
    chat: bool
    system: str | None
    template_vars: Mapping[str, Any] | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    json_schema: Schema | None
    regex: str | None
    grammar: str | None
    accept_within: float
    reveal: Reveal | None
    seed: int
    stop: str | Sequence[str] | None
    stop_ids: Sequence[int] | None
    keep_logits: bool


class JobMaker:
    """It needs no device, so any thread may use it."""

    def __init__(self, image: Image, config: Config, plan: MemoryPlan) -> None:
        self._plan, self.recommended = plan, dict(image.text.sampling)
        self.vocab, self.by_blocks = image.architecture.vocab, image.architecture.block_size > 0
        self.reader = PromptReader(image, plan.context)
        self.config, self.context = config, plan.context
        self.stop_ids = [x for x in image.text.stop_ids if 0 <= x < image.architecture.vocab]

    def make(self, prompts: Sequence[Prompt], options: Options) -> list[Job]:
        """Prompt i is sampled with `seed + i`."""
        _check_names(options)
        max_new = in_range("max_new", options.get("max_new", DEFAULT_MAX_NEW), 0)
        seed = in_range("seed", options.get("seed", 0), 0, SEEDS - 1)
        sampler, stops = self.sampler(options), stop_strings(options.get("stop"))
        given = options.get("stop_ids")
        stop_ids = tuple(self.stop_ids if given is None else self.reader.checked_ids(given))
        tokenizer = self.reader.tokenizer if stops or self.reader.has_tokenizer else None
        framing = options.get("chat", False), options.get("system"), options.get("template_vars")
        jobs, reveal = [], self._reveal(options, sampler)
        for index, prompt in enumerate(self.reader.read(x, *framing) for x in prompts):
            constraint = self.constraint(options, stop_ids)
            before = () if isinstance(prompt, ChatTokens) and not prompt.is_open else prompt
            job = Job(
                prompt=prompt,
                max_length=len(prompt) + max_new,
                seed=(seed + index) % SEEDS,
                sampler=sampler,
                stop_ids=stop_ids,
                transcript=Transcript(tokenizer, None if constraint else before, stops),
                terms=self.terms(options),
                constraint=constraint if max_new else None,
                reveal=reveal,
                logits_from=0 if options.get("keep_logits") else None,
            )
            jobs.append(job)
        return jobs

    def sampler(self, options: Options) -> Sampler:
        own, options = self.recommended.get("repetition_penalty"), self._with_recommended(options)
        scoring = options.get("max_new") == 0
        if own is not None and options.get("repetition_penalty") is None and not scoring:
            with _recommending("repetition_penalty", self.recommended):
                make_sampler(self.config, repetition_penalty=own)
            options = {**options, "repetition_penalty": own}
        sampler = sampler_for(self.config, options)
        if sampler.penalises and self._plan.histories is None:
            raise InputError(
                _NO_ROOM.format("the repetition penalty's table. Set the penalty to 1")
            )
        if self.by_blocks and not sampler.is_warm:  # only a warm node reports its confidence
            return replace(sampler, inverse_temperature=float_bits(math.log2(math.e)), top_k=1)
        return sampler

    def _reveal(self, options: Options, sampler: Sampler) -> Reveal | None:
        reveal = options.get("reveal")
        if not self.by_blocks:
            if reveal is not None:
                raise InputError("The model does not decode by block diffusion. Leave out reveal.")
            return None
        unfit = [
            name
            for name in _IN_ORDER
            if options.get(name) or (options.get(name) == {} and name == "json_schema")
        ]
        if unfit := unfit + ["repetition_penalty"] * sampler.penalises:
            raise InputError(
                f"The model decodes by block diffusion, and {unfit[0]} needs tokens that come in "
                "order. Turn it off."
            )
        if reveal == "causal" and sampler.cuts_vocabulary:  # only an accepted node draws from that
            raise InputError("With a causal check, top-p and min-p need a top-k too. Give one.")
        if reveal == "causal":
            return reveal
        return float(
            in_range("reveal", DEFAULT_REVEAL if reveal is None else reveal, 0, 1, whole=False)
        )

    def terms(self, options: Options) -> Terms | None:
        presence, frequency = (
            _within(name, options.get(name) or 0, MAX_ADDED_PENALTY)
            for name in ("presence_penalty", "frequency_penalty")
        )
        given = options.get("logit_bias") or {}
        if not isinstance(given, Mapping) or len(given) > MAX_BIASES:
            raise InputError(f"logit_bias must map at most {MAX_BIASES:,} token ids to numbers.")
        biases = {
            token: -FLOAT_MAX if x == float("-inf") else _within("A logit bias", x, MAX_BIAS)
            for token, x in zip(self.reader.checked_ids(given), given.values(), strict=True)
        }
        if not (presence or frequency or biases):
            return None
        self._need_processing("biases, and presence and frequency penalties")
        return Terms(biases, presence, frequency)

    def constraint(self, options: Options, stop_ids: Sequence[int] = ()) -> Constraint | None:
        if (grammar := grammar_for(options)) is None:
            return None
        self._need_processing("the masks of structured output")
        return Constraint(self._vocabulary, grammar, stop_ids)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.reader.tokenizer, self.vocab)

    def _need_processing(self, what: str) -> None:
        if not self.config.logit_processing:
            raise InputError(f"This core leaves out {what}. Use one with logit_processing = true.")
        if not self._plan.masks:
            raise InputError(_NO_ROOM.format(f"{what}. Do without them"))

    def _with_recommended(self, options: Options) -> Options:
        """As in transformers, the model's temperature and filters count only when sampling."""
        given: Any = {name: x for name, x in options.items() if x is not None}
        wanted = self.recommended.get("do_sample") or given.keys() & _SAMPLING
        if not wanted or given.get("temperature") == 0 or options.get("max_new") == 0:
            return options
        for name in self.recommended.keys() & _SAMPLING - given.keys():
            value = self.recommended[name]
            given[name] = 0 if name == "top_k" and value >= self.vocab else value
            with _recommending(name, self.recommended):
                make_sampler(self.config, **{name: given[name]})
        given.setdefault("temperature", 1.0)
        return given


def sampler_for(config: Config, options: Options) -> Sampler:
    """Greedy unless asked otherwise. A filter asks otherwise, as it has no effect on greedy."""
    given: dict[str, Any] = {x: options.get(x) for x in _SAMPLING if options.get(x) is not None}
    given.setdefault("temperature", 1.0 if given else 0.0)
    if (penalty := options.get("repetition_penalty")) is not None:
        given["repetition_penalty"] = penalty
    return make_sampler(config, **given, accept_within=options.get("accept_within") or 0)


def grammar_for(options: Options) -> str | None:
    """In Lark."""
    given: Any = {x: options.get(x) for x in ("json_schema", "regex", "grammar")}
    named = [name for name, value in given.items() if value is not None]
    if len(named) > 1:
        raise InputError(f"An answer has one format. Give {' or '.join(named)}, not both.")
    if not named:
        return None
    grammar = given["grammar"]
    if rule := {"json_schema": json_rule, "regex": regex_rule}.get(named[0]):
        grammar = f"start: {rule(given[named[0]])}"
    return checked_text(named[0], grammar)


def _within(name: str, value: object, most: float) -> float:
    if not isinstance(value, Real) or not -most <= float(value) <= most:
        raise InputError(f"{name} is {value!r}; set it from {-most:g} to {most:g}.")
    return float(value)


@contextmanager
def _recommending(name: str, recommended: Mapping[str, float]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(
            f"The model's own settings give {name} = {recommended[name]:g}, so set {name} "
            f"yourself: {error}"
        ) from None


def stop_strings(stop: object) -> tuple[str, ...]:
    if stop is None:
        return ()
    stops = tuple(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else (stop,)
    if len(stops) > MAX_STOP_STRINGS:
        raise InputError(
            f"There are {len(stops):,} stop strings, past the limit of {MAX_STOP_STRINGS}."
        )
    for text in stops:
        if not isinstance(text, str):
            raise InputError(f"The stop string {text!r} is not text. Give token ids as stop_ids.")
        if not text:
            raise InputError("A stop string is empty, and would end every text. Leave it out.")
        if len(text) > MAX_STOP_LENGTH:
            raise InputError(
                f"A stop string has {len(text):,} characters, past the limit of "
                f"{MAX_STOP_LENGTH:,}. Shorten it."
            )
    return tuple(map(str, stops))


def _check_names(options: Options) -> None:
    known = Options.__annotations__
    for name in options.keys() - known.keys():
        meant = _OTHER_NAMES.get(name, name)
        remedy = suggestion(meant, known) or f" The options are {', '.join(known)}."
        raise TypeError(f"There is no option '{name}'.{remedy}")
