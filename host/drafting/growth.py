"""The two kernels between passes: one takes in a verdict, and one grows the next tree."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...spec.config import MAX_TOKENS
from ...spec.sampling import CANDIDATES, FIRST_CANDIDATE_WORD, REPORT_WORDS, SAMPLE_BITS
from ...support.jit import compiled, kernel, local
from .chances import Weights, learn, weigh
from .evidence import REACH, Node, Source, State, file_candidates, file_text, gather, push
from .table import Entries

Words = NDArray[np.uint32]
Tree = Any  # an array of nodes
_LEAST_CHANCE = 0.002


@compiled
def read(states: NDArray, text: Entries, tokens: Words) -> None:
    file_text(states[0], text, tokens)


@compiled
def observe(
    states: NDArray,
    tree: Tree,
    text: Entries,
    recall: Entries,
    weights: Weights,
    rows: NDArray[np.int32],
    words: Words,
) -> None:
    """`words` has four counts: of guesses, new tokens and proposals, and whether the last were
    drawn. Then come each guess's token and parent node, the tokens, proposals and reports.
    """
    state, guesses = states[0], words[4:][: 2 * words[0]]
    new = words[4 + len(guesses) :][: words[1]]
    proposals = words[4 + len(guesses) + len(new) :][: words[2]]
    if state.sources & Source.RECALL.value:
        _file_reports(state, recall, guesses, words[4 + len(guesses) + len(new) + len(proposals) :])
    _learn(state, tree, new, weights)
    file_text(state, text, new)
    _keep_proposals(state, rows, proposals, words[3] != 0)


@kernel
def _file_reports(state: State, recall: Entries, guesses: Words, reports: Words) -> None:
    """Rejected nodes count too: the model has paid for their candidates."""
    ends = local(MAX_TOKENS * REACH, np.int32).reshape(MAX_TOKENS, REACH)
    tokens, logits = local(CANDIDATES, np.uint32), local(CANDIDATES, np.float32)
    for age in range(REACH):
        ends[0, age] = state.end[age]
    for node in range(len(guesses) // 2 + 1):
        if node:
            push(ends[guesses[2 * node - 1]], guesses[2 * node - 2], ends[node])
        report = reports[node * REPORT_WORDS :]
        count = min(np.int64(report[0]) >> SAMPLE_BITS, CANDIDATES)
        for k in range(count):
            tokens[k] = report[FIRST_CANDIDATE_WORD + 2 * k]
            logits[k] = np.uint32(report[FIRST_CANDIDATE_WORD + 2 * k + 1]).view(np.float32)
        if count:
            file_candidates(state, recall, ends[node], tokens[:count], logits[:count])


@kernel
def _learn(state: State, tree: Tree, new: Words, weights: Weights) -> None:
    node = 0
    for token in new[: len(new) * (state.nodes > 0)]:
        learn(tree[node], token, weights)
        parent = node
        for child in range(node + 1, state.nodes):
            node = child if tree[child].parent == parent and tree[child].token == token else node
        if node == parent:
            break
    state.nodes = 0


@kernel
def _keep_proposals(state: State, rows: NDArray[np.int32], proposals: Words, drawn: bool) -> None:
    state.levels = len(proposals) // CANDIDATES
    for level in range(state.levels):
        own = proposals[level * CANDIDATES :]
        tokens, logits = state.proposed[level], state.logits[level]
        for k in range(CANDIDATES):
            place = (k + drawn) % CANDIDATES  # a row that was drawn is reported last
            tokens[place] = rows[min(own[k] & 0xFFFF, len(rows) - 1)]
            logits[place] = np.uint32(own[k] & 0xFFFF_0000).view(np.float32)
        for k in range(1, CANDIDATES):
            if tokens[k] == tokens[0]:
                logits[0], logits[k], tokens[k] = logits[k], -np.inf, -1


@compiled
def propose(
    states: NDArray,
    tree: Tree,
    text: Entries,
    recall: Entries,
    weights: Weights,
    prices: NDArray[np.float64],
    limit: int,
    out: NDArray[np.int64],
) -> int:
    """How many guesses pay. `out` gets each one's token and parent node.

    A child is never likelier than its parent, so every prefix is the best tree of its size.
    `prices` has what a tree of each size costs, in tokens: in any context, and for each position.
    """
    state, root = states[0], tree[0]
    root.reached, root.depth, root.on_path, state.nodes = 1, 0, 1, 1
    for age in range(REACH):
        root.end[age] = state.end[age]
    position = state.length - 1
    unit = prices[0, 0] + position * prices[1, 0]
    gain, profit, size = 0.0, 0.0, 0
    for count in range(1, limit + 1):
        gather(state, tree[count - 1], text, recall)
        weigh(tree[count - 1], weights)
        child = tree[count]
        if not _add_likeliest(state, tree, child):
            break
        out[2 * count - 2], out[2 * count - 1] = child.token, child.parent
        gain += child.reached
        net = gain - (prices[0, count] + position * prices[1, count]) / unit
        if net > profit:
            profit, size = net, count
    return size


@kernel
def _add_likeliest(state: State, tree: Tree, child: Node) -> bool:
    """An offer that is taken has its chance negated."""
    most, index, offer = _LEAST_CHANCE, -1, 0
    for node in range(state.nodes):
        own = tree[node]
        for k in range(own.count):
            if own.reached * own.chances[k] > most:
                most, index, offer = own.reached * own.chances[k], node, k
    if index < 0:
        return False
    parent = tree[index]
    parent.chances[offer] *= -1
    child.token, child.parent, child.depth = parent.offers[offer], index, parent.depth + 1
    headed = parent.on_path and parent.depth < state.levels
    child.on_path = headed and child.token == state.proposed[parent.depth, 0]
    child.reached, child.count = most, 0
    push(parent.end, child.token, child.end)
    state.nodes += 1
    return True
