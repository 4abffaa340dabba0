"""What a model would compile to, from its architecture alone."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..spec import isa
from ..spec.config import Config
from ..spec.model import Architecture
from .cache_format import WIDE_CACHE, CacheFormat
from .compile import dry_run
from .draft_head.program import outline_head
from .draft_head.weights import DraftHead
from .image import Image
from .random_model import random_model
from .workload import Workload


@dataclass(frozen=True)
class Outline:
    image: Image  # its memory may be empty
    program: list[isa.Instruction]  # with every level of its draft head
    size: int  # bytes of the whole image

    @classmethod
    def of_image(cls, image: Image, config: Config) -> Self:
        image.check_runs_on(config)
        return cls(image, image.decoded(image.levels, config), len(image.memory))

    @classmethod
    def of_shape(
        cls,
        name: str,
        shape: Architecture,
        config: Config,
        planes: int,
        cache: CacheFormat = WIDE_CACHE,
        shortlist: bool = False,
        draft_head: bool = False,
    ) -> Self:
        """The shape may exceed the configuration's limits and its memory."""
        model = random_model(name, shape, shortlist)
        plan, sizer, body = dry_run(model, config, planes, cache)
        image = Image(
            name=name,
            architecture=shape,
            text=model.text,
            config=config,
            memory=np.zeros(0, np.uint8),
            labels=tuple(sizer.labels),
            body_instructions=body,
            matrices=plan.matrices,
            cache=cache,
        )
        if not draft_head:
            return cls(image, sizer.instructions, plan.size)
        stored, levels, size = outline_head(image, DraftHead.random(shape))
        return cls(replace(image, draft_head=stored), sizer.instructions + levels, plan.size + size)

    def program_of(self, work: Workload) -> list[isa.Instruction]:
        return self.program[: self.image.program(work.head, work.levels)[1]]
