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
    float_bits,
    round_float,
    to_words,
)
from ...spec.passes import Node, Pass, Result, place_nodes
from ...spec.record import Record
from ...spec.sampling import (
    HISTORIES,
    HISTORY,
    MASK_BITS,
    REPORT_WORDS,
    Offset,
    Reports,
    Sampler,
    Verification,
    draft_seed,
    make_sampler,
    mask_bytes,
    mask_pitch,
)
from .common import generator, pack_batch
from .streams import MemoryResponder, Source, bench_config, pack, reset, start_clock

MEMORY_BYTES = 1 << 20
# None lies on a beat's edge, and all are close to a 4 KiB boundary.
SPILL, DRAFTS, HISTORIES_AT, OFFSETS, MASKS = 0x40FF4, 0xFE4, 0x70FEC, 0x78FF4, 0x80FDC


class VerifyBench:
    def __init__(self, dut: Any, gaps: float = 0.0, stalls: float = 0.0) -> None:
        self.dut, self.config = dut, bench_config()
        self.rng = generator()
        self.memory = self.rng.integers(0, 256, MEMORY_BYTES, np.uint8)
        start_clock(dut)
        for port in (
            "batch",
            "samplers",
            "verification",
            "stops",
            "drafts",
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

    def forest(self, logits: Reals, *samplers: Sampler, roots: float = 0.15) -> list[Node]:
        """Random trees, many of whose nodes hold their parent's sample."""
        nodes: list[Node] = []
        root = 0
        for n in range(len(logits)):
            node = Node(token=random.randrange(logits.shape[1]), seed=random.getrandbits(32))
            if n == 0 or random.random() < roots:
                root, node = n, replace(node, root=True, position=random.randrange(200))
            else:
                parent = random.choice([n - 1, random.randrange(root, n)])
                node = replace(node, parent=parent, forced=random.random() < 0.15)
                if random.random() < 0.7:
                    asked = replace(request(nodes), samplers=samplers)
                    so_far = self.expect(logits[:n], asked, self.memory.copy())
                    node = replace(node, token=so_far.reports[parent].sample)
            nodes.append(node)
        return nodes

    def drafted(self, logits: Reals, sampler: Sampler, forced: int = 0) -> Pass:
        """A chain sampled from a draft model with these logits, by the golden model."""
        nodes, drafts = self.chain([0] * len(logits), forced), []
        for n, node in enumerate(nodes[:-1]):
            alone = Node(root=True, position=node.position + n, seed=draft_seed(node.seed))
            asked = spilling(request([alone], sampler), DRAFTS + 4 * n * logits.shape[1])
            report = self.expect(logits[n : n + 1], asked, self.memory).reports[0]
            nodes[n + 1] = replace(nodes[n + 1], token=report.sample)
            drafts.append(report.distribution)
        judging = verifying(request(nodes, sampler), spill=True, resample=True)
        return replace(judging, drafts=tuple(drafts))

    def masked(self, asked: Pass, vocab: int, share: float = 0.5) -> Pass:
        """Each node gets one of a few random masks, as far apart as the memory allows."""
        pitch, size = mask_pitch(self.config), mask_bytes(vocab)
        room = range(min((MEMORY_BYTES - MASKS) // pitch - 1, 1 << MASK_BITS))
        nodes = tuple(replace(node, mask=random.choice(room)) for node in asked.nodes)
        for node in nodes:
            bits = np.packbits(self.rng.random(8 * size) < share)
            self.memory[MASKS + node.mask * pitch :][:size] = bits
        return verifying(replace(asked, nodes=nodes), masked=True)

    def offset(self, asked: Pass, offsets: Sequence[Offset]) -> Pass:
        words = np.array(Offset.packer()(offsets), "<u4").view(np.uint8)
        self.memory[OFFSETS:][: len(words)] = words
        return verifying(asked, offset_count=len(offsets))

    def random_offsets(self, count: int, skips: Sequence[int]) -> list[Offset]:
        """Some are for nodes beyond the pass."""
        nodes = range(min(self.config.tokens + 1, 16))
        terms = to_words(self.rng.standard_normal(count) * 3).tolist()
        return [Offset(skip=random.choice(skips), node=random.choice(nodes), term=x) for x in terms]

    def fill_histories(self, share: float) -> None:
        """So much of the vocabulary has been seen by some history."""
        table = self.memory[HISTORIES_AT:OFFSETS].view(HISTORY)
        table[:] = self.rng.integers(1 << 16, size=len(table)) * (
            self.rng.random(len(table)) < share
        )

    def expect(self, logits: Reals, asked: Pass, memory: Any) -> Result:
        places = place_nodes(asked.nodes, self.config.max_context)
        return verify(logits, asked, [place.position for place in places], memory, self.config)

    async def check(self, logits: Reals, asked: Pass) -> Result:
        memory = self.memory.copy()
        expected = self.expect(logits, asked, memory)
        actual = await self.run(logits, asked)
        context = f"vocabulary {logits.shape[1]}, {asked.samplers}, {asked.verification}"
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
        limit = (
            2000 * count
            + 40 * asked.verification.offset_count
            + (self.config.max_top_k + 50) * logits.size
        )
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
        junk = [Sampler.unpack(random.getrandbits(160)) for _ in stale]
        dut.samplers.value = _joined([*asked.node_samplers, *junk])
        dut.verification.value = asked.verification.pack()
        dut.stops.value = pack(STOPS, [{"token": token, "valid": 1} for token in asked.stop_ids])
        dut.drafts.value = _joined(asked.drafts[: config.tokens])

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


def _joined(records: Sequence[Record]) -> int:
    return sum(x.pack() << 32 * x.word_count() * n for n, x in enumerate(records))


def verifying(asked: Pass, **changes: int) -> Pass:
    return replace(asked, verification=replace(asked.verification, **changes))


def spilling(asked: Pass, address: int = SPILL) -> Pass:
    return verifying(asked, spill=True, spill_address=address)


def penalised(asked: Pass, penalty: float = 1.7) -> Pass:
    """Every node names a history at random, though only a root's counts. Each sequence has a
    penalty of its own."""
    nodes = tuple(replace(node, history=random.randrange(HISTORIES)) for node in asked.nodes)
    roots = (x for x, node in zip(asked.node_samplers, nodes, strict=True) if node.root)
    samplers = tuple(
        replace(x, positive=float_bits(1 / (penalty + n)), negative=float_bits(penalty + n))
        for n, x in enumerate(roots)
    )
    return verifying(replace(asked, nodes=nodes, samplers=samplers), penalise=True)


def request(
    nodes: Sequence[Node], sampler: Sampler | None = None, stop_ids: Sequence[int] = ()
) -> Pass:
    return Pass(
        base=0,
        program=0,
        instructions=1,
        nodes=tuple(nodes),
        writable=range(MEMORY_BYTES),
        samplers=(sampler or Sampler(),),
        verification=Verification(
            spill_address=SPILL, histories=HISTORIES_AT, masks=MASKS, offsets=OFFSETS
        ),
        stop_ids=tuple(stop_ids),
    )
