"""The drafters and the pass costs, without a device."""

import random
from dataclasses import replace

import pytest
from compiled import lowered
from host_helpers import WIDE, image

from tercet.host import Guess, PassRecord, Verdict
from tercet.host.drafting import Auto, HeadDrafter, Jacobi, Lookup, Recycle
from tercet.host.drafting.cost import core_cost, growing_by
from tercet.host.drafting.factory import Prefix, SequenceState
from tercet.host.drafting.lookup import Ngrams
from tercet.host.drafting.tree import grow, paths_of, pruned
from tercet.perf.bench.speculation import CostTable
from tercet.spec.config import SEGMENT
from tercet.spec.passes import Node, place_nodes


def chain(*tokens):
    return [Guess(token, index - 1 if index else None) for index, token in enumerate(tokens)]


def following(method, prompt=()):
    drafter = method.follow(SequenceState(None, None, prompt, 512, None, 0, None))
    method.catch_up()
    return drafter


def test_lookup_continues_the_longest_match():
    tokens = [1, 2, 3, 4, 50, 51, 52, 9, 4, 60, 1, 2, 3, 4]
    assert Lookup().propose(tokens, 3) == chain(50, 51, 52)
    assert Lookup().propose([1, 2, 3], 3) == Lookup().propose([1], 3) == []


def test_lookup_branches_where_matches_disagree():
    assert Lookup().propose([1, 7, 2, 1, 8, 3, 1], 2) == [Guess(8), Guess(7)]


def test_recycle_grows_a_tree_from_rejected_nodes_too():
    table = Recycle()
    drafter, stranger = (
        table.follow(SequenceState(None, None, [], 9, None, 0, None, x)) for x in ("one", "other")
    )
    candidates = [((2, 9.0), (3, 8.0)), ((4, 9.0), (5, float("-inf")))]
    for _ in range(9):
        drafter.observe(
            Verdict(tokens=[1], guesses=[Guess(3)], candidates=candidates, new_tokens=[2])
        )
    assert table.behind and drafter.propose([7, 1], 1) == []
    table.catch_up()
    assert stranger.propose([7, 1], 1) == []
    assert drafter.propose([7, 1], 1) == [Guess(2)]
    assert Guess(3) in drafter.propose([7, 1], 4)
    assert drafter.propose([7, 3], 1) == [Guess(4)]


def test_a_tree_grows_likeliest_first():
    guesses, chances = grow(4, lambda path: {1: 0.6, 2: 0.3})
    assert guesses == [Guess(1), Guess(1, 0), Guess(2), Guess(1, 1)]
    assert chances == pytest.approx([0.6, 0.36, 0.3, 0.216])


def test_a_guess_is_not_asked_for_children_that_are_beyond_hope():
    asked = []

    def predict(path):
        asked.append(path)
        return {1: 0.3, 2: 0.2, 3: 0.1}

    assert grow(3, predict, hope=0.4)[0] == [Guess(1), Guess(2), Guess(3)]
    assert asked == [(), (1,)]


def test_auto_indexes_new_tokens_during_the_next_pass():
    auto, tokens = Auto(growing_by(0)), [*range(9), *range(2)]
    drafter = following(auto, tokens[:1])
    assert drafter.propose(tokens, 2) == [] and auto.behind
    auto.catch_up()
    assert drafter.propose(tokens, 2) == chain(2, 3)


def test_auto_drafts_less_as_nodes_cost_more():
    tokens = [*range(20), *range(4)]
    drafters = (following(Auto(growing_by(cost)), tokens) for cost in (0.001, 0.3, 1))
    sizes = [len(drafter.propose(tokens, 7)) for drafter in drafters]
    assert sizes[0] == 7 and 0 < sizes[1] < 7 and sizes[2] == 0


def test_auto_stops_drafting_when_it_is_always_wrong_and_starts_again():
    auto, repeating = Auto(growing_by(0.1)), [*range(9), *range(2)]
    drafter = following(auto, repeating)

    def teach(token):
        for _ in range(300):
            drafter.propose(repeating, 3)
            drafter.observe(
                Verdict(tokens=repeating, guesses=[], candidates=[()], new_tokens=[token])
            )
            auto.catch_up()

    assert drafter.propose(repeating, 3) == chain(2, 3)
    teach(99)
    assert drafter.propose(repeating, 3) == []
    teach(2)
    assert drafter.propose(repeating, 3) == chain(2, 3, 4)


