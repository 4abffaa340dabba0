"""The choices of how a model is stored, and all that is made from them.

A field is the flag of the same name. Commands reach the compiler only through these methods.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from ..spec.config import MAX_PLANES, Config
from ..spec.model import Architecture, Model
from ..support.errors import InputError
from ..support.progress import notice
from .balance import balance
from .cache_format import CacheFormat
from .compile import StoragePlan, compile_model, plan_storage
from .draft_head.program import with_draft_head
from .draft_head.weights import DraftHead, Sizes
from .image import Image
from .image_cache import cached_image
from .limits import exceeded_limits, exceeded_memory, too_large
from .memory_plan import Footprint
from .outline import Outline
from .random_model import random_image, with_random_coarse_head

HEADS = ("full", "shortlist")
# A smaller model is compiled in less time than it takes to look it up.
_LEAST_CACHED_WEIGHTS = 10_000_000


@dataclass(frozen=True, kw_only=True)
class Recipe:
    planes: int = 4
    key_bits: int = 8
    value_bits: int = 8
    head: str = "full"
    # A real model's is added to its image afterwards, as it needs the tokenizer.
    draft_head: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        if type(self.planes) is not int or not 1 <= self.planes <= MAX_PLANES:
            raise InputError(
                f"planes is {self.planes!r}. Use a whole number from 1 to {MAX_PLANES}."
            )
        if self.head not in HEADS:
            raise InputError(f"head is {self.head!r}. Use {' or '.join(HEADS)}.")
        if not isinstance(self.draft_head, bool):
            raise InputError(f"draft_head is {self.draft_head!r}. Use true or false.")
        self.cache  # noqa: B018 - it checks its own fields

    @property
    def cache(self) -> CacheFormat:
        return CacheFormat(key_bits=self.key_bits, value_bits=self.value_bits)

    def cache_of(self, model: Model | Image) -> CacheFormat:
        return model.cache if isinstance(model, Image) else self.cache

    @staticmethod
    def check_describes(image: Image, choices: Mapping[str, object]) -> None:
        """An image stays as it was compiled, so a choice that it contradicts is refused."""
        planes = {x.planes for x in image.matrices if x.role != "coarse"}
        planes = planes - {1} or planes  # a ternary matrix has one, whatever was asked
        stored = vars(image.cache) | {
            "planes": planes.pop() if len(planes) == 1 else "that differ by matrix",
            "head": "shortlist" if image.has_shortlist else "full",
            "draft_head": image.draft_head is not None,
        }
        for name, value in choices.items():
            if value != stored[name]:
                flag = "--" + name.replace("_", "-")
                had = f"with {flag} {stored[name]}" if stored[name] else "without a draft head"
                wanted = flag if value is True else f"{flag} {value}"
                raise InputError(
                    f"{image.name} is compiled already, {had}. Give {wanted} to `tercet compile` "
                    "with its checkpoint."
                )

    def image(self, model: Model | Image, config: Config) -> Image:
        """An image stays as it was compiled."""
        if isinstance(model, Image):
            self._check_agrees(model)
            model.check_runs_on(config)
            return model
        self._check_limits(model, config)
        if self._fits_coarse_head(model):
            from .calibration import compile_with_shortlist

            make = partial(
                compile_with_shortlist, config=config, planes=self.planes, cache=self.cache
            )
        else:
            make = partial(compile_model, config=config, planes=self.planes, cache=self.cache)
        return self._cached(model, config, "", make)

    def calibrated_image(
        self,
        model: Model,
        config: Config,
        windows: Sequence[Sequence[int]] | int,
        mean_planes: float | None = None,
    ) -> Image:
        """A number of `windows` asks the model to write so many."""
        from .calibration import compile_calibrated

        self._check_limits(model, config)
        options = self.planes, mean_planes, self.cache, self._fits_coarse_head(model)

        def make(model: Model) -> Image:
            return compile_calibrated(model, config, windows, *options)

        return self._cached(model, config, repr((windows, mean_planes)), make)

    def random_image(self, name: str, shape: Architecture, config: Config) -> Image:
        image = random_image(name, shape, config, self.planes, self.cache, self._shortlist)
        return with_draft_head(image, DraftHead.random(shape)) if self.draft_head else image

    def plan(self, model: Model | Image, config: Config) -> StoragePlan:
        if isinstance(model, Image):
            self._check_agrees(model)
            return StoragePlan(model.matrices, len(model.memory), ())
        stand_in = with_random_coarse_head(model) if self._shortlist else model
        plan = plan_storage(stand_in, config, self.planes, self.cache)
        if self.draft_head:
            named = model.name, model.architecture, config
            added = self.outline(*named).size - replace(self, draft_head=False).outline(*named).size
            return plan._replace(size=plan.size + added)
        return plan

    def outline(self, name: str, shape: Architecture, config: Config) -> Outline:
        choices = self.planes, self.cache, self._shortlist, self.draft_head
        return Outline.of_shape(name, shape, config, *choices)

    def _check_limits(self, model: Model, config: Config) -> None:
        """The remedy counts the memory too, so that it is the only one needed."""
        name, shape = model.name, model.architecture
        if excesses := exceeded_limits(shape, config):
            footprint = Footprint(name, shape, self.outline(name, shape, config).size, self.cache)
            excesses += exceeded_memory(footprint.least_bytes(config), config)
            raise too_large(name, config, excesses)
        if self.draft_head:
            Sizes.of(shape)

    @property
    def _shortlist(self) -> bool:
        return self.head == "shortlist"

    def _fits_coarse_head(self, model: Model) -> bool:
        if self._shortlist and model.head.ternary:
            notice("the head is ternary, and so as small as a coarse one; it is stored whole")
        return self._shortlist and not model.head.ternary

    def _check_agrees(self, image: Image) -> None:
        usual = vars(Recipe())
        self.check_describes(image, {x: y for x, y in vars(self).items() if y != usual[x]})

    def _cached(
        self, model: Model, config: Config, more: str, make: Callable[[Model], Image]
    ) -> Image:
        shape = model.architecture
        layer = sum(rows * columns for rows, columns in shape.projection_shapes.values())
        if shape.layers * layer + shape.vocab * shape.hidden < _LEAST_CACHED_WEIGHTS:
            return make(balance(model))
        return cached_image(model, config, repr(self) + more, lambda: make(balance(model)))
