"""What speaks for a token's coming next: the text, the model's earlier candidates, and the head."""

import math
from enum import IntFlag
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...golden.verify_arithmetic import gumbel, uniform
from ...spec.config import MAX_TOKENS
from ...spec.numbers import SCORE_FRACTION
from ...spec.sampling import CANDIDATES, MAX_LEVELS
from ...spec.verify import Purpose
from ...support.jit import inlined, kernel, local
from .table import FOLLOWERS, Entries, file, find, key_of


class Source(IntFlag):
    TEXT = 1
    RECALL = 2
    HEAD = 4
    ALL = 7


# Views of a sequence's end: bit n picks the token n before the last. One without bit 0 holds
# after another token has taken the last one's place. The last of each is asked again as it stood
# a token earlier, for what an inserted token has only put off.
TEXT_VIEWS = (0b1, 0b111, 0b11111, 0b111111111, 0b110, 0b11)
RECALL_VIEWS = (0, 0b10, 0b110, 0b1, 0b11, 0b111)
REACH = 9

# The columns of a token's evidence.
TEXT, RECALL = 0, len(TEXT_VIEWS) + 1
HEAD = RECALL + len(RECALL_VIEWS) + 1
PROPOSED, FOLLOWED, LOG_CHANCE, CHANCE, ASTRAY, SAID, RECENT, JUST_SAID = range(HEAD, HEAD + 8)
FAVOURED, RARITY, NOISE, COLUMNS = range(HEAD + 8, HEAD + 12)
# What all the tokens after one node share: how often each view was seen, and then these.
DEPTH, ON_PATH, OFF_PATH, WARMTH, LAST_SAID, LAST_RARITY, SHARED = range(HEAD, HEAD + 7)

OFFERS, HIDDEN = 48, 32
_NODE = np.dtype(
    [
        *((name, np.int32) for name in ("token", "parent", "depth", "on_path", "count")),
        ("reached", np.float32),  # its chance of being accepted
        ("end", np.int32, REACH),
        ("shared", np.float32, SHARED),
        ("offers", np.int32, OFFERS),  # the `count` tokens that might follow it
        ("chances", np.float32, OFFERS),
        ("evidence", np.float32, (OFFERS, COLUMNS)),
        ("hidden", np.float32, (OFFERS, HIDDEN)),
    ],
    align=True,
)
_TALLIES = 1 << 15
STATE = np.dtype(
    [
        *((name, np.int64) for name in ("sources", "owner", "seed", "length", "levels", "nodes")),
        ("temperature", np.float32),
        ("end", np.int32, REACH),
        # The head's proposals, each level's first the one that the next level followed.
        ("proposed", np.int32, (MAX_LEVELS, CANDIDATES)),
        ("logits", np.float32, (MAX_LEVELS, CANDIDATES)),
        # By token: how often it was said, where last, and its chances among the candidates so far.
        ("tallies", np.float32, (_TALLIES, 3)),
    ],
    align=True,
)
State = Any  # a record of `STATE`
Node = Any
_LEAST_SHARE, _TEXT_NEWS, _RECALL_NEWS = 0.004, 0.2, 0.1
# All the rows that were not proposed are about as likely as so many of the last that was.
_UNREPORTED = 6
_SHARPNESS = 1.3
_NATS = math.log(2) / 2**SCORE_FRACTION
_SAMPLE = int(Purpose.SAMPLE)


def new_tree() -> NDArray:
    return np.zeros(MAX_TOKENS, _NODE)


@inlined
def push(end: NDArray[np.int32], token: int, out: NDArray[np.int32]) -> None:
    for age in range(REACH - 1, 0, -1):
        out[age] = end[age - 1]
    out[0] = token


@kernel
def file_text(state: State, text: Entries, tokens: NDArray[np.uint32]) -> None:
    whole = local(1, np.float32)
    whole[0] = 1
    for k in range(len(tokens)):
        for mask in TEXT_VIEWS:
            if mask >> min(state.length, REACH) == 0:
                file(text, key_of(state.end, mask), 1, tokens[k : k + 1], whole, _TEXT_NEWS)
        push(state.end, tokens[k], state.end)
        state.length += 1
        tally = state.tallies[tokens[k] & _TALLIES - 1]
        tally[0], tally[1] = tally[0] + 1, state.length


@kernel
def file_candidates(
    state: State, recall: Entries, end: NDArray, tokens: NDArray[np.uint32], logits: NDArray
) -> None:
    """The best first."""
    shares, total = local(len(tokens), np.float32), 0.0
    for k in range(len(tokens)):
        shares[k] = math.exp(_SHARPNESS * (logits[k] - logits[0]))
        total += shares[k]
    for k in range(len(tokens)):
        shares[k] /= total
        state.tallies[tokens[k] & _TALLIES - 1, 2] += shares[k]
    for mask in RECALL_VIEWS:
        news = _RECALL_NEWS if mask else _RECALL_NEWS / 20
        file(recall, key_of(end, mask), state.owner, tokens, shares, news)


