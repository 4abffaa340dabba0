"""The options of `generate`: checking them, and making jobs of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

from ..compiler.image import Image
from ..model.text.tokenizer import ChatTokens
from ..spec.config import Config
from ..spec.sampling import Penalty, Sampler, make_penalty, make_sampler
from ..spec.settings import suggestion
from ..support.errors import InputError
from ..support.limits import MAX_STOP_LENGTH, MAX_STOP_STRINGS
from ..support.quantities import in_range
from .prompts import Prompt, PromptReader
from .scheduling.job import Job, SamplingParameters
from .scheduling.transcript import Transcript

DEFAULT_MAX_NEW = 64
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
}


class Options(TypedDict, total=False):
    """The keyword arguments of `generate` and its kin. docs/python.md describes them."""

    max_new: int
    chat: bool
    system: str | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    accept_within: float
    seed: int
    stop: str | Sequence[str] | None
    stop_ids: Sequence[int] | None
    keep_logits: bool


class JobMaker:
    """It needs no device, so any thread may use it."""

    def __init__(
        self, image: Image, config: Config, context: int, no_penalty: str | None = None
    ) -> None:
        """`no_penalty` says why the device cannot apply a repetition penalty."""
        self._no_penalty, self.recommended = no_penalty, dict(image.text.sampling)
        self._vocab = image.architecture.vocab
        self.reader = PromptReader(image, context)
        self.config, self.context = config, context
        self._stop_ids = [x for x in image.text.stop_ids if 0 <= x < image.architecture.vocab]

    def make(self, prompts: Sequence[Prompt], options: Options) -> list[Job]:
        """Prompt i is sampled with `seed + i`."""
        _check_names(options)
        max_new = in_range("max_new", options.get("max_new", DEFAULT_MAX_NEW), 0)
        seed = in_range("seed", options.get("seed", 0), 0, SEEDS - 1)
        sampling, stops = self._sampling(options), stop_strings(options.get("stop"))
        tokenizer = self.reader.tokenizer if stops or self.reader.has_tokenizer else None
        chat, system = options.get("chat", False), options.get("system")
        return [
            Job(
                prompt=prompt,
                max_length=len(prompt) + max_new,
                seed=(seed + index) % SEEDS,
                sampling=sampling,
                transcript=Transcript(
                    tokenizer, () if isinstance(prompt, ChatTokens) else prompt, stops
                ),
                logits_from=0 if options.get("keep_logits") else None,
            )
            for index, prompt in enumerate(self.reader.read(x, chat, system) for x in prompts)
        ]

    def penalty_for(self, options: Options) -> Penalty | None:
        given = options.get("repetition_penalty")
        if given is None and options.get("max_new") != 0:  # which only scores
            with _recommending("repetition_penalty", self.recommended):
                given = self.recommended.get("repetition_penalty")
                make_penalty(1 if given is None else given)
        penalty = None if given is None else make_penalty(given)
        if penalty and self._no_penalty:
            raise InputError(self._no_penalty)
        return penalty

    def _sampling(self, options: Options) -> SamplingParameters:
        given = options.get("stop_ids")
        stop_ids = self._stop_ids if given is None else self.reader.checked_ids(given)
        sampler = sampler_for(self.config, self._with_recommended(options))
        return SamplingParameters(
            sampler=sampler, stop_ids=tuple(stop_ids), penalty=self.penalty_for(options)
        )

    def _with_recommended(self, options: Options) -> Options:
        """As in transformers, the model's temperature and filters count only when sampling."""
        given: Any = {name: x for name, x in options.items() if x is not None}
        wanted = self.recommended.get("do_sample") or given.keys() & _SAMPLING
        if not wanted or given.get("temperature") == 0 or options.get("max_new") == 0:
            return options
        for name in self.recommended.keys() & _SAMPLING - given.keys():
            value = self.recommended[name]
            given[name] = 0 if name == "top_k" and value >= self._vocab else value
            with _recommending(name, self.recommended):
                make_sampler(self.config, **{name: given[name]})
        given.setdefault("temperature", 1.0)
        return given


def sampler_for(config: Config, options: Options) -> Sampler:
    """Greedy unless asked otherwise. A filter asks otherwise, as it has no effect on greedy."""
    given: dict[str, Any] = {x: options.get(x) for x in _SAMPLING if options.get(x) is not None}
    given.setdefault("temperature", 1.0 if given else 0.0)
    return make_sampler(config, **given, accept_within=options.get("accept_within") or 0)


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
