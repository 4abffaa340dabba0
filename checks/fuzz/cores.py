"""Random configurations, small enough to build in a minute."""

from dataclasses import replace

from ...spec.config import MAX_CHANNELS, Config, kv_alignment
from .case import Case
from .draws import Draws

_PORTS = (2, 8, 16, 64, 4, 32, 128)
_NARROW: dict = {"engines": 1, "channels": 1, "channel_bytes": 0, "vector_width": 1}


def core_of(case: Case, given: Config) -> Config:
    if case.core == 0:
        return given
    draws = Draws(Case(seed=case.core), "core")
    port = _PORTS[(case.core - 1) % len(_PORTS)]
    tokens = draws.choice([n for n in (1, 2, 3, 4, 6, 8, 16) if n * port <= 256])
    lanes, hidden = kv_alignment(port), 2 * draws.between(12, 80)
    narrow = replace(
        given,
        **_NARROW,
        port_bytes=port,
        memory_rate=port,
        tokens=tokens,
        table_group=draws.choice([1, 3, 5, 5] if port <= 16 else [3, 5]),
        table_sharing=draws.between(1, 4),
        tile_rows=draws.between(2, 200),
        vector_lanes=draws.choice([n for n in (1, 2, 4) if tokens % n == 0]),
        attention_lanes=draws.choice([lanes, min(lanes, 16), 2 * lanes]),
        max_hidden=hidden,
        max_ffn=draws.between(16, 400),
        max_head_size=draws.between(4, min(hidden, 100)),
        max_query_group=draws.between(1, 5),
        max_context=draws.choice([200, 257, 600, 1024]),
        max_vocab=draws.between(100, 700),
        max_top_k=draws.choice([8, 16, 64]),
        memory_bytes=8 << 20,
        memory_latency=draws.choice([1, 8, 64]),
        uram=draws.chance(0.3),
        attention_queries=draws.between(1, 5),
        group_scales=draws.chance(0.7),
        narrow_cache=draws.chance(0.7),
        shortlist=draws.chance(0.7),
        sampled_drafts=draws.chance(0.7),
        max_taps=draws.choice([0, 2, 3, 4, 4, 8]),
        recurrent_lanes=draws.choice([0, 8, 8, 16, 32]),
        max_hadamard=draws.choice([64, 64, 128, 512]),
        weight_queue=draws.choice([0, 0, draws.between(1, 600)]),
        foresight=draws.chance(0.6),
        logit_processing=draws.chance(0.8),
        max_experts=draws.choice([0, 2, 8, 32, 256]),
        value_pages=draws.chance(0.7),
        block_attention=draws.chance(0.7),
    )
    return _widened(narrow, Draws(Case(seed=case.core), "widths")) if case.core % 2 == 0 else narrow


def _widened(core: Config, draws: Draws) -> Config:
    most = 512 // (core.port_bytes * core.tokens) if core.port_bytes > 2 else 1
    engines = draws.choice([n for n in (1, 2, 2, 4, 4, 8, 16) if n <= most])
    each = draws.choice([n for n in (1, 2, 4) if n <= min(core.beat_words, MAX_CHANNELS / engines)])
    share, width = core.port_bytes // each, draws.choice([1, 2, 4, 8])
    narrower = [x for x in (share // 2, share // 4) if x >= 4 and engines * each > 1]
    channel_bytes = draws.choice([0, *narrower])
    return replace(
        core,
        engines=engines,
        channels=engines * each,
        channel_bytes=channel_bytes,
        memory_rate=engines * each * (channel_bytes or share),
        vector_width=width,
        max_head_size=max(core.max_head_size, 2 * width),
        trim_tables=draws.chance(0.5),
        recurrent_lanes=draws.choice([core.recurrent_lanes] * 4 + [64, 128]),
    )
