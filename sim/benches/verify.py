"""The verifier against golden/verify.py: every report, the accepted path and the spill."""

import itertools
import random
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import cocotb
import numpy as np
from cocotb.triggers import ClockCycles, FallingEdge

from ...golden.verify import verify
from ...golden.verify_arithmetic import gumbel, uniform
from ...rtl import records
from ...rtl.verify.path import STOPS
from ...rtl.verify.unit import Verifier
from ...spec.numbers import (
    FLOAT_MAX,
    FLOAT_MIN,
    SCORE_FRACTION,
    Reals,
    float_bits,
    round_float,
    to_words,
)
from ...spec.passes import MAX_STOP_IDS, Node, Pass, Result, place_nodes
from ...spec.sampling import (
    REPORT_WORDS,
    Distribution,
    NodeReport,
    Sampler,
    draft_seed,
    make_sampler,
)
from ...spec.verify import Purpose
from .streams import MemoryResponder, Source, bench_config, pack, reset, start_clock

MEMORY_BYTES = 1 << 19
# Neither lies on a beat's edge, and both are close to a 4 KiB boundary.
SPILL, DRAFTS = 0x40FF4, 0xFE4
SETTINGS: list[dict[str, Any]] = [
    {"temperature": 1.0},
    {"temperature": 0.7, "top_k": 3},
    {"temperature": 1.5, "top_p": 0.8},
    {"temperature": 2.0, "top_k": 8, "min_p": 0.3},
]


