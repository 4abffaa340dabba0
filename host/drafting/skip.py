"""Self-speculation (Zhang et al., 2024): the model drafts for itself, with some layers left out.

It reads the same weights and the same KV cache, through a second, shorter program.
"""

import re
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import cycle, islice, pairwise

from ...compiler.lowering.executable import Executable
from ...spec import isa
from ...spec.passes import Node
from ...spec.sampling import Sampler
from ...spec.state import StateBuffers
from ...support.errors import InputError
from .factory import DrafterFactory, SequenceState
from .interface import Drafter, Guess, Verdict
from .tree import chain

# A guess with less than this lead over its runner-up ends the chain.
_LEAST_LEAD = 2.0


def skipping(model: Executable) -> Executable:
    """Without every fourth layer, but never the first or the last."""
    image, layers = model.image, model.image.architecture.layers
    if layers < 3:
        raise InputError(f"{image.name} has too few layers to skip one. Use --draft auto.")
    skipped = range(layers - 2, 0, -4)

    def is_kept(label: str, op: isa.Instruction) -> bool:
        layer = re.match(r"layer (\d+)", label)
        dropped = label.startswith("draft ") or (layer and int(layer[1]) in skipped)
        return not dropped or isinstance(op, isa.Frequencies)

    steps = list(zip(model.labels, model.program, strict=True))[: model.length()]
    shorter = copy(model.assembler)
    shorter.labels, shorter.instructions = map(
        list, zip(*(x for x in steps if is_kept(*x)), strict=True)
    )
    matrices = {key: x for key, x in image.own_matrices.items() if key[0] not in skipped}
    image, length = replace(image, matrices=matrices, vectors={}), len(shorter.labels)
    body = model.body - model.length() + length
    return replace(model, image=image, assembler=shorter, body=body, lengths=[length])


class Skip(DrafterFactory):
    def __init__(self, model: Executable) -> None:
        self.executable = skipping(model)
        self.appendix = self.executable.assembler.encoded()

    def follow(self, sequence: SequenceState) -> Drafter:
        behind = sequence.model.executable.size
        model = replace(sequence.model, executable=self.executable, program=behind, is_draft=True)
        return _Chain(sequence._replace(model=model))


class _Chain:
    def __init__(self, sequence: SequenceState) -> None:
        self._model, self._cache, self._longest = sequence.model, sequence.cache, sequence.longest

    def propose(self, tokens: Sequence[int], limit: int) -> list[Guess]:
        """Its passes write only slots that the model's own pass writes again."""
        guessed, states = [tokens[-1]], self._state_buffers()
        for position in range(len(tokens) - 1, self._longest - 2)[:limit]:
            root = Node(token=guessed[-1], root=True, position=position, cache=self._cache.address)
            result = self._model.run([root], [Sampler()], states=[*islice(states, 1)])
            best, *others = result.reports[0].candidates
            guessed.append(best[0])
            if others and best[1] - others[0][1] < _LEAST_LEAD:
                break
        return chain(guessed[1:])

    def _state_buffers(self) -> Iterator[StateBuffers]:
        """From the model's own state, and then between two buffers that it can spare."""
        if states := self._cache.states:
            first = states.begin(len(self._cache.tokens))
            [other] = set(states.spare(len(self._cache.tokens), 2)) - {first.next}
            yield first
            for held, following in pairwise(cycle([first.next, other])):
                yield StateBuffers(held=held, next=following)

    def observe(self, verdict: Verdict) -> None:
        """There is nothing to remember."""
