"""What the clients of vLLM, llama.cpp and Ollama send, put in this server's own terms."""

from typing import Any

from .errors import ApiError

Fields = dict[str, Any]

# These ask nothing of the answer, or only tune something that must be off.
_IGNORED = """
    metadata service_tier store prediction prompt_cache_options prompt_cache_retention
    priority request_id guided_decoding_backend spaces_between_special_tokens
    cache_prompt id_slot n_keep timings_per_token return_progress min_keep
    mirostat_tau mirostat_eta dynatemp_exponent xtc_threshold
    dry_base dry_allowed_length dry_penalty_last_n dry_sequence_breakers
    keep_alive num_ctx num_keep num_batch num_gpu num_thread main_gpu use_mmap use_mlock numa
""".split()
_OTHER_NAMES = {
    **dict.fromkeys(("n_predict", "num_predict"), "max_tokens"),
    "repeat_penalty": "repetition_penalty",
    "guided_json": "json_schema",
    "guided_regex": "regex",
    "guided_choice": "choice",
    "guided_grammar": "grammar",
}
# The value that stands for no limit, or for no seed.
_UNSET = {"seed": (-1,), "truncate_prompt_tokens": (-1,), "grammar": ("",)}
# What Tercet cannot do, with the values that do not ask for it.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("audio", "moderation", "web_search_options", "chat_template"), ()),
    **dict.fromkeys(("allowed_token_ids", "prompt_logprobs", "previous_response_id"), ()),
    **dict.fromkeys(("conversation", "max_tool_calls"), ()),
    **dict.fromkeys(("functions", "bad_words", "lora"), ([],)),
    **dict.fromkeys(("typical_p", "typ_p", "tfs_z", "length_penalty"), (1,)),
    **dict.fromkeys(("min_tokens", "mirostat", "dry_multiplier", "xtc_probability"), (0,)),
    **dict.fromkeys(("dynatemp_range", "top_a", "n_probs"), (0,)),
    **dict.fromkeys(("use_beam_search", "early_stopping", "background"), (False,)),
    **dict.fromkeys(("return_token_ids", "return_tokens_as_token_ids"), (False,)),
    "top_n_sigma": (-1, 0),
    "function_call": ("none", "auto"),
    "modalities": (["text"],),
    "verbosity": ("medium",),
    "truncation": ("disabled",),
    "reasoning_format": ("auto", "deepseek"),
    "suffix": ("",),
}
_STATELESS = "Tercet stores no responses. Send the whole conversation as input."
_REASONS = {
    **dict.fromkeys(("previous_response_id", "conversation"), _STATELESS),
    **dict.fromkeys(("functions", "function_call"), "Use tools and tool_choice."),
    "chat_template": "Start the server with --chat-template.",
    "lora": "Start the server with --adapter.",
}


def translated(given: Fields) -> Fields:
    """A null stands for a parameter's default."""
    fields: Fields = {}
    for name, value in _flattened(given):
        name = _OTHER_NAMES.get(name, name)
        if value is None or name in _IGNORED or value in _UNSET.get(name, ()):
            continue
        if name not in _UNSUPPORTED:
            if fields.setdefault(name, value) != value:
                raise ApiError(400, f"{name} is given twice, with different values.", name)
        elif value not in _UNSUPPORTED[name]:
            message = f"Tercet does not support {name}. {_REASONS.get(name, 'Leave it out.')}"
            raise ApiError(400, message, name, "unsupported_parameter")
    if fields.get("top_k") == -1:
        fields["top_k"] = 0
    _settle_window(fields)
    return fields


def _flattened(given: Fields) -> list[tuple[str, Any]]:
    pairs = []
    for name, value in given.items():
        if name in ("options", "structured_outputs") and isinstance(value, dict):
            pairs += [("json_schema" if x == "json" else x, y) for x, y in value.items()]
        elif name == "format" and value:
            pairs.append(("json_object", True) if value == "json" else ("json_schema", value))
        elif name == "reasoning" and isinstance(value, dict):
            pairs.append(("reasoning_effort", value.get("effort")))
        elif name == "think":
            pairs.append(
                ("enable_thinking" if isinstance(value, bool) else "reasoning_effort", value)
            )
        elif name == "logit_bias" and isinstance(value, list):
            if not all(isinstance(x, list) and len(x) == 2 for x in value):
                raise ApiError(400, "logit_bias must map tokens to biases, or list pairs.", name)
            pairs.append((name, {str(token): bias for token, bias in value}))
        elif name != "format":
            pairs.append((name, value))
    return pairs


def _settle_window(fields: Fields) -> None:
    """llama.cpp and Ollama penalise only so many of the last tokens, and Tercet all of them."""
    penalties = {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
    window = fields.pop("repeat_last_n", -1)
    if window == 0:
        fields.update(penalties)
    elif window != -1 and any(fields.get(name, off) != off for name, off in penalties.items()):
        message = "Tercet penalises over the whole text. Set repeat_last_n to -1, or leave it out."
        raise ApiError(400, message, "repeat_last_n", "unsupported_parameter")
