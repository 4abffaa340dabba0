"""The sampling settings that a checkpoint recommends."""

from collections.abc import Mapping

from .fields import Fields

Sampling = tuple[tuple[str, float], ...]

_GGUF_KEYS = {
    "temperature": "temp",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
}
# What would change the text, with the value that does not.
_UNSUPPORTED = {
    **dict.fromkeys(("num_beams", "typical_p", "encoder_repetition_penalty"), 1),
    **dict.fromkeys(("no_repeat_ngram_size", "epsilon_cutoff", "eta_cutoff", "penalty_alpha"), 0),
    **dict.fromkeys(("min_length", "min_new_tokens", "presence_penalty", "frequency_penalty"), 0),
    **dict.fromkeys(("bad_words_ids", "suppress_tokens", "begin_suppress_tokens"), 0),
    "sequence_bias": 0,
}


def sampling_from_json(settings: Fields, notices: list[str]) -> Sampling:
    for key, neutral in _UNSUPPORTED.items():
        if (settings.values.get(key) or neutral) != neutral:
            notices.append(f"{settings.origin} sets {key}, which Tercet does not apply.")
    chosen = [("do_sample", settings.get("do_sample", bool))] if "do_sample" in settings else []
    return (*chosen, *_numbers(settings, {name: name for name in _GGUF_KEYS}))


def sampling_from_gguf(settings: Fields) -> Sampling:
    """llama.cpp always samples, so a file that gives a temperature or a filter means to."""
    numbers = _numbers(settings, {x: f"general.sampling.{key}" for x, key in _GGUF_KEYS.items()})
    samples = any(name != "repetition_penalty" for name, _ in numbers)
    return (*[("do_sample", True)] * samples, *numbers)


def _numbers(settings: Fields, keys: Mapping[str, str]) -> Sampling:
    numbers = []
    for name, key in keys.items():
        if key in settings:
            if type(value := settings.values[key]) not in (int, float) or not abs(value) < 1e9:
                raise settings.invalid(key, "a number")
            # A float32 of a GGUF file stands for a short decimal, and a top_k of -1 for none.
            numbers.append((name, max(int(value), 0) if name == "top_k" else float(f"{value:.7g}")))
    return tuple(numbers)
