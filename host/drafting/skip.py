"""Self-speculation (Zhang et al., 2024): the model drafts for itself, with some layers left out.

It reads the same weights and the same KV cache, through a second, shorter program.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...compiler.image import Image
from ...spec import isa
from ...spec.passes import Node
from ...spec.sampling import Sampler
from ...support.errors import InputError
from .interface import Drafter, Guess, Verdict
from .method import Method, Seat
from .tree import chain

# A guess with less than this lead over its runner-up ends the chain.
_LEAST_LEAD = 2.0


def skipping_image(image: Image) -> Image:
    """Without every fourth layer, but never the first or the last. Its memory is its program."""
    layers = image.architecture.layers
    if layers < 3:
        raise InputError(f"{image.name} has too few layers to skip one. Use --draft auto.")
    skipped = range(layers - 2, 0, -4)

    def is_kept(label: str, op: isa.Instruction) -> bool:
        layer = re.match(r"layer (\d+)", label)
        return not (layer and int(layer[1]) in skipped) or isinstance(op, isa.Frequencies)

    kept = [x for x in zip(image.labels, image.decoded(), strict=True) if is_kept(*x)]
    return replace(
        image,
        memory=np.frombuffer(b"".join(op.encode() for _, op in kept), np.uint8),
        labels=tuple(label for label, _ in kept),
        body_instructions=image.body_instructions - (image.instructions - len(kept)),
        matrices=tuple(x for x in image.matrices if x.layer not in skipped),
        draft_head=None,
    )


class Skip(Method):
    def __init__(self, image: Image) -> None:
        self.image = skipping_image(image)
        self.appendix = self.image.memory

    def follow(self, seat: Seat) -> Drafter:
        model = replace(seat.model, image=self.image, program=seat.model.appendix, is_draft=True)
        return _Chain(seat._replace(model=model))


class _Chain:
    def __init__(self, seat: Seat) -> None:
        self._model, self._cache, self._longest = seat.model, seat.cache, seat.longest

    def propose(self, tokens: Sequence[int], limit: int) -> list[Guess]:
        """Its passes write only slots that the model's own pass writes again."""
        guessed = [tokens[-1]]
        for position in range(len(tokens) - 1, self._longest - 2)[:limit]:
            root = Node(token=guessed[-1], root=True, position=position, cache=self._cache.address)
            best, *others = self._model.run([root], Sampler()).reports[0].candidates
            guessed.append(best[0])
            if others and best[1] - others[0][1] < _LEAST_LEAD:
                break
        return chain(guessed[1:])

    def observe(self, verdict: Verdict) -> None:
        """There is nothing to remember."""
