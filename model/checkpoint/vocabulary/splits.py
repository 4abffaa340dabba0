"""How byte-level vocabularies cut text into words, by the names that GGUF files give the ways."""

from typing import NamedTuple


class Split(NamedTuple):
    patterns: tuple[str, ...]  # each cuts the pieces that the one before left
    whole_words: bool = False  # a word that is in the vocabulary is taken without merging
    adds_bos: bool = False  # unless the file says otherwise


_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_DIGIT, _DIGITS, _TRIPLE = r"\p{N}", r"\p{N}{1,3}", "[0-9][0-9][0-9]"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_PUNCTUATION = r"[\p{P}$+<=>^~|`]+"
_BLOOM = " ?[^(\\s|.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c)]+"
_CJK = "[\u4e00-\u9fa5\u3040-\u30ff]+"
_ASIAN = "(?:(?!\\s)[\u0800-\u9fa5\uac00-\ud7ff])+"
_DEEPSEEK_LETTERS = "\\s?(?:(?![\u10d0-\u10ff\U0001d400-\U0001d7ff])[\\p{Lu}\\p{Ll}\\p{Lt}])+"
_DEEPSEEK_SYMBOLS = "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3001\u3002]+"
_DEEPSEEK_WORDS = (
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|"
    + _SPACES
)


def _words(digits: str, symbols: str = _SYMBOLS + r"[\r\n]*", letters: str = r"\p{L}") -> str:
    return f"{_CONTRACTION}|{_LEAD}{letters}+|{digits}|{symbols}|{_SPACES}"


def cased_words(
    digits: str,
    ending: str = "",
    upper: str = r"(?:(?![a-z])[\p{L}\p{M}])",
    lower: str = r"(?:(?![A-Z])[\p{L}\p{M}])",
) -> str:
    """A capital starts a word. llama.cpp tells the cases apart in ASCII only."""
    words = f"{_LEAD}{upper}*{lower}+{ending}|{_LEAD}{upper}+{lower}*{ending}"
    return rf"{words}|{digits}|{_SYMBOLS}[\r\n/]*|{_SPACES}"


LLAMA3, QWEN2 = _words(_DIGITS), _words(_DIGIT)

_NAMES = {
    "default": Split((r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", _TRIPLE)),
    "gpt-2 phi-2 olmo mpt jais trillion granite-docling gigachat a.x-4.0 mellum exaone4": Split(
        (_GPT2,)
    ),
    "smollm starcoder refact command-r codeshell exaone minerva-7b mellum2": Split((_DIGIT, _GPT2)),
    "llama3 llama-v3 llama-bpe falcon3 falcon-h1 midm-2.0 lfm2": Split((LLAMA3,), True, True),
    "dbrx smaug-bpe chatglm-bpe": Split((LLAMA3,)),
    "glm4 glm5": Split((LLAMA3,), whole_words=True),
    "minicpm5": Split((_DIGITS, _words(r"\p{N}+")), whole_words=True),
    "qwen2 deepseek-r1-qwen stablelm2 megrez kormo f2llmv2 domyn-edge": Split((QWEN2,)),
    "hunyuan solar-open grok-2 bailingmoe bailingmoe2 llada-moe": Split((QWEN2,)),
    "qwen35": Split((_words(_DIGIT, r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", r"[\p{L}\p{M}]"),)),
    "seed-coder": Split((_words(_DIGIT, _SYMBOLS),)),
    "ufakzeka": Split((QWEN2.removeprefix(f"{_CONTRACTION}|"),)),
    "falcon": Split((_PUNCTUATION, _GPT2, _TRIPLE)),
    "falcon_e": Split((_PUNCTUATION, _GPT2, "[0-9]")),  # bitnet.cpp's name
    "tekken pixtral": Split((cased_words(_DIGIT),), True, True),
    "gpt-4o llama4 kanana2 talkie minimax-m2": Split((cased_words(_DIGITS, f"{_CONTRACTION}?"),)),
    "deepseek-llm": Split(
        (r"[\r\n]", _DEEPSEEK_LETTERS, _DEEPSEEK_SYMBOLS, r"\s+\z", _ASIAN, r"\p{N}+")
    ),
    "deepseek-coder": Split((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _ASIAN, _DIGIT)),
    "deepseek-v3 hunyuan-dense joyai-llm": Split((_DIGITS, _CJK, _DEEPSEEK_WORDS)),
    "bloom poro-chat gpt3-finnish": Split((_BLOOM,)),
    "viking": Split((_BLOOM, _DIGIT)),
}
SPLITS = {name: split for names, split in _NAMES.items() for name in names.split()}
