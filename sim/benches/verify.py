"""The verifier against golden/verify.py: every report, the accepted path and the spill."""

import itertools
import random
from dataclasses import replace
from typing import Any

import cocotb
import numpy as np
from cocotb.triggers import ClockCycles, FallingEdge

from ...golden.verify_arithmetic import gumbel, uniform
from ...golden.verify_distribution import rank
from ...spec.numbers import (
    FLOAT_MAX,
    FLOAT_MIN,
    SCORE_FRACTION,
    float_bits,
    round_float,
    to_words,
)
from ...spec.passes import MAX_STOP_IDS, Node
from ...spec.sampling import CHUNK_TOKENS, Distribution, Offset, Sampler
from ...spec.verify import Purpose
from .verify_driver import (
    DRAFTS,
    HISTORIES_AT,
    SPILL,
    VerifyBench,
    penalised,
    request,
    spilling,
    verifying,
)

SETTINGS: list[dict[str, Any]] = [
    {"temperature": 1.0},
    {"temperature": 0.7, "top_k": 3},
    {"temperature": 1.5, "top_k": 8, "top_p": 0.8},
    {"temperature": 2.0, "top_k": 8, "min_p": 0.3},
]
NUCLEUS = {"temperature": 1.5, "top_p": 0.8}


@cocotb.test()
@cocotb.parametrize(gaps=[0.0, 0.4], stalls=[0.0, 0.6])
async def samples_and_accepts_trees(dut: Any, gaps: float, stalls: float) -> None:
    bench = VerifyBench(dut, gaps, stalls)
    for settings in [{}, *SETTINGS]:
        sampler = bench.sampler(**settings)
        logits = bench.normal(random.randint(1, bench.config.tokens), random.randint(9, 40))
        asked = request(bench.forest(logits, sampler), sampler)
        await bench.check(logits, spilling(asked) if stalls or random.random() < 0.3 else asked)


@cocotb.test()
async def gives_each_sequence_its_own_sampler(dut: Any) -> None:
    bench = VerifyBench(dut, 0.1, 0.1)
    most, tokens = bench.config.max_top_k, bench.config.tokens
    kinds = [{}, *SETTINGS, NUCLEUS, {"temperature": 3.0, "top_k": most}, {"accept_within": 2.0}]
    kinds.append({"temperature": 1.0, "accept_within": 1.0})
    for first in range(2 * len(kinds)):
        chosen = [kinds[first % len(kinds)], *random.choices(kinds, k=tokens - 1)]
        samplers = tuple(bench.sampler(**x) for x in chosen)
        logits = bench.normal(random.choice([tokens, random.randint(1, tokens)]), most + 9, 1.0)
        nodes = bench.forest(logits, *samplers, roots=0.6)
        await bench.check(logits, replace(request(nodes), samplers=samplers))


@cocotb.test()
@cocotb.parametrize(
    filters=[{"top_p": 0.6}, {"top_p": 0.93}, {"min_p": 0.2}, {"top_p": 0.8, "min_p": 0.15}]
)
async def cuts_a_nucleus_from_the_whole_vocabulary(dut: Any, filters: dict[str, Any]) -> None:
    """Some lie within the list and some far beyond it, where few distinct logits make many ties."""
    bench, beyond = VerifyBench(dut, 0.1, 0.2), 0
    most = bench.config.max_top_k
    kinds = itertools.cycle([(4.0, 0, 0), (0.5, 0, 0), (0.5, 0.5, 0), (0.5, 0, 3.0)])
    for done, (spread, step, within) in enumerate(itertools.islice(kinds, 200)):
        if done >= 8 and beyond:
            return
        sampler = bench.sampler(temperature=1.0, accept_within=within, **filters)
        logits = bench.normal(random.randint(1, bench.config.tokens), 3 * most + 7, spread)
        logits = np.rint(logits / step) * step + 0.0 if step else logits
        nodes = bench.forest(logits, sampler)
        result = await bench.check(logits, request(nodes, sampler))
        pairs = zip(logits, result.reports, strict=True)
        beyond += sum(report.sample not in rank(row, most) for row, report in pairs)
    raise AssertionError("every sample was in the list")


