"""What both kinds of random program share: their description, and the sizes that they draw."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...spec.config import BUCKETS, SCALE_GROUP, Config, ceil_div
from ...spec.layout import HeadLayout
from .draws import Draws

# Beyond these, a larger core would only make a case slower.
MOST_COLUMNS, _MOST_ROWS = 1024, 1024
# A shortlist in smaller tiles would spend a case's time on filling tables.
LEAST_SHORTLIST_TILE = 64


class Program(NamedTuple):
    memory: NDArray[np.uint8]
    instructions: int
    body_instructions: int  # those before the head
    vocab: int
    cached_heads: int
    head: HeadLayout
    has_shortlist: bool
    levels: int = 0  # of proposals
    state_bytes: int = 0


def draw_heads(draws: Draws, config: Config) -> tuple[int, int, int]:
    """A head size, a query group and a number of KV heads that fit together."""
    size = draws.size(config.max_head_size, 2 * config.vector_width)
    room = min(config.max_hidden // size, config.head_words // (1 + ceil_div(size, 4)))
    group = draws.between(1, min(config.max_query_group, room))
    return size, group, draws.between(1, min(room // group, 3))


def draw_window(draws: Draws, config: Config) -> int:
    """None, one that ends within a tree, or one that ends anywhere."""
    within_tree, anywhere = draws.between(1, config.tokens), draws.size(config.max_context)
    return draws.choice([0, 0, 0, within_tree, anywhere, anywhere])


def draw_vocabulary(draws: Draws, config: Config) -> tuple[int, bool]:
    """Its size, and whether the head has two stages. Then tokens should often share a bucket."""
    shortlist = config.tile_rows >= LEAST_SHORTLIST_TILE and draws.chance(0.15)
    shortlist &= config.shortlist
    if shortlist and config.max_vocab > BUCKETS and draws.chance(0.7):
        return draws.between(BUCKETS, min(config.max_vocab, 5 * BUCKETS)), True
    return draws.size(min(config.max_vocab, _MOST_ROWS)), shortlist


def draw_width(draws: Draws, limit: int, grouped: bool, config: Config) -> int:
    if grouped and limit >= SCALE_GROUP:
        return SCALE_GROUP * draws.between(1, min(limit // SCALE_GROUP, 3))
    return draws.size(min(limit, MOST_COLUMNS), 2 * config.vector_width)


def key_step(config: Config) -> int:
    return max(8, 2 * config.vector_width)


def draw_within(draws: Draws, config: Config) -> int:
    """In the steps of ATTEND. Random scores lie close together, so a small one skips most."""
    return draws.choice([0, 1, draws.between(1, 64), draws.between(1, 512)]) * config.value_pages
