"""Drafts from a second, smaller model on the same device."""

import json
from dataclasses import replace

from ...compiler.image import Image
from ...compiler.memory_plan import MemoryPlan
from ...spec.model import Model
from ...spec.sampling import Distribution, draft_seed
from ...support.errors import InputError
from ..job import Rules
from ..resident import Cache, Resident
from .interface import Guess


class DraftModel:
    """Unlike a `Drafter`, it samples, so the verifier must know what each guess was drawn from."""

    def __init__(self, model: Resident, plan: MemoryPlan) -> None:
        self._model = model
        self._spills = plan.draft_spills
        self._cache = Cache(plan.draft_cache, history=1)  # the target has one lane

    def keep(self, length: int) -> None:
        """Forget all but so many tokens."""
        del self._cache.tokens[length:]

    def chain(
        self, tokens: list[int], length: int, rules: Rules, seed: int
    ) -> tuple[list[Guess], list[Distribution]]:
        """Up to `length` guesses in a row, and their distributions if the verifier judges them.

        It cannot where a nucleus may be of any size. The guesses then share the target's noise.
        """
        sampler = rules.sampler
        sampled = sampler.sharpness != 0 and not sampler.cuts_vocabulary
        tokens = list(tokens)
        length = min(length, self._model.image.architecture.context - len(tokens) + 1)
        guesses, distributions = [], []
        for index in range(length):
            if sampled:
                sampler = replace(sampler, spill=True, spill_address=self._spills[index])
            # A distribution can only be judged by if its logits were spilled alone.
            last = self._catch_up(tokens, 1 if sampled else self._model.device.config.tokens)
            nodes = self._cache.chain(last, seed=draft_seed(seed) if sampled else seed)
            penalty = self._model.penalty_for(rules.penalty, [self._cache])
            report = self._model.run(nodes, sampler, penalty=penalty).reports[-1]
            self._cache.tokens += last
            tokens.append(report.sample)
            guesses.append(Guess(report.sample, index - 1 if index else None))
            distributions.append(report.distribution)
            if report.sample in rules.stop_ids:
                break
        return guesses, distributions if sampled and not sampler.margin else []

    def _catch_up(self, tokens: list[int], width: int) -> list[int]:
        """Bring the cache to within `width` tokens of the end, and return those."""
        self._cache.rewind(tokens)
        body = len(tokens) - 1 - (len(tokens) - len(self._cache.tokens) - 1) % width
        while chunk := tokens[len(self._cache.tokens) : body][: self._model.device.max_nodes]:
            self._model.run(self._cache.chain(chunk))
            self._cache.tokens += chunk
        return tokens[body:]


def check_same_vocabulary(model: Model | Image, draft: Model | Image) -> None:
    remedy = "Choose a draft model with the same tokenizer, or use --draft auto."
    size, draft_size = model.architecture.vocab, draft.architecture.vocab
    if size != draft_size:
        raise InputError(
            f"The draft model {draft.name} has a vocabulary of {draft_size:,} tokens, but "
            f"{model.name} has {size:,}. {remedy}"
        )
    if model.text.tokenizer_json != draft.text.tokenizer_json:
        ours, theirs = _pieces(model.text.tokenizer_json), _pieces(draft.text.tokenizer_json)
        for token in sorted(ours.keys() & theirs.keys()):
            if ours[token] != theirs[token]:
                raise InputError(
                    f"The draft model {draft.name} has another vocabulary: its token {token} is "
                    f"{theirs[token]!r}, not {ours[token]!r}. {remedy}"
                )


def _pieces(tokenizer_json: str | None) -> dict[int, str]:
    """Each token's text, or nothing when there is no tokenizer to compare."""
    try:
        vocabulary = json.loads(tokenizer_json or "")["model"]["vocab"]
        if isinstance(vocabulary, dict):
            return {token: piece for piece, token in vocabulary.items()}
        return {token: piece for token, (piece, _score) in enumerate(vocabulary)}
    except (ValueError, KeyError, TypeError):
        return {}
