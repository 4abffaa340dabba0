"""The core that `build --model` makes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...compiler.image import Image
from ...compiler.lowering.limits import spare_parts
from ...fpga.targets.protocol import Target
from ...spec.config import Config
from ...support.errors import InputError
from .estimator import DRAFT_GAIN
from .explore import SEARCHED_KEYS, Candidate, explore, starting_core

CONTEXT = 128
# A core must be so much faster than one that can do more, or that is known to route.
_WORTHWHILE = 1.02


def fastest_core(image: Image, target: Target, fixed: Mapping[str, Any]) -> Candidate:
    """The board's usual core, one sized for the model, or that without the parts it can spare."""
    usual, sized = target.configure(None, fixed), starting_core(image, target, None, CONTEXT, fixed)
    lean = replace(sized, **{key: x for key, x in spare_parts(image).items() if key not in fixed})

    def best(base: Config, keys: Mapping[str, Any]) -> Candidate:
        return explore(image, target, base, CONTEXT, keys, DRAFT_GAIN)[0]

    found = []
    for base, keys in ((usual, {x: getattr(usual, x) for x in SEARCHED_KEYS}), (sized, fixed)):
        with suppress(InputError):
            found.append(best(base, keys))
    found.append(best(lean, fixed))
    top = max(x.speculation.tokens_per_second for x in found)
    return next(x for x in found if _WORTHWHILE * x.speculation.tokens_per_second >= top)
