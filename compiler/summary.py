"""What `tercet info` says of a model: its shape, its storage, and the presets that hold it."""

from dataclasses import asdict, replace
from typing import Any

from ..spec.config import PRESETS, Config, TooLargeError
from ..spec.model import Model
from ..support.errors import InputError
from ..support.progress import notice
from .checkpoint import read_settings
from .image import Image, count_weights, head_of
from .limits import check_limits
from .memory_plan import Footprint, plan_memory
from .random_model import random_model
from .recipe import Recipe


def summarise(model: Model | Image, config: Config, recipe: Recipe) -> dict[str, Any]:
    plan = recipe.plan(model, config)
    for text in plan.notices:
        notice(text)
    architecture = asdict(model.architecture)
    for key in ("rope_frequencies", "other_rope_frequencies", "scale_columns"):
        del architecture[key]
    return {
        "name": model.name,
        "architecture": architecture,
        "weights": count_weights(plan.matrices),
        "tokenizer": model.text.tokenizer_json is not None,
        "chat_template": model.text.chat_template is not None,
        "stop_ids": list(model.text.stop_ids),
        "sampling": dict(model.text.sampling),
        "matrices": [matrix._asdict() for matrix in plan.matrices],
        **asdict(recipe.cache_of(model)),
        "head": head_of(plan.matrices),
        "draft_head": bool(model.draft_head) if isinstance(model, Image) else recipe.draft_head,
        "bytes": plan.size,
        "config": asdict(config),
        **_fit(model, config, recipe),
        "presets": {name: _fit(model, preset, recipe) for name, preset in PRESETS.items()},
    }


def without_weights(source: str) -> Model:
    """A stand-in, fit only to be summarised, for a checkpoint that has only its settings."""
    architecture, text = read_settings(source)
    notice(f"{source} has no weights, so its storage is worked out from its shape alone")
    return replace(random_model(source, architecture), text=text)


def _fit(model: Model | Image, config: Config, recipe: Recipe) -> dict[str, Any]:
    try:
        check_limits(model.name, model.architecture, config)
        if isinstance(model, Image):
            model.check_runs_on(config)
        size = recipe.plan(model, config).size
        plan = plan_memory(
            config, Footprint(model.name, model.architecture, size, recipe.cache_of(model))
        )
    except TooLargeError as error:
        return {"fits": False, "reason": error.cause}
    except InputError as error:
        cause = str(error).removeprefix(model.name).split(". ")[0].split("; ")[0]
        return {"fits": False, "reason": f"it{cause}"}
    return {"fits": True, "context": plan.context}
