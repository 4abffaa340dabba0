"""A question for the formulas: a model, a core, a device and the passes to price."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ...compiler.image import Image
from ...compiler.lowering.executable import lower
from ...compiler.lowering.workload import Workload, phases
from ...compiler.options import STORAGE_KEYS, CompileOptions
from ...compiler.pipeline import open_model, outline
from ...fpga.area.model import area_by_unit
from ...fpga.flow.netlist import Area
from ...fpga.targets import find_target, usual_target
from ...fpga.targets.protocol import Target
from ...model.weights import Model
from ...spec.config import MAX_TOKENS, Config
from ...spec.presets import DEFAULT_PRESET
from ...spec.settings import load_config, parse_settings, preset_name, suggestion
from ...support.errors import InputError
from ...support.limits import MAX_POSITIONS
from ...support.quantities import in_range
from ..figures import headline
from .activity import count_activity
from .energy import EnergyCosts
from .estimator import DRAFT_GAIN, Estimator

FAMILIES = ("ecp5", "gowin", "xcup")
_RANGES = {
    **dict.fromkeys(("context", "prompt_tokens"), (0, MAX_POSITIONS)),
    **dict.fromkeys(("sequences", "draft_nodes"), (1, MAX_TOKENS)),
    "draft_gain": (0, 1),
}


@dataclass(frozen=True, kw_only=True)
class EstimateRequest:
    model: Model | Image
    options: CompileOptions = field(default_factory=CompileOptions)
    source: Config | str | Path | None = None  # of the configuration
    overrides: Mapping[str, Any] = field(default_factory=dict)
    board: str | None = None
    family: str | None = None
    context: int
    prompt_tokens: int = 0
    sequences: int = 1
    draft_nodes: int | None = None
    draft_gain: float = DRAFT_GAIN
    energy: EnergyCosts = field(default_factory=EnergyCosts)

    def __post_init__(self) -> None:
        for name, bounds in _RANGES.items():
            if (value := getattr(self, name)) is not None or name != "draft_nodes":
                vars(self)[name] = in_range(name, value, *bounds, whole=name != "draft_gain")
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
        return self.target.configure(self._base, self.overrides)

    @cached_property
    def estimator(self) -> Estimator:
        return Estimator(lower(outline(self.model, self.options), self.config))

    @cached_property
    def phases(self) -> dict[str, list[Workload]]:
        levels = self.estimator.model.image.levels
        return phases(
            self.config, self.context, self.prompt_tokens, self.sequences, levels, self.draft_nodes
        )

    def report(self) -> dict[str, Any]:
        """The result of `tercet estimate`."""
        config, target, estimator = self.config, self.target, self.estimator
        family = self.family or (target.family if target else "xcup" if config.uram else "ecp5")
        units = area_by_unit(config, family)
        area = sum(units.values(), Area())
        obstacle = estimator.why_not(self.phases)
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
            "image_bytes": estimator.model.size,
            "phases": details,
            "units": {unit: asdict(part) for unit, part in units.items()},
            "energy_constants": asdict(self.energy),
        }

    @property
    def _base(self) -> Config | str | Path | None:
        return (
            self.model.config
            if isinstance(self.model, Image) and self.source is None
            else self.source
        )

    def _details(self, passes: Sequence[Workload]) -> dict[str, Any]:
        phase = self.estimator.phase(passes)
        activity = count_activity(self.estimator.model, passes)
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
    draft_nodes: int | None = None,
    draft_gain: float = DRAFT_GAIN,
    energy: Mapping[str, float] | None = None,
    **storage: Any,
) -> dict[str, Any]:
    """What `tercet estimate --json` prints. docs/python.md describes the arguments."""
    known = STORAGE_KEYS
    for name in storage.keys() - known:
        remedy = suggestion(name, known) or " Keys of the configuration go in overrides."
        raise TypeError(f"There is no option '{name}'.{remedy}")
    return EstimateRequest(
        options=CompileOptions(**storage),
        source=config,
        overrides=parse_settings(overrides or {}),
        board=board,
        family=family,
        context=context,
        prompt_tokens=prompt_tokens,
        sequences=sequences,
        draft_nodes=draft_nodes,
        draft_gain=draft_gain,
        energy=EnergyCosts.of(energy or {}),
        model=open_model(model, shape=shape, weights=False),
    ).report()
