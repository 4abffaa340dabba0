"""Passes for the verifier: making them, running them, and comparing the results with golden."""

import itertools
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from cocotb.triggers import FallingEdge

from ...golden.verify import verify
from ...rtl.lib import records
from ...rtl.verify.path import STOPS
from ...rtl.verify.unit import Verifier
from ...spec.numbers import (
    Reals,
    round_float,
    to_words,
)
from ...spec.passes import Node, Pass, Result, place_nodes
from ...spec.sampling import (
    HISTORIES,
    REPORT_WORDS,
    Distribution,
    Penalty,
    Reports,
    Sampler,
    draft_seed,
    make_penalty,
    make_sampler,
)
from .common import generator, pack_batch
from .streams import MemoryResponder, Source, bench_config, pack, reset, start_clock

MEMORY_BYTES = 1 << 19
# Neither lies on a beat's edge, and both are close to a 4 KiB boundary.
SPILL, DRAFTS, HISTORIES_AT = 0x40FF4, 0xFE4, 0x70FEC


class VerifyBench:
    def __init__(self, dut: Any, gaps: float = 0.0, stalls: float = 0.0) -> None:
        self.dut, self.config = dut, bench_config()
        self.rng = generator()
        self.memory = self.rng.integers(0, 256, MEMORY_BYTES, np.uint8)
        start_clock(dut)
        for port in (
            "batch",
            "sampler",
            "stops",
            "drafts",
            "penalty",
            "report_word",
            "report_node",
        ):
            if hasattr(dut, port):  # with one token, report_node has no bits
                getattr(dut, port).value = 0
        self.command, self.logits = Source(dut, "command"), Source(dut, "logits", gaps)
        words = self.config.write_words
        self.port = MemoryResponder(
            dut, self.config, self.memory, writing="writing", words=words, stalls=stalls
        )
        self.cycles = 0
        self._fresh = True

    def sampler(self, **settings: Any) -> Sampler:
        return replace(make_sampler(self.config, **settings), spill_address=SPILL)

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
        positions, judges = [place.position for place in places], self.config.sampled_drafts
        return verify(logits, asked, positions, memory, sampled_drafts=judges)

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
        assert not dut.m_axis_write_tvalid.value, "the command ended before its writes"
        accepted = int(dut.accepted.value)
        assert accepted >> count == 0, "a node beyond the pass is accepted"
        await self.port.finish()

        # The core resets its units between passes; other users need not.
        dut.rst.value = random.random() < 0.5
        self._fresh = False
        reports = await self._read_reports(count) if vocab else Reports([])
        dut.rst.value = 0
        return Result(
            accepted=tuple(bool(accepted >> n & 1) for n in range(count)), reports=reports
        )

    def _configure(self, asked: Pass) -> None:
        config, dut = self.config, self.dut
        # Stale nodes beyond the count, which would be accepted if they were in the pass.
        stale = [
            {"root": n % 2, "forced": 1, "parent": len(asked.nodes) - 1}
            for n in range(len(asked.nodes), config.tokens)
        ]
        dut.batch.value = pack_batch(config, asked.nodes, stale)
        dut.sampler.value = asked.sampler.pack()
        dut.stops.value = pack(STOPS, [{"token": token, "valid": 1} for token in asked.stop_ids])
        bits = 32 * Distribution.word_count()
        drafts = asked.drafts[: config.tokens]
        dut.drafts.value = sum(draft.pack() << bits * n for n, draft in enumerate(drafts))
        histories = sum(node.history << 4 * n for n, node in enumerate(asked.nodes))
        dut.penalty.value = asked.penalty.pack() | histories << 32 * Penalty.word_count()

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

    async def _read_reports(self, count: int) -> Reports:
        dut, words = self.dut, []
        addresses = list(itertools.product(range(count), range(REPORT_WORDS)))
        for node, word in addresses + addresses[: Verifier.REPORT_LATENCY]:
            words.append(int(dut.report_data.value))
            if self.config.tokens > 1:
                dut.report_node.value = node
            dut.report_word.value = word
            await FallingEdge(dut.clk)
        reports = np.reshape(words[Verifier.REPORT_LATENCY :], (count, REPORT_WORDS))
        return Reports(reports.ravel().tolist())


def penalised(asked: Pass, penalty: float = 1.7) -> Pass:
    """Every node names a history at random, though only a root's counts."""
    nodes = tuple(replace(node, history=random.randrange(HISTORIES)) for node in asked.nodes)
    return replace(
        asked,
        nodes=nodes,
        sampler=replace(asked.sampler, penalise=True),
        penalty=replace(make_penalty(penalty) or Penalty(), histories=HISTORIES_AT),
    )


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
