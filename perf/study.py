"""A question for the formulas: a model, a core, a device and the passes to price."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

from ..compiler.checkpoint import read_architecture
from ..compiler.image import Image
from ..compiler.image_file import load_image
from ..compiler.outline import Outline
from ..compiler.recipe import Recipe
from ..compiler.workload import Workload, phases
from ..fpga.flow.netlist import Area
from ..host.models import is_image_file
from ..spec.config import DEFAULT_PRESET, MAX_TOKENS, Config
from ..spec.model import Architecture
from ..spec.settings import load_config, parse_settings, preset_name, suggestion
from ..spec.shapes import SHAPES
from ..support.errors import InputError
from ..support.limits import MAX_POSITIONS
from .activity import count_activity
from .area_model import area_by_unit
from .energy import EnergyCosts
from .estimator import DRAFT_GAIN, Estimator
from .figures import headline
from .targets import Target, find_target, usual_target

FAMILIES = ("ecp5", "gowin", "xcup")


class Subject(NamedTuple):
    name: str
    architecture: Architecture
    image: Image | None = None


def open_subject(model: str | Path | None, shape: str | None) -> Subject:
    """A model or a published shape. No weights are read or downloaded."""
    if shape is not None:
        if model:
            raise InputError(f"Both {model} and --shape {shape} name a model. Give one.")
        if (name := shape.lower()) not in SHAPES:
            raise InputError(f"There is no shape {shape!r}. Choose one of {', '.join(SHAPES)}.")
        return Subject(name, SHAPES[name])
    if model and is_image_file(model):
        image = load_image(Path(model))
        return Subject(image.name, image.architecture, image)
    return Subject(str(model or "demo"), read_architecture(model))


@dataclass(frozen=True, kw_only=True)
class Study:
    subject: Subject
    recipe: Recipe = field(default_factory=Recipe)
    source: Config | str | Path | None = None  # of the configuration
    overrides: Mapping[str, Any] = field(default_factory=dict)
    board: str | None = None
    family: str | None = None
    context: int
    prompt_tokens: int = 0
    sequences: int = 1
    draft_gain: float = DRAFT_GAIN
    energy: EnergyCosts = field(default_factory=EnergyCosts)

    def __post_init__(self) -> None:
        for name, kind, low, high in (
            ("context", Integral, 0, MAX_POSITIONS),
            ("prompt_tokens", Integral, 0, MAX_POSITIONS),
            ("sequences", Integral, 1, MAX_TOKENS),
            ("draft_gain", Real, 0, 1),
        ):
            value: Any = getattr(self, name)
            if not (isinstance(getattr(self, name), kind) and low <= value <= high):
                wanted = "a whole number" if kind is Integral else "a number"
                raise InputError(f"{name} is {value!r}. Use {wanted} from {low} to {high:,}.")
            object.__setattr__(self, name, int(value) if kind is Integral else float(value))
        if self.family not in (None, *FAMILIES):
            raise InputError(f"There is no family {self.family!r}. Use {', '.join(FAMILIES)}.")

    @cached_property
    def target(self) -> Target | None:
        """The board, or else the device that has the preset's name."""
        if self.board is None:
            base = DEFAULT_PRESET if self._base is None else self._base
            preset = preset_name(base) if isinstance(base, Config) else str(base)
            return usual_target(preset, self.family)
        target = find_target(self.board)
        if self.family not in (None, target.family):
            raise InputError(f"{self.board} is of family {target.family}. Leave out --family.")
        return target

    @cached_property
    def config(self) -> Config:
        if self.board is None or self.target is None:
            return load_config(self._base, self.overrides)
        base = self.target.config if self._base is None else self._base
        return self.target.configure(base, self.overrides)

    @cached_property
    def estimator(self) -> Estimator:
        name, architecture, image = self.subject
        if image:
            image = self.recipe.image(image, self.config)
            return Estimator(Outline.of_image(image, self.config), self.config)
        return Estimator(self.recipe.outline(name, architecture, self.config), self.config)

    @cached_property
    def phases(self) -> dict[str, list[Workload]]:
        levels = self.estimator.outline.image.levels
        return phases(self.config, self.context, self.prompt_tokens, self.sequences, levels)

    def report(self) -> dict[str, Any]:
        """The result of `tercet estimate`."""
        config, target, estimator = self.config, self.target, self.estimator
        family = self.family or (target.family if target else "xcup" if config.uram else "ecp5")
        units = area_by_unit(config, family)
        area = sum(units.values(), Area())
        obstacle = estimator.obstacle(self.phases)
        if target:
            obstacle = obstacle or target.overflow(area) or target.mismatch(config)
        details = {name: self._details(passes) for name, passes in self.phases.items()}
        speculation = estimator.speculation(self.context, self.draft_gain)
        return {
            **headline({name: estimator.phase(passes) for name, passes in self.phases.items()}),
            "speculative_tokens_per_second": speculation.tokens_per_second,
            "speculative_nodes": speculation.nodes,
            "joules_per_token": details["decode"]["joules_per_token"],
            **asdict(area),
            "macs_per_cycle": config.macs_per_cycle,
            "fits": obstacle is None,
            "obstacle": obstacle,
            "board": target.name if target else None,
            "family": family,
            "basis": "estimated",
            "image_bytes": estimator.outline.size,
            "phases": details,
            "units": {unit: asdict(part) for unit, part in units.items()},
            "energy_constants": asdict(self.energy),
        }

    @property
    def _base(self) -> Config | str | Path | None:
        image = self.subject.image
        return image.config if image and self.source is None else self.source

    def _details(self, passes: Sequence[Workload]) -> dict[str, Any]:
        phase = self.estimator.phase(passes)
        activity = count_activity(self.estimator.outline, self.config, passes)
        joules = self.energy.joules(activity, phase.milliseconds / 1000)
        return asdict(phase) | {
            "breakdown": self.estimator.breakdown(passes),
            "memory_bytes": self.estimator.memory_bytes(passes),
            "activity": activity,
            "joules": joules,
            "joules_per_token": sum(joules.values()) / phase.tokens,
        }


def estimate(
    model: str | Path | None = None,
    *,
    shape: str | None = None,
    config: Config | str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    board: str | None = None,
    family: str | None = None,
    context: int = 128,
    prompt_tokens: int = 64,
    sequences: int = 1,
    draft_gain: float = DRAFT_GAIN,
    energy: Mapping[str, float] | None = None,
    **storage: Any,
) -> dict[str, Any]:
    """What `tercet estimate --json` prints. docs/python.md describes the arguments."""
    known = [x.name for x in fields(Recipe)]
    for name in storage.keys() - known:
        remedy = suggestion(name, known) or " Keys of the configuration go in overrides."
        raise TypeError(f"There is no option '{name}'.{remedy}")
    return Study(
        recipe=Recipe(**storage),
        source=config,
        overrides=parse_settings(overrides or {}),
        board=board,
        family=family,
        context=context,
        prompt_tokens=prompt_tokens,
        sequences=sequences,
        draft_gain=draft_gain,
        energy=EnergyCosts.of(energy or {}),
        subject=open_subject(model, shape),
    ).report()