@cocotb.test()
async def reports_the_best_tokens_probability(dut: Any) -> None:
    bench = VerifyBench(dut, 0.1, 0.1)
    for settings, spread in itertools.product([{}, *SETTINGS, NUCLEUS], (0.01, 2.0, 30.0)):
        sampler = bench.sampler(**settings)
        logits = bench.normal(bench.config.tokens, 300 if spread < 1 else 20, spread)
        asked = verifying(request(bench.forest(logits, sampler), sampler), confidence=True)
        result = await bench.check(logits, spilling(asked) if spread > 9 else asked)
        if settings and bench.config.block_attention:
            lead = (logits - logits.max(axis=1, keepdims=True)) / settings["temperature"]
            wanted = np.maximum(1 / np.exp(lead).sum(axis=1), 2**-8)
            assert np.allclose([x.confidence for x in result.reports], wanted, rtol=0.01)


@cocotb.test()
async def judges_sampled_drafts(dut: Any) -> None:
    bench = VerifyBench(dut, 0.1, 0.3)
    tokens, verdicts = bench.config.tokens, set()
    for settings, error in itertools.product(SETTINGS, (0.0, 0.7, 9.0)):
        logits = bench.normal(random.randint(min(2, tokens), tokens), random.randint(9, 40))
        draft = round_float(logits + bench.normal(*logits.shape, spread=error))
        forced = random.randrange(len(logits))
        result = await bench.check(logits, bench.drafted(draft, bench.sampler(**settings), forced))
        assert error or all(result.accepted), "a draft from the target itself was rejected"
        verdicts.add(all(result.accepted))
    assert len(verdicts) == min(tokens, 2), "the drafts were all accepted"


@cocotb.test()
async def favours_guesses_within_the_margin(dut: Any) -> None:
    bench, changed = VerifyBench(dut, 0.1, 0.1), set()
    for settings, within in itertools.product([{}, *SETTINGS], (0.5, 2.0, 40.0)):
        sampler = bench.sampler(**settings, accept_within=within)
        logits = bench.normal(bench.config.tokens, 9, spread=1.0)
        nodes = bench.forest(logits, bench.sampler(temperature=3.0))
        result = await bench.check(logits, request(nodes, sampler))
        lossless = bench.expect(logits, request(nodes, replace(sampler, margin=0)), bench.memory)
        changed.add(result.accepted != lossless.accepted)
    assert len(changed) == min(bench.config.tokens, 2), "the margin changed nothing"


@cocotb.test()
async def takes_a_guess_only_if_it_is_less_than_the_margin_behind(dut: Any) -> None:
    bench = VerifyBench(dut)
    count, sampler = min(bench.config.tokens, 2), bench.sampler(accept_within=1.0)
    for guess, behind in itertools.product((0, 2), (0, 1 - 2**-SCORE_FRACTION, 1)):
        logits = np.tile([-9.0, 2.0, -9.0], (count, 1))
        logits[0, guess] = 2.0 - behind
        result = await bench.check(logits, request(bench.chain([0, guess][:count]), sampler))
        assert result.accepted == (True, behind < 1)[:count]


@cocotb.test()
@cocotb.parametrize(stalls=[0.0, 0.6])
async def penalises_histories_and_ancestors(dut: Any, stalls: float) -> None:
    """The spill shows every logit. Small vocabularies make nodes share tokens."""
    bench = VerifyBench(dut, stalls / 2, stalls)
    tokens = bench.config.tokens
    for vocab, settings in zip((1, 6, 9, 301, 40), [{}, *SETTINGS], strict=True):
        logits, sampler = bench.normal(tokens, vocab), bench.sampler(**settings)
        asked = request(bench.forest(logits, sampler), sampler)
        await bench.check(logits, spilling(penalised(asked)))
        await bench.check(logits, penalised(bench.drafted(-logits, sampler), 0.6))
    bench.fill_histories(0)
    for count in (tokens, tokens, tokens, random.randint(1, tokens)):
        logits = bench.normal(count, 13)
        await bench.check(logits, spilling(penalised(request(bench.forest(logits, Sampler())))))


@cocotb.test()
async def processes_extremes_by_any_factor_and_term(dut: Any) -> None:
    bench = VerifyBench(dut)
    edges = [0.0, FLOAT_MAX, -FLOAT_MAX, FLOAT_MIN, -FLOAT_MIN, 1.0, -1.0]
    asked = verifying(
        spilling(request(bench.chain([99]))), penalise=True, histories=HISTORIES_AT + 3
    )
    for factors in (0, 2**48 - 1, *(random.getrandbits(48) for _ in range(3))):
        sampler = Sampler(positive=factors >> 24, negative=factors % 2**24)
        terms = [
            *to_words(edges).tolist(),
            1 << 31,
            0x100,
            *(random.getrandbits(32) for _ in edges),
        ]
        wild = bench.offset(asked, [Offset(skip=1, term=x) for x in random.choices(terms, k=30)])
        await bench.check(bench.rng.choice(edges, (1, 40)), replace(wild, samplers=(sampler,)))


