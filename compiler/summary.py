"""What `tercet info` says of a model: its shape, its storage, and the presets that hold it."""

from dataclasses import asdict
from typing import Any

from ..spec.config import Config, TooLargeError
from ..spec.presets import PRESETS
from ..support.errors import InputError
from .image import Image
from .lowering.executable import lower
from .lowering.memory_plan import plan_memory


def summarise(image: Image, config: Config) -> dict[str, Any]:
    architecture = asdict(image.architecture)
    for key in ("rope_frequencies", "other_rope_frequencies", "scale_columns"):
        del architecture[key]
    sizes = ("rows", "columns", "planes", "scales")
    return {
        "name": image.name,
        "architecture": architecture,
        "weights": image.weights,
        "tokenizer": image.text.tokenizer_json is not None,
        "chat_template": image.text.chat_template is not None,
        "stop_ids": list(image.text.stop_ids),
        "sampling": dict(image.text.sampling),
        "matrices": [
            {"layer": layer, "role": role, **{size: getattr(x, size) for size in sizes}}
            for (layer, role), x in image.own_matrices.items()
        ],
        **asdict(image.cache),
        "attend_within": image.attend_within,
        "head": "shortlist" if image.has_shortlist else "full",
        "draft_head": bool(image.levels),
        "bytes": lower(image, config).size,
        "config": asdict(config),
        **_fit(image, config),
        "presets": {name: _fit(image, preset) for name, preset in PRESETS.items()},
    }


def _fit(image: Image, config: Config) -> dict[str, Any]:
    try:
        (model := lower(image, config)).check_fit()
    except InputError as error:
        return {
            "fits": False,
            "reason": error.cause if isinstance(error, TooLargeError) else str(error),
        }
    return {"fits": True, "context": plan_memory(model).context}