def proposing(*levels):
    proposals = [[(token, 9.0 - 3 * rank) for rank, token in enumerate(x)] for x in levels]
    return Verdict(tokens=[1], guesses=[], candidates=[()], new_tokens=[2], proposals=proposals)


@pytest.mark.parametrize("method", [HeadDrafter(), Auto(growing_by(0))], ids=["head", "auto"])
def test_each_level_of_the_head_follows_the_best_of_the_last(method):
    drafter = following(method)
    drafter.observe(proposing(range(10, 18), range(20, 28), range(30, 38)))
    assert paths_of(drafter.propose([1, 2], 4)) == [(10,), (10, 20), (10, 20, 30), (11,)]


def test_auto_lets_a_long_match_beat_a_head_that_is_unsure():
    tokens = [*range(30), *range(12)]
    drafter = following(Auto(growing_by(0)), tokens)
    unsure = [[(token, 0.0) for token in range(100, 108)]]
    drafter.observe(replace(proposing(), proposals=unsure))
    assert drafter.propose(tokens, 2) == chain(12, 13)


def test_jacobi_keeps_the_ngrams_that_its_window_passes_through():
    drafter = following(Jacobi())
    for _ in range(3):  # the model follows every token with the next number
        guesses = drafter.propose([50], 3)
        candidates = [((token + 1, 0.0),) for token in (50, *(x.token for x in guesses))]
        drafter.observe(
            Verdict(tokens=[50], guesses=guesses, candidates=candidates, new_tokens=[0])
        )
    assert drafter.propose([50], 7)[:2] == chain(51, 52)


def test_a_new_token_costs_the_index_no_more_in_a_long_sequence():
    class Counting(list):
        def __getitem__(self, index):
            self.read = super().__getitem__(index)
            return self.read

    tokens, ngrams = Counting([1, 2, *random.Random(0).choices(range(20), k=5000)]), Ngrams()
    ngrams.extend_to(tokens)
    tokens.append(3)
    ngrams.extend_to(tokens)
    assert tokens.read == [3]
    assert 0 < max(map(len, ngrams.followers(ngrams.end))) <= 4


def test_a_prefix_does_not_grow_with_its_list():
    tokens = [1, 2, 3]
    prefix = Prefix(tokens)
    tokens.append(4)
    assert (list(prefix), prefix[-1], prefix[-2:], prefix[-9:]) == ([1, 2, 3], 3, [2, 3], [1, 2, 3])


def test_pruned_trees_are_always_legal_and_chains_stay_whole():
    generator = random.Random(0)
    for position in range(SEGMENT - 9, SEGMENT + 1):
        assert pruned(chain(*range(7)), position, 7) == chain(*range(7))
        for _ in range(100):
            tree = [
                Guess(generator.randrange(3), generator.choice([None, *range(n)])) for n in range(7)
            ]
            kept = pruned(tree, position, 3)
            nodes = [Node(token=0, root=True, position=position)]
            nodes += [
                Node(token=x.token, parent=0 if x.parent is None else x.parent + 1) for x in kept
            ]
            assert max(x.position for x in place_nodes(nodes, 512)) <= position + 3
            assert kept[0] == tree[0] and len(set(kept)) == len(kept)


def test_a_node_costs_more_in_a_long_context():
    near, far = map(core_cost(lowered(image()), lambda request: 0).at, (10, 500))
    assert 1 < near[7] / near[0] < far[7] / far[0] < 8


def test_a_slow_link_makes_nodes_dearer():
    direct = core_cost(lowered(image()), lambda request: 0).at(10)
    linked = core_cost(lowered(image()), lambda request: 0.01 * len(request.nodes)).at(10)
    assert [y - x for x, y in zip(direct, linked, strict=True)] == pytest.approx(
        [0.01 * n for n in range(1, 9)]
    )


def test_a_cost_table_interpolates_from_few_passes():
    def cycles(context, nodes, levels=0):
        return 1000 + 30 * nodes + context * nodes + 70 * levels

    records = [
        PassRecord(
            draft=False,
            head=True,
            nodes=nodes,
            context=context,
            useful_bytes=0,
            cycles=None,
            levels=2,
        )
        for context, nodes in [(10, 3), (90, 8), (511, 1)]
    ]
    table = CostTable(lambda x: cycles(x.context, x.nodes, x.levels), records, WIDE)
    assert len(table.points) == 8
    assert all(context + nodes <= 512 for context, nodes in table.points)
    assert table(200, 5, 1) == pytest.approx(cycles(200, 5, 1))
    assert table(20, 11) == pytest.approx(cycles(20, 8) + cycles(28, 3))
