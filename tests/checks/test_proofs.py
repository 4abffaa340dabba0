"""The proofs pass on the RTL, and fail on faults planted in it."""

import json
import random
import re
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from amaranth import Module, Signal
from amaranth.sim import Simulator
from planted_faults import FAULTS, Fault, plant

from tercet.checks.formal import reading
from tercet.checks.formal.harness import ProofHarness
from tercet.checks.formal.path import Specification
from tercet.checks.formal.proofs import PROOFS, ShortBursts, harness_for
from tercet.checks.formal.sby import judge
from tercet.cli.main import main
from tercet.golden.verify import verify
from tercet.rtl.lib.records import INDEX_BITS, batch
from tercet.rtl.verify.path import STOPS
from tercet.spec.passes import Node, Pass
from tercet.spec.presets import PRESETS


@pytest.fixture
def no_lemmas(monkeypatch):
    """A fault must break a rule that users rely on, and not just a statement about the insides."""
    monkeypatch.setattr(ProofHarness, "lemma", lambda *_: None)


def prove(capsys, name):
    status = main(["prove", name, "--json"])
    return status, json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("name", PROOFS)
def test_the_proof_passes(name, capsys):
    status, result = prove(capsys, name)
    proof = result["proofs"][name]
    assert (status, result["passed"], result["failed"]) == (0, 1, 0), proof
    assert proof["assertions"] and proof["covers"]


@pytest.mark.parametrize("description", FAULTS)
def test_a_planted_fault_breaks_its_rule(description, monkeypatch, no_lemmas, capsys):
    fault = FAULTS[description]
    plant(monkeypatch, fault)
    status, result = prove(capsys, fault.proof)
    proof = result["proofs"][fault.proof]
    assert (status, result["failed"]) == (1, 1)
    assert any(re.fullmatch(fault.breaks, name) for name in proof["broken"]), proof["broken"]
    assert "$enddefinitions" in Path(proof["trace"]).read_text()


def test_a_fault_is_reported_with_the_lemmas_in_place(monkeypatch, capsys):
    plant(monkeypatch, FAULTS["forgets an item during a stall"])
    assert main(["prove", "deep-queue"]) == 1
    trace = re.fullmatch(
        r"deep-queue: FAILED, breaks .+ \(trace: (.+)\)\n", capsys.readouterr().out
    )
    assert Path(trace[1]).is_file()


def test_too_much_credit_overflows_a_short_queue(monkeypatch, no_lemmas):
    # At a preset's depth the overflow is a thousand cycles away.
    edit = "Fetcher(config, depth,", "Fetcher(config, depth + 2,"
    plant(monkeypatch, Fault("reader", "", "bus.readers:BeatReader.__init__", *edit))
    harness = ProofHarness()
    reading.reader(harness, ShortBursts(**asdict(PRESETS["tiny"])), depth=4)
    assert judge(harness).broken == ["queue_never_overflows"]


def test_every_proof_has_a_fault_and_a_row_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "proofs.md").read_text()
    assert {fault.proof for fault in FAULTS.values()} == set(PROOFS)
    assert set(re.findall(r"^\| `([a-z-]+)` \|", page, re.MULTILINE)) >= set(PROOFS)


def test_a_module_that_does_nothing_fails_on_its_covers(monkeypatch, capsys):
    edit = "queue.stored < queue.depth - in_flight - 1", "0"
    plant(monkeypatch, Fault("outlet", "", "lib.buffers:outlet", *edit))
    assert main(["prove", "outlet"]) == 1
    assert "cannot reach pipeline_full_without_room, empties_again" in capsys.readouterr().out


def test_a_fault_beyond_the_reach_of_induction_is_still_found():
    harness = harness_for("outlet")
    harness.induction_cycles, harness.compares_words = 2, True
    harness.check("never_nine_cycles", harness.tally("cycles", 9, 1, 0) != 9)
    assert judge(harness).broken == ["never_nine_cycles"]


def test_an_unknown_proof_is_bad_input(capsys):
    status, result = prove(capsys, "queues")
    assert status == 2
    assert "no proof called 'queues'; choose from queue, " in result["error"]


def test_the_specification_of_the_path_agrees_with_golden():
    config, vocab, rng = replace(PRESETS["ecpix5"], tokens=6), 3, random.Random(0)
    tree, stops = Signal(batch(config)), Signal(STOPS)
    samples = [Signal(INDEX_BITS) for _ in range(config.tokens)]
    m, accepted = Module(), Signal(config.tokens)
    m.d.comb += accepted.eq(Specification(tree, stops, samples).accepted(tree.count))

    def random_nodes():
        nodes, root = [], 0
        for n in range(rng.randint(1, config.tokens)):
            root = n if rng.random() < 0.15 else root
            parent, forced = rng.randrange(root, max(n, root + 1)), rng.random() < 0.2
            nodes.append(
                Node(token=rng.randrange(vocab), root=root == n, forced=forced, parent=parent)
            )
        return tuple(nodes)

    async def compare(ctx):
        for _ in range(300):
            nodes, stop_ids = random_nodes(), tuple(rng.sample(range(vocab), rng.randrange(2)))
            best = [rng.randrange(vocab) for _ in nodes]
            request = Pass(
                base=0, program=0, instructions=0, nodes=nodes, writable=range(0), stop_ids=stop_ids
            )
            logits = np.eye(vocab)[best]
            golden = verify(logits, request, range(len(nodes)), np.zeros(0, np.uint8), config)

            keys = ("token", "root", "forced", "parent")
            fields = [{key: getattr(node, key) for key in keys} for node in nodes]
            ctx.set(tree, {"count": len(nodes), "nodes": fields})
            ctx.set(stops, [{"token": token, "valid": 1} for token in stop_ids])
            for sample, token in zip(samples, best, strict=False):
                ctx.set(sample, token)
            assert ctx.get(accepted) == sum(bit << n for n, bit in enumerate(golden.accepted)), (
                request
            )

    simulator = Simulator(m)
    simulator.add_testbench(compare)
    simulator.run()