@kernel
def gather(state: State, node: Node, text: Entries, recall: Entries) -> None:
    """Fill in the node's offers, and their evidence."""
    node.count, end, shared = 0, node.end, node.shared
    shared[:] = 0
    if state.sources & Source.HEAD.value and node.depth < state.levels:
        _ask_head(state, node)
    if state.sources & Source.TEXT.value:
        for column in range(TEXT, RECALL):
            mask = TEXT_VIEWS[min(column - TEXT, len(TEXT_VIEWS) - 1)]
            _ask(node, text, key_of(end[int(column == RECALL - 1) :], mask), 1, column)
    if state.sources & Source.RECALL.value:
        for column in range(HEAD - 1, RECALL - 1, -1):
            mask = RECALL_VIEWS[min(column - RECALL, len(RECALL_VIEWS) - 1)]
            _ask(node, recall, key_of(end[int(column == HEAD - 1) :], mask), state.owner, column)
    shared[DEPTH], shared[WARMTH] = min(node.depth, 4) / 4, state.temperature
    shared[LAST_SAID] = _often(state.tallies[end[0] & _TALLIES - 1, 0])
    shared[LAST_RARITY] = _rarity(end[0])
    for k in range(node.count):
        token, row = node.offers[k], node.evidence[k]
        tally = state.tallies[token & _TALLIES - 1]
        row[SAID], row[FAVOURED], row[RARITY] = _often(tally[0]), _often(tally[2]), _rarity(token)
        row[RECENT] = 16 / (16 + state.length - tally[1]) if tally[0] else 0
        row[JUST_SAID] = 1.0 if token == end[0] else 0.5 * (token == end[1] or token == end[2])
        row[NOISE] = _noise(state, node, token) / 3


@inlined
def _often(count: float) -> float:
    return count / (count + 3)


@inlined
def _rarity(token: int) -> float:
    """Tokenizers list the common tokens first."""
    return token / (token + 2000)


@inlined
def _noise(state: State, node: Node, token: int) -> float:
    """What the sampler will add to the token's logit."""
    if not state.temperature:
        return 0.0
    bits = uniform(state.seed, state.length - 1 + node.depth, np.int64(token), _SAMPLE)
    return state.temperature * _NATS * gumbel(bits)


@inlined
def _offer(node: Node, token: int) -> int:
    """Its row of evidence. The last takes whatever finds no room."""
    for k in range(node.count):
        if node.offers[k] == token:
            return k
    k = node.count
    node.offers[k], node.count = token, min(k + 1, OFFERS - 1)
    for column in range(COLUMNS):
        node.evidence[k, column] = 0
    return k


@kernel
def _ask(node: Node, entries: Entries, key: np.uint64, owner: int, column: int) -> None:
    place = find(entries, key, owner)
    if place >= 0:
        entry = entries[place]
        node.shared[column] = trust = entry.seen / (entry.seen + 1)
        said = node.end[0] if column == RECALL - 1 or column == HEAD - 1 else -1
        for k in range(FOLLOWERS):
            if entry.shares[k] > _LEAST_SHARE and entry.tokens[k] != said:
                row = _offer(node, entry.tokens[k])
                node.evidence[row, column] = math.sqrt(entry.shares[k] * trust)


@kernel
def _ask_head(state: State, node: Node) -> None:
    """Off the path that the head took, its proposals still say something of their position."""
    tokens, logits = state.proposed[node.depth], state.logits[node.depth]
    best, least, odds = logits[0], np.inf, local(CANDIDATES, np.float64)
    for k in range(CANDIDATES):
        best = max(best, logits[k])
    for k in range(CANDIDATES):
        odds[k] = math.exp(_SHARPNESS * (logits[k] - best + _noise(state, node, tokens[k])))
        least = min(least, logits[k]) if tokens[k] >= 0 else least
    unreported = _UNREPORTED * math.exp(_SHARPNESS * (least - best + state.temperature))
    total, node.shared[ON_PATH if node.on_path else OFF_PATH] = odds.sum() + unreported, 1
    for k in range(CANDIDATES):
        if tokens[k] >= 0:
            row, chance = node.evidence[_offer(node, tokens[k])], odds[k] / total
            if node.on_path:
                row[PROPOSED], row[FOLLOWED], row[CHANCE] = 1, k == 0, chance
                row[LOG_CHANCE] = math.log(chance + 1e-4) / 4 + 1
            else:
                row[ASTRAY] = math.sqrt(chance)
