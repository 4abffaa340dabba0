"""The largest core that a chip holds, when no model says what is needed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from ...spec.config import Config

_LIMIT_KEYS = "max_hidden", "max_ffn", "max_head_size", "max_query_group", "max_context"
# Each holds a class of published models, from BitNet 0.7B to those of 8 billion weights.
_LIMITS = (
    (1536, 4096, 128, 7, 2048),
    (2048, 6144, 128, 8, 4096),
    (2048, 8192, 128, 8, 8192),
    (2560, 9728, 128, 8, 8192),
    (3072, 9728, 256, 8, 16384),
    (4096, 14336, 256, 16, 32768),
)
_WIDER = (
    {"tokens": 8, "vector_lanes": 2},
    {"tokens": 8, "vector_lanes": 4, "attention_queries": 4},
    {"tokens": 8, "vector_lanes": 8, "attention_queries": 4},
)


def enlarged(config: Config, fits: Callable[[Config], bool], widen: bool) -> Config:
    """First the least of the limits, then with `widen` more tokens a pass, and then the others."""

    def limits(rungs: Iterable[tuple[int, ...]]) -> Iterator[dict]:
        return (dict(zip(_LIMIT_KEYS, rung, strict=True)) for rung in rungs)

    for ladder in (limits(_LIMITS[:1]), _WIDER * widen, limits(_LIMITS)):
        for least in ladder:
            larger = replace(config, **{x: max(y, getattr(config, x)) for x, y in least.items()})
            if not fits(larger):
                break
            config = larger
    return config
