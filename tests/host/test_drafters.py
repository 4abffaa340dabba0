"""The drafters and the pass costs, without a device."""

import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from compiled import lowered
from host_helpers import WIDE, golden, image

from tercet.golden.verify_arithmetic import gumbel, uniform
from tercet.host import Guess, PassRecord, Verdict
from tercet.host.drafting import Auto, Jacobi, Source
from tercet.host.drafting.cost import core_cost, growing_by
from tercet.host.drafting.factory import Prefix, SequenceState
from tercet.host.drafting.tree import paths_of, pruned
from tercet.perf.bench.speculation import CostTable
from tercet.spec.config import SEGMENT
from tercet.spec.passes import Node, place_nodes
from tercet.spec.sampling import make_sampler
from tercet.spec.verify import Purpose


def chain(*tokens):
    return [Guess(token, index - 1 if index else None) for index, token in enumerate(tokens)]


def following(method, prompt=(), client=None, temperature=0, seed=0, config=WIDE):
    """The head's rows are the tokens themselves."""
    model = SimpleNamespace(
        image=SimpleNamespace(draft_tokens=np.arange(512)), device=SimpleNamespace(config=config)
    )
    sampler = make_sampler(config, temperature=temperature)
    drafter = method.follow(SequenceState(model, None, prompt, 512, sampler, seed, None, client))
    method.catch_up()
    return drafter


def look_up(tokens, limit):
    return following(Auto(sources=Source.TEXT)).propose(tokens, limit)


def test_lookup_continues_the_longest_match():
    assert look_up([1, 2, 3, 4, 50, 51, 52, 9, 4, 60, 1, 2, 3, 4], 3)[:2] == chain(50, 51)
    assert look_up([1, 2, 3], 3) == look_up([1], 3) == []


def test_lookup_branches_where_matches_disagree():
    assert {*look_up([1, 7, 2, 1, 8, 3, 1], 2)} == {Guess(8), Guess(7)}


def test_lookup_takes_a_passage_up_again_after_a_word_has_changed():
    assert look_up([*range(10, 30), *range(10, 20), 99], 1) == [Guess(21)]


def test_recycle_grows_a_tree_from_rejected_nodes_too_and_keeps_clients_apart():
    table = Auto(sources=Source.RECALL)
    candidates = [((2, 9.0), (3, 8.0)), ((4, 9.0), (5, float("-inf")))]
    for _ in range(9):
        following(table, client="one").observe(
            Verdict(tokens=[1], guesses=[Guess(3)], candidates=candidates, new_tokens=[2])
        )

    def propose(tokens, limit, client="one"):
        return following(table, client=client).propose(tokens, limit)

    assert propose([7, 1], 1, "other") == []
    assert propose([7, 1], 1) == [Guess(2)]
    assert Guess(3) in propose([7, 1], 4)
    assert propose([7, 3], 1) == [Guess(4)]


def test_a_pass_s_candidates_serve_the_very_next_tree():
    drafter = following(Auto(), [1])
    drafter.observe(Verdict(tokens=[1], guesses=[], candidates=[((1, 9.0),)], new_tokens=[1]))
    assert drafter.propose([1, 1], 1) == [Guess(1)]


def test_auto_drafts_less_as_nodes_cost_more():
    tokens = [*range(20), *range(4)]
    drafters = (following(Auto(growing_by(cost)), tokens) for cost in (0.001, 0.3, 1))
    sizes = [len(drafter.propose(tokens, 7)) for drafter in drafters]
    assert sizes[0] == 7 and 0 < sizes[1] < 7 and sizes[2] == 0


def test_auto_stops_drafting_when_it_is_always_wrong_and_starts_again():
    auto, repeating = Auto(growing_by(0.1)), [*range(9), *range(4)]

    def taught(token):
        for _ in range(300):
            (drafter := following(auto)).propose(repeating, 3)
            drafter.observe(
                Verdict(tokens=repeating, guesses=[], candidates=[()], new_tokens=[token])
            )
        return following(auto).propose(repeating, 3)

    assert following(auto).propose(repeating, 3)[:2] == chain(4, 5)
    assert taught(99) == []
    assert taught(4) == chain(4, 5, 6)


def proposing(tokens, *levels, step=4.0):
    """The verdict that gives the last of the tokens."""
    logits = np.float32(9 - step * np.arange(8)).view(np.uint32) >> 16 << 16
    words = [word for rows in levels for word in (logits | np.array(rows)).tolist()]
    return Verdict(
        tokens=tokens[:-1], guesses=[], candidates=[()], new_tokens=tokens[-1:], proposals=words
    )


@pytest.mark.parametrize("sources", [Source.HEAD, Source.ALL], ids=["head", "auto"])
def test_each_level_of_the_head_follows_the_best_of_the_last(sources):
    drafter = following(Auto(sources=sources))
    drafter.observe(proposing([1, 2], range(10, 18), range(20, 28), range(30, 38)))
    assert paths_of(drafter.propose([1, 2], 3)) == [(10,), (10, 20), (10, 20, 30)]


def test_a_row_that_the_core_drew_is_the_one_that_the_next_level_follows():
    drafter = following(Auto(sources=Source.HEAD), temperature=0.01)
    drafter.observe(proposing([1, 2], [*range(10, 17), 10], [*range(20, 27), 20]))
    assert paths_of(drafter.propose([1, 2], 2)) == [(10,), (10, 20)]
    drafter.observe(proposing([1, 2, 3], [*range(10, 17), 12], [*range(20, 27), 20], step=0))
    assert drafter.state["proposed"][0, :2, 0].tolist() == [12, 20]


def test_equal_proposals_are_ranked_by_the_sampler_s_own_noise():
    first = []
    for seed in range(40):
        config = replace(WIDE, foresight=False)
        drafter = following(Auto(), temperature=1, seed=seed, config=config)
        drafter.observe(proposing([1, 2], tokens := np.arange(100, 108), step=0))
        winner = tokens[gumbel(uniform(seed, 1, tokens, Purpose.SAMPLE)).argmax()]
        first.append(drafter.propose([1, 2], 1) == [Guess(winner)])
    assert sum(first) >= 30


def test_auto_lets_a_long_match_beat_a_head_that_is_unsure():
    drafter = following(Auto())
    drafter.observe(proposing(tokens := [*range(30), *range(12)], range(100, 108), step=0))
    assert drafter.propose(tokens, 2) == chain(12, 13)


def test_a_user_s_drafter_gets_candidates_that_it_may_keep():
    class Keeper(list):
        observe = list.append

        def propose(self, tokens, limit):
            return [Guess(5)]

    golden(verdicts := Keeper([None])).generate([7], max_new=4)
    assert type(verdicts[2].candidates) is tuple and len(verdicts[2].candidates) == 2
    assert verdicts[2].candidates[0][0][0] == verdicts[2].new_tokens[0]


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

    tokens = Counting([1, 2, *random.Random(0).choices(range(20), k=5000)])
    (drafter := following(Auto())).propose(tokens, 1)
    tokens.append(3)
    drafter.propose(tokens, 1)
    assert tokens.read == [3]


def test_tables_grow_with_the_text_as_far_as_their_limit():
    tokens = random.Random(0).sample(range(200_000), 60_000)
    assert look_up([*tokens[:9000], *tokens[:5]], 2) == chain(*tokens[5:7])
    drafter = following(Auto(sources=Source.TEXT), tokens)
    assert drafter.propose([*tokens, *tokens[-9:-4]], 1) == [Guess(tokens[-4])]
    assert drafter._text.entries.nbytes < 24 << 20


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
