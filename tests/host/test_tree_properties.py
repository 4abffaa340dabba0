"""Growing, checking and pruning draft trees, against what each must mean."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet.host import Guess, InputError
from tercet.host.drafting import Auto
from tercet.host.drafting.factory import SequenceState
from tercet.host.drafting.tree import paths_of as paths
from tercet.host.drafting.tree import pruned
from tercet.host.drafting.user import checked
from tercet.spec.config import MAX_TOKENS, SEGMENT
from tercet.spec.passes import Node, place_nodes
from tercet.spec.sampling import Sampler

VOCAB = 3
TOKENS = st.integers(0, VOCAB - 1)
POSITIONS = st.integers(SEGMENT - MAX_TOKENS, SEGMENT) | st.integers(0, 3 * SEGMENT)


@st.composite
def trees(draw):
    size = draw(st.integers(0, MAX_TOKENS - 1))
    return [Guess(draw(TOKENS), draw(st.sampled_from([None, *range(n)]))) for n in range(size)]


@given(st.lists(TOKENS, min_size=1, max_size=40), st.integers(1, MAX_TOKENS - 1))
def test_a_grown_tree_has_the_likeliest_paths_first(text, limit):
    drafter = Auto().follow(SequenceState(None, None, [], 99, Sampler(), 0, None))
    guesses = drafter.propose(text, limit)
    nodes = drafter.tree[: len(guesses) + 1]
    assert (np.diff(nodes["reached"]) <= 0).all()
    left = [x["reached"] * max(x["chances"][: x["count"]], default=0) for x in nodes[:-1]]
    assert max(left, default=0) <= nodes[-1]["reached"] * 1.0001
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
