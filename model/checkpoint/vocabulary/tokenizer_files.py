"""A checkpoint's tokenizer files folded into one tokenizer.json, as AutoTokenizer loads them."""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from ....support.limits import MAX_TOKENIZER_BYTES, MIB
from ....support.textfile import read_bytes, read_text
from ..fields import Fields, parse_json, past_limit
from ..files import Files
from . import pipelines
from .added_tokens import ListedTokens, add_tokens, read_listed_tokens
from .pipelines import Json
from .sentencepiece_file import SentencePieceFile
from .splits import QWEN2, cased_words
from .tiktoken_file import from_tekken, from_tiktoken, is_tiktoken

_END = "<|endoftext|>"
_MISTRALS = ("mistral", "ministral")
_LLAMAS = ("Llama", "CodeLlama")
_LLAMA_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
# These classes take only the vocabulary from the files. Here are the tokens that they assume.
_CLASSES = {
    "Llama": _LLAMA_TOKENS,
    "CodeLlama": {
        **_LLAMA_TOKENS,
        "prefix_token": "▁<PRE>",
        "middle_token": "▁<MID>",
        "suffix_token": "▁<SUF>",
        "eot_token": "▁<EOT>",
    },
    "Qwen2": {"eos_token": _END, "unk_token": _END, "pad_token": _END},
    "GPT2": {"bos_token": _END, "eos_token": _END, "unk_token": _END},
    "GPTNeoX": {
        "bos_token": _END,
        "eos_token": _END,
        "unk_token": _END,
        "pad_token": "<|padding|>",
    },
}
_TEKKEN_WORDS = cased_words(
    r"\p{N}", "", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
)


class FoldedTokenizer(NamedTuple):
    json: str | None
    roles: dict[str, str]  # such as bos_token, and its text
    ids: dict[str, int]  # of the added tokens


class _Vocabulary(NamedTuple):
    tokenizer: Fields
    class_name: str  # one of _CLASSES, or empty if the tokenizer brings its own rules
    default_roles: Mapping[str, str] = {}
    text: str | None = None  # of tokenizer.json, if it comes from there


def read_tokenizer(
    files: Files, config: Fields, settings: Fields, notices: list[str]
) -> FoldedTokenizer:
    listed = read_listed_tokens(files, settings)
    found = _read_vocabulary(files, settings, _class_name(config, settings), listed)
    roles = listed.roles({**_CLASSES.get(found.class_name, found.default_roles)} if found else {})
    texts = {role: token["content"] for role, token in roles.items()}
    if found is None:
        return FoldedTokenizer(None, texts, {})

    tokenizer = {"version": "1.0", **found.tokenizer.values}
    tokenizer["added_tokens"] = add_tokens(found.tokenizer, listed, roles, notices)
    ids = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    if found.class_name:
        tokenizer |= _class_rules(found.class_name, found.tokenizer.section("model"), settings)
    if found.class_name == "Qwen2":
        # This class adds its special tokens once more, without their flags.
        plain = {*texts.values(), *(token["content"] for token in listed.extra)}
        for token in tokenizer["added_tokens"]:
            token |= pipelines.added_token(x, True) if (x := token["content"]) in plain else {}
    is_tekken = config.values.get("model_type") in _MISTRALS and _is_byte_level(found.tokenizer)
    if settings.get("fix_mistral_regex", bool, False) and is_tekken:
        tokenizer |= pipelines.byte_level(_TEKKEN_WORDS)

    def marker(role: str, default: bool) -> dict[str, int]:
        wanted = default if found.text else settings.get(f"add_{role}", bool, default)
        return {texts[role]: ids[texts[role]]} if wanted and texts.get(role) else {}

    # A tokenizer.json says for itself what goes around a text, unless its class insists.
    adds_bos = found.class_name == "CodeLlama"
    if found.text is None or adds_bos:
        markers = marker("bos_token", adds_bos), marker("eos_token", False)
        tokenizer["post_processor"] = pipelines.wrapper(*markers)
    unchanged = tokenizer == found.tokenizer.values
    return FoldedTokenizer(found.text if unchanged else json.dumps(tokenizer), texts, ids)


