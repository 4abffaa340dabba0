"""The parts of a tokenizer.json, for readers whose vocabulary comes in another form."""

from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from ....support import limits
from ..fields import past_limit

Json = dict[str, Any]

SPACE = "▁"  # as SentencePiece writes it
_LONGEST_PIECE = 256


def check_count(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise past_limit(f"The number of {what} in the model's tokenizer", f"{limit:,}")


def bpe(vocab: Mapping[str, int], merges: Iterable[Any], **options: object) -> Json:
    merges = list(islice(merges, limits.MAX_MERGES + 1))
    check_count("merges", len(merges), limits.MAX_MERGES)
    return {"type": "BPE", "vocab": vocab, "merges": merges, **options}


def merges_making(pieces: Iterable[str], parts: Container[str]) -> Iterator[tuple[str, str]]:
    """For vocabularies that join whichever neighbours make the best piece; those come first."""
    return (
        (piece[:cut], piece[cut:])
        for piece in pieces
        if len(piece) <= _LONGEST_PIECE
        for cut in range(1, len(piece))
        if piece[:cut] in parts and piece[cut:] in parts
    )


def split(pattern: str) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def replace(pattern: str, content: str, kind: str = "String") -> Json:
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


def byte_level(*patterns: str, space_first: bool = False) -> Json:
    """Each pattern splits what the one before left. With none, words are split as by GPT-2."""
    options = {"add_prefix_space": space_first, "trim_offsets": False, "use_regex": not patterns}
    last = {"type": "ByteLevel", **options}
    return {
        "normalizer": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*map(split, patterns), last]},
        "decoder": last,
    }


def metaspace(prepend: str) -> Json:
    """Spaces as SentencePiece has them.

    `prepend` says which stretches of text between added tokens get a space in front: "always",
    "first" or "never", where one that starts with a space gets no second; or "regardless".
    """
    decoders: list[Json] = [replace(SPACE, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    if prepend != "never":
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    normalizer = pre_tokenizer = None
    if prepend == "regardless":
        steps = [{"type": "Prepend", "prepend": SPACE}, replace(" ", SPACE)]
        normalizer = {"type": "Sequence", "normalizers": steps}
    else:
        options = {"replacement": SPACE, "prepend_scheme": prepend, "split": False}
        pre_tokenizer = {"type": "Metaspace", **options}
    decoder = {"type": "Sequence", "decoders": decoders}
    return {"normalizer": normalizer, "pre_tokenizer": pre_tokenizer, "decoder": decoder}


def added_token(content: str, special: bool, **flags: object) -> Json:
    defaults = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"content": content, "special": special, **defaults, **flags}


def wrapper(before: Mapping[str, int], after: Mapping[str, int]) -> Json:
    """The post-processor that puts special tokens around a text."""

    def piece(kind: str, name: str) -> Json:
        return {kind: {"id": name, "type_id": 0}}

    single = [piece("SpecialToken", token) for token in before]
    single += [piece("Sequence", "A"), *(piece("SpecialToken", token) for token in after)]
    return {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, piece("Sequence", "B")],
        "special_tokens": {
            token: {"id": token, "ids": [index], "tokens": [token]}
            for token, index in {**before, **after}.items()
        },
    }
