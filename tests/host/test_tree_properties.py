"""Growing, checking and pruning draft trees, against what each must mean."""

from itertools import product
from math import prod

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet.host import Guess, InputError
from tercet.host.drafting.tree import grow, pruned
from tercet.host.drafting.tree import paths_of as paths
from tercet.host.drafting.user import checked
from tercet.spec.config import MAX_TOKENS, SEGMENT
from tercet.spec.passes import Node, place_nodes

VOCAB = 3
TOKENS = st.integers(0, VOCAB - 1)
# For each token, the chances of some that may follow it.
BIGRAMS = st.tuples(*[st.dictionaries(TOKENS, st.floats(0.01, 1))] * VOCAB)
POSITIONS = st.integers(SEGMENT - MAX_TOKENS, SEGMENT) | st.integers(0, 3 * SEGMENT)


@st.composite
def trees(draw):
    size = draw(st.integers(0, MAX_TOKENS - 1))
    return [Guess(draw(TOKENS), draw(st.sampled_from([None, *range(n)]))) for n in range(size)]


@given(BIGRAMS, st.integers(0, 5))
def test_a_grown_tree_has_the_likeliest_paths(bigrams, limit):
    def chance(path):
        return prod(bigrams[a].get(b, 0) for a, b in zip((0, *path), path, strict=False))

    guesses, chances = grow(limit, lambda path: bigrams[(0, *path)[-1]])
    every = [path for depth in range(limit) for path in product(range(VOCAB), repeat=depth + 1)]
    assert chances == sorted(filter(None, map(chance, every)), reverse=True)[:limit]
    assert chances == [chance(path) for path in paths(guesses)]
    assert len(set(paths(guesses))) == len(guesses)
    assert checked(guesses, limit, VOCAB) == guesses


@given(trees(), POSITIONS, st.integers(0, MAX_TOKENS))
def test_a_pruned_tree_is_a_part_that_the_core_accepts(tree, position, max_depth):
    kept = pruned(tree, position, max_depth)
    nodes = [Node(token=0, root=True, position=position)]
    nodes += [Node(token=x.token, parent=0 if x.parent is None else x.parent + 1) for x in kept]
    assert max(x.position for x in place_nodes(nodes, 4 * SEGMENT)) <= position + max_depth
    assert len(set(paths(kept))) == len(kept) and {*paths(kept)} <= {*paths(tree)}
    assert pruned(kept, position, max_depth) == kept


@given(trees(), st.integers(0, SEGMENT - MAX_TOKENS), st.integers(0, MAX_TOKENS))
def test_within_a_segment_only_repeats_and_depth_are_pruned(tree, position, max_depth):
    wanted = {path for path in paths(tree) if len(path) <= max_depth}
    assert {*paths(pruned(tree, position, max_depth))} == wanted


@given(trees().filter(bool), st.data())
def test_one_wrong_guess_is_refused(tree, data):
    index = data.draw(st.integers(0, len(tree) - 1))
    junk = st.integers(max_value=-1) | st.floats() | st.text() | st.lists(TOKENS)
    tree[index] = data.draw(
        st.tuples(junk | st.none() | st.integers(VOCAB), st.none())
        | st.tuples(TOKENS, junk | st.integers(index, index + 2))
        | st.tuples(TOKENS, st.none(), st.none())
        | st.none()
    )
    with pytest.raises(InputError, match="drafter"):
        checked(tree, MAX_TOKENS, VOCAB)
