"""A GGUF file's vocabulary as a tokenizer.json, and its stop ids, by llama.cpp's rules."""

import json

from gguf import TokenType

from ....support import limits
from ...weights import TextFormat
from ..fields import Fields
from ..sampling import sampling_from_gguf
from ..vocabulary import pipelines
from ..vocabulary.pipelines import SPACE, Json
from ..vocabulary.splits import SPLITS, Split

_KEYS = "tokenizer.ggml."
_NAMED = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
_SENTENCEPIECE_IDS = {"unknown": 0, "bos": 1, "eos": 2}

# Files often name one stop id where the model was trained with several.
_END_TOKENS = {
    *("</s>", "<eos>", "[EOS]", "<|endoftext|>", "<|end_of_text|>", "<|end|>", "<|im_end|>"),
    *("<|eot_id|>", "<|eom_id|>", "<|eot|>", "<EOT>", "_<EOT>", "[EOT]", "[e~[", "<turn|>"),
    *("<end_of_turn>", "<end_of_utterance>", "<\uff5cend▁of▁sentence\uff5c>", "<|ifm|im_end|>"),
    *("<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<|tool_response>"),
}
# Marks for filling in code, by the key that may give their id. The last three end a text.
_FILL_TOKENS = {
    "fim_pre": ("<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<PRE>", "▁<PRE>"),
    "fim_suf": ("<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<SUF>", "▁<SUF>"),
    "fim_mid": ("<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<MID>", "▁<MID>"),
    "fim_pad": ("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"),
    "fim_rep": ("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    "fim_sep": ("<|file_sep|>",),
}
_ADDED_TYPES = (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED)


def read_text_format(settings: Fields, vocab: int) -> TextFormat:
    """Its tokenizer is None if the file has none, or one of a kind that is not supported."""
    vocabulary = _Vocabulary(settings, vocab)
    tokenizer = vocabulary.tokenizer()
    return TextFormat(
        tokenizer_json=json.dumps(tokenizer) if tokenizer else None,
        chat_template=settings.get("tokenizer.chat_template", str, "") or None,
        special_tokens=tuple(
            (key, token) for key, name in _NAMED.items() for token in vocabulary.named(name)
        ),
        stop_ids=tuple(sorted(index for index in vocabulary.stop_ids() if index < vocab)),
        sampling=sampling_from_gguf(settings),
    )


def tokenizer_kind(settings: Fields) -> str | None:
    """What the file calls its tokenizer, if it has one."""
    if _KEYS + "tokens" not in settings:
        return None
    return "/".join(settings.get(_KEYS + key, str, "?") for key in ("model", "pre"))


class _Vocabulary:
    def __init__(self, settings: Fields, rows: int):
        self._settings, self._rows = settings, rows
        self._kind = settings.get(_KEYS + "model", str, "")
        self._tokens = settings.items(_KEYS + "tokens", str, [])
        settings.within("the vocabulary", len(self._tokens), limits.MAX_VOCAB)
        self._types = self._for_each_token("token_type", TokenType.NORMAL)
        self._ids = {token: index for index, token in enumerate(self._tokens) if token}

    def named(self, name: str) -> dict[str, int]:
        """The token that has a role, such as "bos", with its id; or nothing."""
        index = self._id(name)
        return {} if index is None or index >= len(self._tokens) else {self._tokens[index]: index}

    def stop_ids(self) -> set[int]:
        named = map(self._id, ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"))
        return {index for index in named if index is not None} | self._end_ids()

    def tokenizer(self) -> Json | None:
        if not self._tokens:
            return None
        if self._kind == "llama":
            tokenizer, adds_bos = self._sentencepiece(), True
        elif self._kind == "gpt2" and (split := self._split()):
            tokenizer, adds_bos = self._byte_level(split), split.adds_bos
        else:
            return None

        def marker(name: str, default: bool) -> dict[str, int]:
            wanted = self._settings.get(f"{_KEYS}add_{name}_token", bool, default)
            return self.named(name) if wanted else {}

        added = self._added_tokens()
        pipelines.check_count("added tokens", len(added), limits.MAX_ADDED_TOKENS)
        return tokenizer | {
            "version": "1.0",
            "added_tokens": added,
            "post_processor": pipelines.wrapper(marker("bos", adds_bos), marker("eos", False)),
        }

    def _for_each_token(self, key: str, default: float) -> list:
        values = self._settings.get(_KEYS + key, list, [default] * len(self._tokens))
        if len(values) < len(self._tokens) or not all(isinstance(x, int | float) for x in values):
            raise self._settings.invalid(_KEYS + key, "a number for each token")
        return values

    def _id(self, name: str) -> int | None:
        value = self._settings.values.get(f"{_KEYS}{name}_token_id")
        if isinstance(value, int) and 0 <= value < (len(self._tokens) or self._rows):
            return value
        if name in _FILL_TOKENS:
            return next((self._ids[x] for x in _FILL_TOKENS[name] if x in self._ids), None)
        return _SENTENCEPIECE_IDS.get(name) if self._kind == "llama" else None

    def _end_ids(self) -> set[int]:
        ends = _END_TOKENS & self._ids.keys()
        # These vocabularies use the token for something else.
        if ends & {"<|call|>", "<|calls|>"} and ends & {"<|return|>", "<|flush|>"}:
            ends.discard("<|end|>")
        if "<|tool_response>" in ends:
            ends.discard("</s>")
        return {self._ids[token] for token in ends}

    def _added_tokens(self) -> list[Json]:
        """The tokens that are found in a text before the rest is cut up."""
        controls = self._end_ids() | {
            self._id(name)
            for name in _FILL_TOKENS
            if f"{_KEYS}{name}_token_id" not in self._settings
        }
        # GGUF has no flag for tokens that swallow the spaces after them, so the name decides.
        title = self._settings.get("general.name", str, "").lower()
        swallows = "phi-3" in title or "phi3" in title
        return [
            pipelines.added_token(
                token,
                special=index in controls or self._types[index] != TokenType.USER_DEFINED,
                rstrip=swallows and token not in ("<unk>", "<s>", "<|endoftext|>"),
                id=index,
            )
            for token, index in self._ids.items()
            if index in controls or self._types[index] in _ADDED_TYPES
        ]

    def _split(self) -> Split | None:
        name = self._settings.get(_KEYS + "pre", str, "") or "default"
        # The published BitNet 2B-4T file has Llama 3's vocabulary and does not say so.
        if name == "default" and "<|begin_of_text|>" in self._ids:
            name = "llama3"
        return SPLITS.get(name)

    def _byte_level(self, split: Split) -> Json:
        ids, lines = self._ids, self._settings.items(_KEYS + "merges", str)
        # Of two equal merges the first counts, and one that makes no token is of no use.
        pairs = (line.partition(" ")[::2] for line in dict.fromkeys(lines))
        merges = [(a, b) for a, b in pairs if a in ids and b in ids and a + b in ids]
        model = pipelines.bpe(ids, merges, ignore_merges=split.whole_words)
        return pipelines.byte_level(*split.patterns) | {"model": model}

    def _sentencepiece(self) -> Json:
        ids, scores = self._ids, self._for_each_token("scores", 0)

        def rank(piece: str) -> tuple[float, int, int]:
            # Of equal scores the leftmost pair wins. Llama's runs of spaces all have one score,
            # so a run grows from its left end: the longer the piece, the sooner it is made.
            spaces = 0 if piece.strip(SPACE) else len(piece)
            return -scores[ids[piece]], spaces and limits.MAX_VOCAB - spaces, ids[piece]

        pieces = [token for token in ids if self._types[ids[token]] != TokenType.BYTE]
        merges = pipelines.merges_making(sorted(pieces, key=rank), ids)
        unknown = next(iter(self.named("unknown")), None)
        model = pipelines.bpe(ids, merges, byte_fallback=True, unk_token=unknown, fuse_unk=True)

        prepend = "never"
        if self._settings.get(_KEYS + "add_space_prefix", bool, True):
            scheme = self._settings.get(_KEYS + "metaspace.prepend_scheme", str, "")
            prepend = "first" if scheme == "first" else "regardless"
        return pipelines.metaspace(prepend) | {"model": model}