def _class_name(config: Fields, settings: Fields) -> str:
    model_type = config.get("model_type", str, "")
    declared = settings.get("tokenizer_class", str, "") or config.get("tokenizer_class", str, "")
    # transformers does not believe what checkpoints of these two types declare.
    if model_type == "qwen2" or (model_type == "qwen3" and not declared):
        return "Qwen2"
    name = declared.removesuffix("Fast").removesuffix("Tokenizer")
    return name if name in _CLASSES and model_type not in _MISTRALS else ""


def _read_vocabulary(
    files: Files, settings: Fields, class_name: str, listed: ListedTokens
) -> _Vocabulary | None:
    def text_of(name: str) -> tuple[str, str]:
        path = files.fetch(name)
        return read_text(path, limit=MAX_TOKENIZER_BYTES), str(path)

    if (name := settings.newest_file("fast_tokenizer_files", "tokenizer.json")) in files.names:
        text, origin = text_of(name)
        tokenizer = parse_json(text, origin)
        is_bpe = "merges" in tokenizer.section("model") and tokenizer.values.get("version") == "1.0"
        fits = is_bpe and not (class_name in _LLAMAS and _is_byte_level(tokenizer))
        return _Vocabulary(tokenizer, class_name if fits else "", text=text)

    if {"vocab.json", "merges.txt"} <= set(files.names):
        vocab = parse_json(*text_of("vocab.json"))
        lines = re.finditer(r"^(?!#version).+", text_of("merges.txt")[0], re.MULTILINE)
        merges = (line[0] for line in lines)
        tokenizer = Fields(vocab.origin, {"model": pipelines.bpe(vocab.values, merges)})
        return _Vocabulary(tokenizer, class_name or "GPT2")

    for name in ("tokenizer.model", "tiktoken.model"):
        if name in files.names:
            return _from_model_file(files, name, settings, class_name, listed)
    if "tekken.json" in files.names:
        file = parse_json(*text_of("tekken.json"))
        # Older files leave their special tokens to Mistral's own library.
        if "special_tokens" in file:
            return _Vocabulary(Fields(file.origin, from_tekken(file)), "")
    return None


def _from_model_file(
    files: Files, name: str, settings: Fields, class_name: str, listed: ListedTokens
) -> _Vocabulary:
    path = files.fetch(name)
    data, origin = read_bytes(path, MAX_TOKENIZER_BYTES + 1), str(path)
    if len(data) > MAX_TOKENIZER_BYTES:
        raise past_limit(origin, f"{MAX_TOKENIZER_BYTES // MIB} MiB")
    if is_tiktoken(data):
        return _Vocabulary(Fields(origin, from_tiktoken(data, origin, listed.names)), "")
    file = SentencePieceFile(data, origin)
    if class_name in _LLAMAS and file.is_bpe:
        return _Vocabulary(Fields(origin, file.plain()), class_name)
    tokenizer = file.whole(
        listed.names, settings.get("legacy", bool, "legacy" not in settings.values)
    )
    # Matching a token against normalised text would put a space in front of the token too.
    for token in listed.numbered.values():
        token["normalized"] = False
    return _Vocabulary(Fields(origin, tokenizer), "", file.named_tokens)


def _is_byte_level(tokenizer: Fields) -> bool:
    return any("ByteLevel" in str(tokenizer.values.get(x)) for x in ("pre_tokenizer", "decoder"))


def _class_rules(name: str, model: Fields, settings: Fields) -> Json:
    vocab, merges = model.get("vocab", dict), model.get("merges", list)
    space_first = settings.get("add_prefix_space", bool, name in _LLAMAS)
    if name in _LLAMAS:
        prepend = "always" if name == "Llama" and settings.get("legacy", bool, False) else "first"
        rules = pipelines.metaspace(prepend if space_first else "never")
        return rules | {"model": pipelines.bpe(vocab, merges, byte_fallback=True, fuse_unk=True)}
    rules = pipelines.byte_level(*[QWEN2] * (name == "Qwen2"), space_first=space_first)
    if name != "GPT2":
        rules["normalizer"] = {"type": "NFC"}
    if name == "GPTNeoX":
        rules["post_processor"] = None
    return rules | {"model": pipelines.bpe(vocab, merges)}
