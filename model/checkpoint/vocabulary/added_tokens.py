"""The tokens that a checkpoint lists beside its vocabulary, found where transformers finds them."""

from dataclasses import dataclass
from typing import Any

from ....support import limits
from ..fields import Fields
from ..files import Files
from . import pipelines
from .pipelines import Json

_ROLES = tuple(f"{name}_token" for name in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_LISTS = ("extra_special_tokens", "additional_special_tokens")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized")


@dataclass(frozen=True)
class ListedTokens:
    numbered: dict[int, Json]  # by the id that they are listed with
    named: dict[str, Json | None]  # by role, such as bos_token; None turns a default off
    extra: list[Json]
    # Whether tokenizer_config.json numbers them, and so overrules tokenizer.json.
    overrules: bool

    @property
    def names(self) -> dict[int, str]:
        return {index: token["content"] for index, token in self.numbered.items()}

    def roles(self, defaults: dict[str, str]) -> dict[str, Json]:
        tokens = {key: pipelines.added_token(text, True) for key, text in defaults.items()}
        tokens |= self.named
        return {
            key: token for key in dict.fromkeys([*_ROLES, *tokens]) if (token := tokens.get(key))
        }


def read_listed_tokens(files: Files, settings: Fields) -> ListedTokens:
    overrules = "added_tokens_decoder" in settings
    # Once tokenizer_config.json numbers the tokens, the two older files no longer count.
    sources = [settings] if overrules else [settings, files.settings("special_tokens_map.json")]
    named: dict[str, Json | None] = {}
    extra: list[Json] = []
    for source in sources:
        for key, value in source.values.items():
            if key in _LISTS and isinstance(value, dict):
                named |= {name: _token(source, key, x) for name, x in value.items()}
            elif key in _LISTS:
                extra += [_token(source, key, x) for x in source.get(key, list, [])]
            elif key in _ROLES or (key.endswith("_token") and isinstance(value, str | dict)):
                named[key] = None if value is None else _token(source, key, value)

    if overrules:
        key = "added_tokens_decoder"
        entries = settings.section(key).values
        if not all(index.isdecimal() and len(index) < 10 for index in entries):
            raise settings.invalid(key, "an object whose keys are token ids")
        numbered = {int(x): _token(settings, key, entries[x], special=False) for x in entries}
    else:
        ids = files.settings("added_tokens.json")
        pipelines.check_count("added tokens", len(ids.values), limits.MAX_ADDED_TOKENS)
        special = {token["content"] for token in [*named.values(), *extra] if token}
        numbered = {
            ids.index(text): pipelines.added_token(
                text, text in special, normalized=text not in special
            )
            for text in ids.values
        }
    return ListedTokens(dict(sorted(numbered.items())), named, extra, overrules)


def add_tokens(
    tokenizer: Fields, listed: ListedTokens, roles: dict[str, Json], notices: list[str]
) -> list[Json]:
    """The tokenizer's added tokens with the listed ones. One that is new takes the next id."""
    model = tokenizer.section("model")
    vocab = _vocabulary(model)
    pipelines.check_count("tokens", len(vocab), limits.MAX_VOCAB)
    pipelines.check_count("merges", len(model.get("merges", list, [])), limits.MAX_MERGES)
    added: dict[str, Json] = {}
    own: list[Json] = tokenizer.items("added_tokens", dict, [])
    for token in own:
        fields = Fields(f"{tokenizer.origin}, added_tokens", token)
        added[fields.get("content", str)] = token | {"id": fields.index("id")}
    free = max([len(vocab), *(token["id"] + 1 for token in added.values())])

    def add(token: Json, replaces: bool) -> int:
        nonlocal free
        text = token["content"]
        if text not in added:
            added[text] = {"id": vocab.get(text, free), **token}
            free += text not in vocab
        elif replaces:
            added[text] |= token | {"special": token["special"] or bool(added[text].get("special"))}
        return added[text]["id"]

    moved = [
        (token["content"], index, given)
        for index, token in listed.numbered.items()
        if token["content"] and (given := add(token, listed.overrules)) != index
    ]
    if moved:
        notices.append(
            "The token {!r:.40} is listed with id {}, which does not fit the vocabulary. It gets "
            "id {}, as in transformers.".format(*moved[0])
        )
    for token in [*roles.values(), *listed.extra]:
        if token["content"]:
            add(token, replaces=False)
    for text in added.keys() & {token["content"] for token in roles.values()}:
        added[text] = added[text] | {"special": True}
    pipelines.check_count("added tokens", len(added), limits.MAX_ADDED_TOKENS)
    return list(added.values())


def _vocabulary(model: Fields) -> dict[str, int]:
    if not isinstance(model.values.get("vocab"), list):
        vocab = model.get("vocab", dict)
        if not all(type(index) is int for index in vocab.values()):
            raise model.invalid("vocab", "an object of token ids")
        return vocab
    entries = model.items("vocab", list)
    if not all(entry and isinstance(entry[0], str) for entry in entries):
        raise model.invalid("vocab", "a list of pieces with their scores")
    return {entry[0]: index for index, entry in enumerate(entries)}


def _token(source: Fields, key: str, value: Any, special: bool = True) -> Json:
    """A token is its text, or an object with its text and flags."""
    if isinstance(value, str):
        return pipelines.added_token(value, True)
    if not isinstance(value, dict):
        raise source.invalid(key, "made of tokens, each a string or an object")
    fields = Fields(f"{source.origin}, {key}", value)
    special = special or fields.get("special", bool, False)
    flags = {x: fields.get(x, bool, x == "normalized" and not special) for x in _FLAGS}
    return pipelines.added_token(fields.get("content", str), special, **flags)
