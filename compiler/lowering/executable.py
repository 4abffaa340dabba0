"""An image laid out for one core."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...spec import isa
from ...spec.config import FAR_START, SEGMENT, Config, ceil_div, round_up
from ...spec.device import Device
from ...spec.layout import ALIGNMENT
from ...spec.registers import Launch
from ...support.errors import InputError
from ..image import Image
from .assembler import Assembler
from .attention import head_layout
from .embedding import reserve_embedding
from .limits import exceeded_limits, exceeded_memory, missing_parts, too_large
from .program import emit_model
from .steps import Steps

LOGIT_BYTES = 4
# A pass reads one buffer and writes another, and a drafter may need a third.
FEWEST_STATES = 3


@dataclass(frozen=True, eq=False)
class Executable:
    """Its program starts at byte 0, and every address is relative, so it can lie at any multiple of
    `image_alignment`."""

    image: Image
    config: Config
    assembler: Assembler
    body: int  # instructions of a pass that needs no logits
    lengths: list[int]  # of one that samples, by the levels of the draft head that follow
    cached_heads: int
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

    def upload(self, device: Device, base: int, memory: NDArray[np.uint8] | None = None) -> None:
        """`memory` is what `link` gave."""
        memory = self.link() if memory is None else memory
        if self.assembler.far_size and base:
            raise InputError(f"{self.image.name} is so large that it can only be the main model")
        device.upload(base, memory[: self.size])
        if self.assembler.far_size:
            device.upload(FAR_START, memory[FAR_START:])

    def length(self, head: bool = True, levels: int = 0) -> int:
        """How many instructions a pass runs."""
        return self.lengths[levels] if head else self.body

    def layer_end(self, layer: int) -> int:
        """How many instructions reach the end of a layer."""
        return max(n for n, x in enumerate(self.labels, 1) if x.startswith(f"layer {layer}:"))

    @property
    def segment_bytes(self) -> int:
        """Of KV cache."""
        head = head_layout(self.image.architecture, self.image.cache, self.config)
        return round_up(max(self.cached_heads * head.size, 1), ALIGNMENT)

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
        "FFN": next((size for size in shape.ffn_sizes if size % 2), 0),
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

    def emit(program_length: int, tapped: bool) -> Executable:
        steps = Steps(image, config, out := Assembler(program_length, config))
        lengths = emit_model(steps, reserve_embedding(image, out), tapped)
        heads = shape.cached_heads + image.draft_kv_heads
        return Executable(
            image, config, out, *lengths, heads, steps.scratch_words, steps.state_bytes
        )

    try:
        # A draft head does without the earlier layers' states if the core has no room for them.
        if not (tapped := (model := emit(0, True)).scratch_words <= config.scratch_words):
            model = emit(0, False)
        Launch(instructions=len(model.program))  # it checks its fields
        return emit(len(model.program), tapped)  # data follows the program
    except InputError:
        raise
    except ValueError as error:  # some field of an instruction overflows
        excesses = exceeded_limits(shape, config)
        if excesses and (refusal := too_large(image.name, config, excesses)).larger is None:
            raise refusal from None
        raise InputError(f"{image.name} is too large for any configuration: {error}") from None
