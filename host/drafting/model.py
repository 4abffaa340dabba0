"""Drafts from a second, smaller model on the same device."""

import json
from collections.abc import Sequence

from ...compiler.image import Image
from ...compiler.lowering.executable import Executable
from ...model.weights import Model
from ...spec.sampling import draft_seed
from ...support.errors import InputError
from ..scheduling.loaded_model import KvCache
from ..scheduling.states import States
from .factory import DrafterFactory, SequenceState
from .interface import Drafter, Guess, Verdict


class DraftModel(DrafterFactory):
    """It samples its guesses, one sequence at a time."""

    is_second = True

    def __init__(self, executable: Executable) -> None:
        self.executable = executable
        self._cache: KvCache | None = None

    def follow(self, sequence: SequenceState) -> Drafter:
        if self._cache is None:
            plan = sequence.model.plan
            states = States(plan.draft_states) if plan.draft_states else None
            self._cache = KvCache(plan.draft_cache, history=1, states=states)
        if sequence.client is not None:  # it may reuse no more than the model itself does
            self._cache.truncate(len(sequence.cache.tokens))
        return _Chain(self, sequence, self._cache)


class _Chain:
    def __init__(self, factory: DraftModel, sequence: SequenceState, cache: KvCache) -> None:
        assert sequence.second
        self._factory, self._sequence, self._model = factory, sequence, sequence.second
        self._cache = cache

    def propose(self, tokens: Sequence[int], limit: int) -> list[Guess]:
        """Those that the core cannot judge, as against a nucleus, share the target's noise."""
        sequence, model, plan = self._sequence, self._model, self._model.plan
        sampler, seed = sequence.sampler, sequence.seed
        vocab, own_vocab = (x.image.architecture.vocab for x in (sequence.model, model))
        sampled = sampler.is_warm and not (sampler.cuts_vocabulary or sequence.constrained)
        sampled &= model.device.config.sampled_drafts and vocab == own_vocab
        # The two vocabularies may differ in their padding.
        tokens = [x * (x < own_vocab) for x in tokens]
        length = min(limit, sequence.longest - len(tokens) - 1)
        length = min(length, self._model.image.architecture.context - len(tokens) + 1)
        guesses, distributions = [], []
        for index in range(length):
            # A distribution can only be judged by if its logits were spilled alone.
            last = self._catch_up(tokens, 1 if sampled else self._model.device.config.tokens)
            nodes = self._cache.chain(last, seed=draft_seed(seed) if sampled else seed)
            if sampler.penalises:
                model.tables.histories.update({self._cache.history: self._cache.tokens})
            spill = plan.draft_spills[index] if sampled else None
            states = self._cache.state_buffers()
            report = model.run(nodes, [sampler], spill=spill, states=states).reports[-1]
            self._cache.extend(last)
            if report.sample >= vocab:
                break
            tokens.append(report.sample)
            guesses.append(Guess(report.sample, index - 1 if index else None))
            distributions.append(report.distribution)
            if report.sample in sequence.stop_ids:
                break
        self._factory.distributions = distributions if sampled and not sampler.margin else []
        return guesses

    def observe(self, verdict: Verdict) -> None:
        """Its cache finds what was accepted by itself."""

    def _catch_up(self, tokens: list[int], width: int) -> list[int]:
        """Bring the cache to within `width` tokens of the end, and return those."""
        self._cache.rewind(tokens)
        body = len(tokens) - 1 - (len(tokens) - len(self._cache.tokens) - 1) % width
        while chunk := tokens[len(self._cache.tokens) : body][: self._model.device.max_nodes]:
            self._model.run(self._cache.chain(chunk), states=self._cache.state_buffers())
            self._cache.extend(chunk)
        return tokens[body:]


def check_same_vocabulary(model: Model | Image, draft: Model | Image) -> None:
    """Rows beyond the tokenizer's pieces may differ in number, as they are padding."""
    remedy = "Choose a draft model with the same tokenizer, or use --draft auto."
    size, draft_size = model.architecture.vocab, draft.architecture.vocab
    ours, theirs = _pieces(model.text.tokenizer_json), _pieces(draft.text.tokenizer_json)
    if size != draft_size and not (ours and theirs and max(*ours, *theirs) < min(size, draft_size)):
        raise InputError(
            f"The draft model {draft.name} has a vocabulary of {draft_size:,} tokens, but "
            f"{model.name} has {size:,}. {remedy}"
        )
    if ours != theirs:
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
