"""A model's tokens as llguidance sees them."""

import re

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from ...model.text.tokenizer import Tokenizer
from ...support.errors import InputError
from ...support.limits import MAX_PROPERTIES

# An optional property takes four of the parser's items.
_LIMITS = LLParserLimits(max_items_in_row=5 * MAX_PROPERTIES, verbose_errors=False)
_JARGON = {
    r"^at \S+ failed to compile JSON schema:": "in the schema:",
    r"^at \S+ (?=invalid regex)| <non-verbose/>": "",
    "NoExtensionBias": "no token can come next",
}


class Vocabulary:
    """Each is the very bytes that a transcript shows.

    The end of the text is one more token, since each sequence has its own stop ids.
    """

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        self._tokenizer, self.size = tokenizer, size
        self.tokens = [*map(tokenizer.bytes_of, range(size)), b"<end>"]
        self._special = {x for x in tokenizer.special_tokens.values() if x < size} | {size}
        self.special_token_ids, self.eos_token_id, self.bos_token_id = [*self._special], size, None
        self._compiled = LLTokenizer(TokenizerWrapper(self), slices=LLTokenizer.json_slices())

    def __call__(self, text: str) -> list[int]:
        """The tokens of forced text, in the middle of other text."""
        wanted = str.encode(text)
        for before in ("", "\n"):  # SentencePiece puts a space before a text
            tokens = self._tokenizer.encode(before + text, add_special_tokens=False)
            for own in (tokens[start:] for start in range(3)):
                if self._special.isdisjoint(own) and self._spelling(own) == wanted:
                    return own
        return self._compiled.greedy_tokenize(text)

    def matcher(self, grammar: str) -> LLMatcher:
        matcher = LLMatcher(self._compiled, grammar, log_level=0, limits=_LIMITS)
        _refuse(matcher.get_error())
        return matcher

    def _spelling(self, tokens: list[int]) -> bytes:
        return b"".join(map(self._tokenizer.bytes_of, tokens))


def check_grammar(grammar: str) -> None:
    """As far as that can be done without a vocabulary."""
    _refuse(LLMatcher.validate_grammar(grammar, limits=_LIMITS))


def cause_of(error: str) -> str:
    """Without the lines that quote the grammar."""
    lines = (x.strip() for x in error.splitlines())
    words = [x for x in lines if x.strip("^") and not x.partition(" | ")[0].isdigit()]
    cause = " ".join(words)
    for pattern, plain in _JARGON.items():
        cause = re.sub(pattern, plain, cause)
    return f"{cause:.400}".rstrip(".") + "."


def _refuse(error: str) -> None:
    if error:
        raise InputError(f"The answer's format cannot be enforced: {cause_of(error)}")