class Bench:
    def __init__(self, dut: Any, gaps: float = 0.0, stalls: float = 0.0) -> None:
        self.dut, self.config = dut, bench_config()
        self.rng = np.random.default_rng(random.getrandbits(32))
        self.memory = self.rng.integers(0, 256, MEMORY_BYTES, np.uint8)
        start_clock(dut)
        self.command, self.logits = Source(dut, "command"), Source(dut, "logits", gaps)
        self.port = MemoryResponder(dut, self.config, self.memory, writing="writing", stalls=stalls)
        self.cycles = 0
        self._fresh = True

    def sampler(self, **settings: Any) -> Sampler:
        return make_sampler(self.config, **settings)

    def normal(self, nodes: int, vocab: int, spread: float = 2.0) -> Reals:
        return round_float(self.rng.standard_normal((nodes, vocab)) * spread)

    def chain(self, tokens: Sequence[int], forced: int = 0) -> list[Node]:
        start = random.randrange(self.config.max_context - len(tokens) + 1)
        return [
            Node(
                token=token,
                root=n == 0,
                forced=n < forced,
                parent=max(n - 1, 0),
                position=start,
                seed=random.getrandbits(32),
            )
            for n, token in enumerate(tokens)
        ]

    def forest(self, logits: Reals, sampler: Sampler) -> list[Node]:
        """Random trees, many of whose nodes hold their parent's sample."""
        nodes: list[Node] = []
        root = 0
        for n in range(len(logits)):
            node = Node(token=random.randrange(logits.shape[1]), seed=random.getrandbits(32))
            if n == 0 or random.random() < 0.15:
                root, node = n, replace(node, root=True, position=random.randrange(200))
            else:
                parent = random.choice([n - 1, random.randrange(root, n)])
                node = replace(node, parent=parent, forced=random.random() < 0.15)
                if random.random() < 0.7:
                    so_far = self.expect(logits[:n], request(nodes, sampler), self.memory.copy())
                    node = replace(node, token=so_far.reports[parent].sample)
            nodes.append(node)
        return nodes

    def drafted(self, logits: Reals, sampler: Sampler, forced: int = 0) -> Pass:
        """A chain sampled from a draft model with these logits, by the golden model."""
        nodes, drafts = self.chain([0] * len(logits), forced), []
        for n, node in enumerate(nodes[:-1]):
            alone = Node(root=True, position=node.position + n, seed=draft_seed(node.seed))
            spilling = replace(sampler, spill=True, spill_address=DRAFTS + 4 * n * logits.shape[1])
            report = self.expect(
                logits[n : n + 1], request([alone], spilling), self.memory
            ).reports[0]
            nodes[n + 1] = replace(nodes[n + 1], token=report.sample)
            drafts.append(report.distribution)
        judging = replace(sampler, spill=True, resample=True, spill_address=SPILL)
        return replace(request(nodes, judging), drafts=tuple(drafts))

    def expect(self, logits: Reals, asked: Pass, memory: Any) -> Result:
        places = place_nodes(asked.nodes, self.config.max_context)
        return verify(logits, asked, [place.position for place in places], memory)

    async def check(self, logits: Reals, asked: Pass) -> Result:
        memory = self.memory.copy()
        expected = self.expect(logits, asked, memory)
        actual = await self.run(logits, asked)
        context = f"vocabulary {logits.shape[1]}, {asked.sampler}"
        for n, (got, wanted) in enumerate(zip(actual.reports, expected.reports, strict=True)):
            assert got == wanted, f"node {n} reports {got}, not {wanted}; {context}"
        assert actual.accepted == expected.accepted, f"{actual.accepted}; {asked.nodes}; {context}"
        assert np.array_equal(self.memory, memory), f"the spill differs; {context}"
        return actual

    async def run(self, logits: Reals, asked: Pass) -> Result:
        dut, (count, vocab) = self.dut, logits.shape
        if self._fresh:
            await reset(dut)
        self._configure(asked)
        self.command.send([vocab])
        self.logits.send(self._beats(logits))
        limit = 2000 * count + (self.config.max_top_k + 50) * logits.size
        self.cycles = await self.command.finish(limit)
        assert not self.logits.pending, "the command ended before its logits"
        assert not dut.write_valid.value, "the command ended before its writes"
        accepted = int(dut.accepted.value)
        assert accepted >> count == 0, "a node beyond the pass is accepted"
        await self.port.finish()

        # The core resets its units between passes; other users need not.
        dut.rst.value = random.random() < 0.5
        self._fresh = False
        reports = await self._read_reports(count) if vocab else ()
        dut.rst.value = 0
        return Result(
            accepted=tuple(bool(accepted >> n & 1) for n in range(count)), reports=reports
        )

    def _configure(self, asked: Pass) -> None:
        config, dut = self.config, self.dut
        places = place_nodes(asked.nodes, config.max_context)
        nodes = [
            asdict(node) | {"position": place.position}
            for node, place in zip(asked.nodes, places, strict=True)
        ]
        last_turn = (len(nodes) - 1) // config.vector_lanes
        # Stale nodes beyond the count, which would be accepted if they were in the pass.
        stale = [
            {"root": n % 2, "forced": 1, "parent": len(nodes) - 1} for n in range(config.tokens)
        ]
        fields = {"count": len(nodes), "last_turn": last_turn, "nodes": nodes + stale[len(nodes) :]}
        dut.batch.value = pack(records.batch(config), fields)
        dut.sampler.value = asked.sampler.pack()
        dut.stops.value = pack(STOPS, [{"token": token, "valid": 1} for token in asked.stop_ids])
        bits = 32 * Distribution.word_count()
        dut.drafts.value = sum(draft.pack() << bits * n for n, draft in enumerate(asked.drafts))

    def _beats(self, logits: Reals) -> list[int]:
        lanes, (count, vocab) = self.config.vector_lanes, logits.shape
        turns, layout = -(-count // lanes), records.logits(self.config)
        words = self.rng.integers(0, 1 << 24, (turns * lanes, vocab))
        words[:count] = to_words(logits) >> 8
        turn_at, index_at = layout["turn"].offset, layout["index"].offset
        return [
            sum(word << 24 * lane for lane, word in enumerate(values))
            | turn << turn_at
            | index << index_at
            for index, row in enumerate(words.T.reshape(vocab, turns, lanes).tolist())
            for turn, values in enumerate(row)
        ]

    async def _read_reports(self, count: int) -> tuple[NodeReport, ...]:
        dut, words = self.dut, []
        addresses = list(itertools.product(range(count), range(REPORT_WORDS)))
        for node, word in addresses + addresses[: Verifier.REPORT_LATENCY]:
            words.append(int(dut.report_data.value))
            if self.config.tokens > 1:
                dut.report_node.value = node
            dut.report_word.value = word
            await FallingEdge(dut.clk)
        reports = np.reshape(words[Verifier.REPORT_LATENCY :], (count, REPORT_WORDS))
        return tuple(NodeReport.from_words(report) for report in reports.tolist())


def request(nodes: Sequence[Node], sampler: Sampler, stop_ids: Sequence[int] = ()) -> Pass:
    return Pass(
        base=0,
        program=0,
        instructions=1,
        nodes=tuple(nodes),
        writable=range(MEMORY_BYTES),
        sampler=sampler,
        stop_ids=tuple(stop_ids),
    )


def spilling(sampler: Sampler) -> Sampler:
    return replace(sampler, spill=True, spill_address=SPILL)


@cocotb.test()
@cocotb.parametrize(gaps=[0.0, 0.4], stalls=[0.0, 0.6])
async def samples_and_accepts_trees(dut: Any, gaps: float, stalls: float) -> None:
    bench = Bench(dut, gaps, stalls)
    for settings in [{}, *SETTINGS]:
        sampler = bench.sampler(**settings)
        if stalls or random.random() < 0.3:
            sampler = spilling(sampler)
        logits = bench.normal(random.randint(1, bench.config.tokens), random.randint(9, 40))
        await bench.check(logits, request(bench.forest(logits, sampler), sampler))


@cocotb.test()
async def judges_sampled_drafts(dut: Any) -> None:
    bench = Bench(dut, 0.1, 0.3)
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
async def waits_for_its_spill_before_reading_it(dut: Any) -> None:
    bench = Bench(dut)
    bench.port.write_latency = 400
    logits = bench.normal(bench.config.tokens, 12)
    await bench.check(logits, bench.drafted(-logits, bench.sampler(temperature=0.5)))


@cocotb.test()
async def reads_back_a_long_spill(dut: Any) -> None:
    bench = Bench(dut, stalls=0.1)
    logits = bench.normal(min(bench.config.tokens, 3), 600)
    await bench.check(logits, bench.drafted(-logits, bench.sampler(temperature=1.0)))


@cocotb.test()
async def stops_at_every_position(dut: Any) -> None:
    bench = Bench(dut)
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
    bench = Bench(dut)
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
    for logits, settings in itertools.product(cases, (SETTINGS[0], SETTINGS[2])):
        logits = round_float(logits)
        draft = bench.rng.permutation(logits, axis=1)
        await bench.check(logits, bench.drafted(draft, bench.sampler(**settings)))


@cocotb.test()
async def gives_a_dead_heat_to_the_first_token_and_the_first_child(dut: Any) -> None:
    bench = Bench(dut)
    root = Node(root=True, seed=1)
    nodes = [root] + [Node(token=0, parent=0)] * (bench.config.tokens - 1)
    noise = gumbel(uniform(root.seed, 0, [0, 1], Purpose.SAMPLE))
    logits = np.tile((noise[0] - noise) / 2**SCORE_FRACTION, (len(nodes), 1))
    result = await bench.check(logits, request(nodes, Sampler(sharpness=float_bits(1.0))))
    assert result.accepted == tuple(n < 2 for n in range(len(nodes)))


@cocotb.test()
async def holds_back_ascending_logits(dut: Any) -> None:
    bench = Bench(dut)
    most = bench.config.max_top_k
    logits = np.arange(most + 40.0)[None] / 16
    sampler = spilling(bench.sampler(temperature=100.0, top_k=most))
    await bench.check(logits, request(bench.chain([0]), sampler))
    assert bench.logits.refusals > 40


@cocotb.test()
async def takes_tiny_vocabularies(dut: Any) -> None:
    bench = Bench(dut)
    for vocab, settings in zip((1, 1, 2, 7, 8), [{}, *SETTINGS], strict=True):
        logits = bench.normal(bench.config.tokens, vocab)
        await bench.check(logits, bench.drafted(round_float(-logits), bench.sampler(**settings)))


@cocotb.test()
async def survives_wrong_settings(dut: Any) -> None:
    bench = Bench(dut)
    count, most = min(bench.config.tokens, 3), bench.config.max_top_k
    for _ in range(8):
        junk = Sampler.unpack(random.getrandbits(128))
        top_k = random.choice([0, junk.top_k % most])
        sampler = replace(junk, top_k=top_k, spill_address=SPILL + 3, spill=True, resample=True)
        drafts = [Distribution.unpack(random.getrandbits(128)) for _ in range(count)]
        asked = request(bench.chain([random.randrange(15) for _ in range(count)]), sampler)
        asked = replace(asked, drafts=tuple(replace(draft, logits=DRAFTS + 1) for draft in drafts))
        await bench.check(bench.normal(count, 10), asked)

    sampler, nodes = bench.sampler(temperature=9.0, top_k=most), bench.chain([0])
    logits = bench.normal(1, most + 5)
    expected = bench.expect(logits, request(nodes, spilling(sampler)), bench.memory)
    assert (
        await bench.run(logits, request(nodes, spilling(replace(sampler, top_k=511)))) == expected
    )
    await bench.run(np.zeros((1, 0)), request(nodes, spilling(sampler)))


@cocotb.test()
async def recovers_from_a_reset_in_mid_pass(dut: Any) -> None:
    bench = Bench(dut)
    logits, sampler = bench.normal(bench.config.tokens, 30), bench.sampler(**SETTINGS[1])
    asked = request(bench.forest(logits, sampler), sampler)
    abandoned = cocotb.start_soon(bench.run(logits + 8, asked))
    await ClockCycles(dut.clk, 25, FallingEdge)
    abandoned.cancel()
    bench.command.abandon()
    bench.logits.abandon()
    await bench.check(logits, asked)


@cocotb.test()
async def keeps_up_with_the_stream(dut: Any) -> None:
    bench = Bench(dut)
    logits = bench.normal(bench.config.tokens, 1500)
    sampler = bench.sampler(temperature=1.0)
    await bench.check(logits, request(bench.forest(logits, sampler), sampler))
    turns, waits = bench.config.token_groups, bench.logits.refusals
    dut._log.info(f"{1500 * turns} beats, {waits} refused, {bench.cycles} cycles")
    assert waits < 400 * turns
    assert bench.cycles - waits - 1500 * turns < 100 + 30 * bench.config.tokens
