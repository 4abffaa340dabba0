"""From a model description to a memory image."""

from collections.abc import Mapping
from typing import NamedTuple

from ..spec.config import Config
from ..spec.model import Model
from ..support.errors import InputError
from ..support.progress import notice
from .assembler import Assembler, Sizer
from .cache_format import WIDE_CACHE, CacheFormat
from .checkpoint import check_weights
from .image import Image, StoredMatrix
from .limits import check_limits, exceeded_limits, exceeded_memory, too_large
from .memory_plan import Footprint
from .planes import MatrixKey, Rounder, round_to_nearest
from .program import Program
from .storage import choose_storage

Planes = int | Mapping[MatrixKey, int]


class StoragePlan(NamedTuple):
    matrices: tuple[StoredMatrix, ...]
    size: int  # bytes of the image
    notices: tuple[str, ...]


def plan_storage(
    model: Model, config: Config, planes: Planes = 4, cache: CacheFormat = WIDE_CACHE
) -> StoragePlan:
    """How the model would be stored, without rounding or packing anything."""
    return dry_run(model, config, planes, cache)[0]


def compile_model(
    model: Model,
    config: Config,
    planes: Planes = 4,
    rounder: Rounder = round_to_nearest,
    cache: CacheFormat = WIDE_CACHE,
) -> Image:
    plan, sizer, body = checked_dry_run(model, config, planes, cache)
    for text in plan.notices:
        notice(text)
    # Data follows the program, whose length is now known.
    assembler = Assembler(len(sizer.instructions))
    Program(model, config, choose_storage(model, config, planes), rounder, cache, assembler).emit()
    return Image(
        name=model.name,
        architecture=model.architecture,
        text=model.text,
        config=config,
        memory=assembler.link(),
        labels=tuple(assembler.labels),
        body_instructions=body,
        matrices=plan.matrices,
        cache=cache,
    )


def checked_dry_run(
    model: Model, config: Config, planes: Planes, cache: CacheFormat
) -> tuple[StoragePlan, Sizer, int]:
    """A `dry_run` that refuses whatever can be refused before the long work."""
    check_limits(model.name, model.architecture, config)
    plan, sizer, body = dry_run(model, config, planes, cache)
    if plan.size > config.memory_bytes:
        needed = Footprint(model.name, model.architecture, plan.size, cache).least_bytes(config)
        raise too_large(model.name, config, exceeded_memory(needed, config))
    check_weights(model)
    return plan, sizer, body


def dry_run(
    model: Model, config: Config, planes: Planes, cache: CacheFormat
) -> tuple[StoragePlan, Sizer, int]:
    """The plan, the program without its addresses, and how many instructions its body has."""
    storage, sizer = choose_storage(model, config, planes), Sizer(0)
    try:
        body = Program(model, config, storage, round_to_nearest, cache, sizer).emit()
    except InputError:
        raise
    except ValueError as error:  # some field of an instruction overflows
        excesses = exceeded_limits(model.architecture, config)
        if excesses and (refusal := too_large(model.name, config, excesses)).larger is None:
            raise refusal from None
        raise InputError(f"{model.name} is too large for any configuration: {error}") from None
    notices = dict.fromkeys(stored.notice for stored in storage.values() if stored.notice)
    summaries = tuple(stored.summary() for stored in storage.values())
    size = Assembler(len(sizer.instructions)).size + sizer.size
    return StoragePlan(summaries, size, tuple(notices)), sizer, body
