"""An image laid out for one core."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...spec import isa
from ...spec.config import SEGMENT, Config, ceil_div, round_up
from ...spec.layout import ALIGNMENT
from ...support.errors import InputError
from ..image import Image
from .assembler import Assembler
from .attention import head_layout
from .draft_levels import DraftLevels
from .embedding import reserve_embedding
from .limits import exceeded_limits, exceeded_memory, missing_parts, too_large
from .program import emit_model
from .steps import Steps

LOGIT_BYTES = 4
# A pass reads one buffer and writes another, and a drafter may need a third.
FEWEST_STATES = 3


@dataclass(frozen=True, eq=False)
class Executable:
    """Its program starts at byte 0, and every address is relative, so it can lie anywhere."""

    image: Image
    config: Config
    assembler: Assembler
    body: int  # instructions of a pass that needs no logits
    sampling: int  # of one that samples; a draft head's levels follow
    scratch_words: int
    state_bytes: int  # of each buffer of a sequence's state

    @property
    def program(self) -> list[isa.Instruction]:
        return self.assembler.instructions

    @property
    def labels(self) -> list[str]:
        """One for each instruction, such as "layer 3: down"."""
        return self.assembler.labels

    @property
    def size(self) -> int:
        return self.assembler.size

    def link(self) -> NDArray[np.uint8]:
        """Its memory. Only this reads the weights."""
        return self.assembler.link()

    def length(self, head: bool = True, levels: int = 0) -> int:
        """How many instructions a pass runs."""
        drafting = levels and levels * (len(self.program) - self.sampling) // self.image.levels
        return self.sampling + drafting if head else self.body

    @property
    def segment_bytes(self) -> int:
        """Of KV cache."""
        shape = self.image.architecture
        head = head_layout(shape, self.image.cache, self.config)
        return round_up(max(shape.cached_heads * head.size, 1), ALIGNMENT)

    @property
    def node_bytes(self) -> int:
        """Of one node's logits."""
        return round_up(LOGIT_BYTES * self.image.architecture.vocab, ALIGNMENT)

    def cache_bytes(self, positions: int) -> int:
        return ceil_div(positions, SEGMENT) * self.segment_bytes

    def check_fit(self) -> None:
        """The core must hold the model, and its memory the shortest KV cache too."""
        least = self.size + self.segment_bytes + self.config.tokens * self.node_bytes
        least += FEWEST_STATES * self.state_bytes
        excesses = exceeded_limits(self.image.architecture, self.config, self.scratch_words)
        excesses += missing_parts(self.image, self.config)
        if excesses := excesses + exceeded_memory(least, self.config):
            raise too_large(self.image.name, self.config, excesses)


def lower(image: Image, config: Config) -> Executable:
    """The model may pass the core's limits, so that it can be priced all the same."""
    shape = image.architecture
    sizes = {
        "hidden": shape.hidden,
        "FFN": shape.ffn,
        "head": shape.head_size,
        "value": shape.value_size,
    }
    if shape.key_size % 8:
        raise InputError(
            f"{image.name} has recurrent keys of {shape.key_size}; only multiples of 8 can run"
        )
    for what, size in sizes.items():
        if size % 2:
            raise InputError(
                f"{image.name} has an odd {what} size, {size}; only even sizes can run"
            )

    def emit(program_length: int) -> Executable:
        steps = Steps(image, config, out := Assembler(program_length))
        embedding = reserve_embedding(image, out)
        body, sampling = emit_model(steps, embedding), len(out.instructions)
        DraftLevels(steps).emit(embedding)
        return Executable(
            image, config, out, body, sampling, steps.scratch_words, steps.state_bytes
        )

    try:
        return emit(len(emit(0).program))  # data follows the program, whose length is then known
    except InputError:
        raise
    except ValueError as error:  # some field of an instruction overflows
        excesses = exceeded_limits(shape, config)
        if excesses and (refusal := too_large(image.name, config, excesses)).larger is None:
            raise refusal from None
        raise InputError(f"{image.name} is too large for any configuration: {error}") from None