@cocotb.test()
@cocotb.parametrize(stalls=[0.0, 0.6])
async def adds_offsets_to_nodes_and_their_descendants(dut: Any, stalls: float) -> None:
    """Several fall on one token, on the first and the last, and beyond the vocabulary."""
    bench = VerifyBench(dut, stalls / 2, stalls)
    for vocab, count, skips in (
        (1, 3, [0]),
        (9, 40, [0, 0, 0, 1]),
        (40, 25, [0, 1, 2, 3]),
        (30, 90, [5]),
    ):
        logits = bench.normal(bench.config.tokens, vocab)
        asked = spilling(request(bench.forest(logits, Sampler())))
        asked = bench.offset(asked, bench.random_offsets(count, skips))
        await bench.check(logits, asked)
        await bench.check(logits, penalised(asked))


@cocotb.test()
@cocotb.parametrize(stalls=[0.0, 0.6])
async def samples_only_what_each_node_s_mask_allows(dut: Any, stalls: float) -> None:
    bench = VerifyBench(dut, stalls / 2, stalls)
    config, longest = bench.config, min(2 * CHUNK_TOKENS + 1, bench.config.max_vocab)
    sizes = [min(x, longest) for x in (1, 33, CHUNK_TOKENS, 70, 9, longest)]
    for vocab, settings in zip(sizes, [{}, NUCLEUS, *SETTINGS], strict=True):
        count = random.randint(1, config.tokens) if vocab % 2 else config.tokens
        logits, sampler = bench.normal(count, vocab), bench.sampler(**settings)
        asked = bench.masked(request(bench.forest(logits, sampler), sampler), vocab, 0.3)
        if stalls:
            asked = bench.offset(penalised(asked), bench.random_offsets(9, [0, vocab // 4]))
        result = await bench.check(logits, spilling(asked))
        spilled = bench.memory[SPILL:][: 4 * logits.size].view("<f4").reshape(vocab, count).T
        for row, report in zip(spilled, result.reports, strict=True):
            assert row[report.sample] > -FLOAT_MAX or row.max() == -FLOAT_MAX
        assert vocab < 33 or (spilled == -FLOAT_MAX).any() == config.logit_processing


@cocotb.test()
async def waits_for_its_spill_before_reading_it(dut: Any) -> None:
    bench = VerifyBench(dut)
    bench.port.write_latency = 400
    logits = bench.normal(bench.config.tokens, 12)
    await bench.check(logits, bench.drafted(-logits, bench.sampler(temperature=0.5)))


@cocotb.test()
async def reads_back_a_long_spill(dut: Any) -> None:
    bench = VerifyBench(dut, stalls=0.1)
    logits = bench.normal(min(bench.config.tokens, 3), 600)
    await bench.check(logits, bench.drafted(-logits, bench.sampler(temperature=1.0)))


@cocotb.test()
async def stops_at_every_position(dut: Any) -> None:
    bench = VerifyBench(dut)
    count = bench.config.tokens
    logits = np.eye(count, count + 1, 1)
    for position in range(count):
        stop_ids = [1000 + n for n in range(MAX_STOP_IDS)]
        stop_ids[position % MAX_STOP_IDS] = position + 1
        result = await bench.check(logits, request(bench.chain(range(count)), Sampler(), stop_ids))
        assert sum(result.accepted) == position + 1
    # Token 0 is what an unused stop entry holds.
    result = await bench.check(0 * logits, request(bench.chain([0] * count), Sampler()))
    assert all(result.accepted)


@cocotb.test()
async def takes_ties_extremes_and_sorted_logits(dut: Any) -> None:
    bench = VerifyBench(dut)
    count = min(bench.config.tokens, 2)
    edges = [0.0, FLOAT_MAX, -FLOAT_MAX, FLOAT_MIN, -FLOAT_MIN, 1.0, -1.0, 30000.0]
    ramp = np.tile(np.arange(-10.0, 10.0), (count, 1))
    cases = [
        bench.rng.choice(edges, ramp.shape),
        bench.rng.integers(-1, 2, ramp.shape).astype(np.float64),
        np.full(ramp.shape, -FLOAT_MAX),
        ramp,
        -ramp,
        ramp * np.abs(ramp) * 0.5 + 0.0,
    ]
    for logits, settings in itertools.product(cases, (SETTINGS[0], SETTINGS[2], NUCLEUS)):
        logits = round_float(logits)
        draft = round_float(bench.rng.permutation(logits, axis=1))
        await bench.check(logits, bench.drafted(draft, bench.sampler(**settings)))


@cocotb.test()
async def gives_a_dead_heat_to_the_first_token_and_the_first_child(dut: Any) -> None:
    bench = VerifyBench(dut)
    root = Node(root=True, seed=1)
    nodes = [root] + [Node(token=0, parent=0)] * (bench.config.tokens - 1)
    noise = gumbel(uniform(root.seed, 0, np.arange(2), Purpose.SAMPLE))
    logits = np.tile((noise[0] - noise) / 2**SCORE_FRACTION, (len(nodes), 1))
    result = await bench.check(logits, request(nodes, Sampler(inverse_temperature=float_bits(1.0))))
    assert result.accepted == tuple(n < 2 for n in range(len(nodes)))


@cocotb.test()
async def holds_back_ascending_logits(dut: Any) -> None:
    bench = VerifyBench(dut)
    most = bench.config.max_top_k
    logits = np.arange(most + 40.0)[None] / 16
    sampler = bench.sampler(temperature=100.0, top_k=most)
    await bench.check(logits, spilling(request(bench.chain([0]), sampler)))
    assert bench.logits.refusals > 40


@cocotb.test()
async def takes_tiny_vocabularies(dut: Any) -> None:
    bench = VerifyBench(dut)
    for vocab, settings in zip(
        (1, 1, 2, 7, 8, 1, 8), [{}, *SETTINGS, NUCLEUS, NUCLEUS], strict=True
    ):
        logits = bench.normal(bench.config.tokens, vocab)
        await bench.check(logits, bench.drafted(round_float(-logits), bench.sampler(**settings)))


@cocotb.test()
async def survives_wrong_settings(dut: Any) -> None:
    bench = VerifyBench(dut)
    count, most = min(bench.config.tokens, 3), bench.config.max_top_k
    for _ in range(8):
        junk = Sampler.unpack(random.getrandbits(160))
        top_k = random.choice([0, junk.top_k % most])
        sampler = replace(junk, top_k=top_k)
        drafts = [Distribution.unpack(random.getrandbits(128)) for _ in range(count)]
        asked = request(bench.chain([random.randrange(15) for _ in range(count)]), sampler)
        asked = verifying(spilling(asked, SPILL + 3), resample=True, penalise=top_k % 2)
        asked = replace(asked, drafts=tuple(replace(draft, logits=DRAFTS + 1) for draft in drafts))
        await bench.check(bench.normal(count, 10), asked)

    sampler, nodes = bench.sampler(temperature=9.0, top_k=most), bench.chain([0])
    logits = bench.normal(1, most + 5)
    expected = bench.expect(logits, spilling(request(nodes, sampler)), bench.memory)
    assert (
        await bench.run(logits, spilling(request(nodes, replace(sampler, top_k=511)))) == expected
    )
    await bench.run(np.zeros((1, 0)), spilling(request(nodes, sampler)))


@cocotb.test()
async def recovers_from_a_reset_in_mid_pass(dut: Any) -> None:
    bench = VerifyBench(dut)
    logits, sampler = bench.normal(bench.config.tokens, 30), bench.sampler(**SETTINGS[1])
    asked = request(bench.forest(logits, sampler), sampler)
    abandoned = cocotb.start_soon(bench.run(logits + 8, asked))
    await ClockCycles(dut.clk, 25, FallingEdge)
    abandoned.cancel()
    bench.command.abandon()
    bench.logits.abandon()
    await bench.check(logits, asked)


@cocotb.test()
@cocotb.parametrize(processed=[False, True])
async def keeps_up_with_the_stream(dut: Any, processed: bool) -> None:
    """A text has few of the vocabulary's tokens."""
    bench = VerifyBench(dut)
    logits = bench.normal(bench.config.tokens, vocab := 1500)
    sampler = bench.sampler(temperature=1.0)
    asked = request(bench.forest(logits, sampler), sampler)
    if processed:
        bench.fill_histories(0.01)
        asked = bench.offset(penalised(asked), bench.random_offsets(5, [250]))
    await bench.check(logits, asked)
    turns, waits = bench.config.token_groups, bench.logits.refusals
    dut._log.info(f"{vocab * turns} beats, {waits} refused, {bench.cycles} cycles")
    assert waits < 400 * turns + 20 * bench.config.tokens * processed
    assert bench.cycles - waits - vocab * turns < 100 + 30 * bench.config.tokens
