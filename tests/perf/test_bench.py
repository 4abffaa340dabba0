"""`tercet bench` on the RTL, the cycle model beside it, and the guard against slower cores."""

import json
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from compiled import lowered, random_image

from tercet.checks.lockstep.device import MismatchError
from tercet.compiler.lowering.cycles import CycleModel
from tercet.compiler.lowering.workload import Workload, prefill
from tercet.golden import execution
from tercet.model.architecture import rope_frequencies
from tercet.model.shapes import SHAPES
from tercet.perf.bench.passes import PassBench
from tercet.perf.estimates.activity import count_activity
from tercet.spec.config import SEGMENT
from tercet.spec.presets import PRESETS
from tercet.spec.sampling import make_sampler

BENCH = ("bench", "--config", "tiny")
RECORDED = Path(__file__).with_name("cycle_counts.json")
# Memory sets the pace of the first, and the lanes that of the second. The third has BitNet's heads.
SMALL = {
    "ecpix5": replace(SHAPES["smollm2-135m"], layers=1, ffn=512, vocab=512),
    "tiny": replace(
        SHAPES["bitnet-2b"],
        **{"layers": 2, "hidden": 96, "ffn": 320, "heads": 4, "kv_heads": 2, "vocab": 700},
        **{"head_size": 24, "rope_frequencies": rope_frequencies(24, 10_000), "qkv_bias": True},
    ),
    "kv260": replace(
        SHAPES["bitnet-2b"], layers=1, hidden=1024, ffn=2304, heads=8, kv_heads=2, vocab=2048
    ),
}
CASES = [(preset, name) for preset in SMALL for name in ("decode", "verify", "batch", "prompt")]
CASES.append(("kv260", "long"))


def workload(preset, name):
    tokens = PRESETS[preset].tokens
    return {
        "decode": Workload(300),
        "verify": Workload(128, tokens),
        "batch": Workload(40, sequences=tokens),
        "prompt": Workload(8, tokens, prompt=True, head=False),
        "long": Workload(1100, tokens),
    }[name]


@cache
def image(preset):
    return random_image("small", SMALL[preset], PRESETS[preset], planes=3)


@cache
def measured(preset, name):
    with PassBench(lowered(image(preset), PRESETS[preset])) as bench:
        return bench.measure(workload(preset, name))


@pytest.mark.parametrize(("preset", "name"), CASES)
def test_cycle_counts_do_not_regress(preset, name):
    cycles, recorded = measured(preset, name).cycles, json.loads(RECORDED.read_text())[preset][name]
    assert cycles <= 1.005 * recorded, f"the core became slower: {cycles:,} cycles"
    assert cycles >= 0.98 * recorded, (
        f"the core became faster: run `python {__file__}` to keep it so"
    )


@pytest.mark.parametrize(("preset", "name"), CASES)
def test_the_model_is_within_five_percent(preset, name):
    config = PRESETS[preset]
    model = CycleModel(lowered(random_image("small", SMALL[preset], config, planes=3)))
    simulated = measured(preset, name).cycles
    assert model.cycles(workload(preset, name)) == pytest.approx(simulated, rel=0.05)


@pytest.mark.parametrize(("preset", "name"), CASES)
def test_the_energy_estimate_counts_the_bytes_that_cross_the_port(preset, name):
    config, counters = PRESETS[preset], measured(preset, name).counters
    outline = lowered(image(preset), config)
    counted = count_activity(outline, [workload(preset, name)])["dram_bytes"]
    beats = sum(count for counter, count in counters.items() if counter.endswith("_beats"))
    assert counted == pytest.approx(beats * config.port_bytes, rel=0.05)


def test_the_model_prices_the_table_of_the_repetition_penalty():
    config, work = PRESETS["tiny"], workload("tiny", "decode")
    with PassBench(
        lowered(image("tiny"), config), make_sampler(config, repetition_penalty=1.2)
    ) as bench:
        simulated = bench.measure(work).cycles - measured("tiny", "decode").cycles
    model = CycleModel(lowered(image("tiny"), config))
    estimated = model.cycles(replace(work, penalised=True)) - model.cycles(work)
    assert estimated == pytest.approx(simulated, rel=0.25)


def test_masks_add_little_to_a_pass_and_the_model_follows():
    model, plain = lowered(image("tiny"), PRESETS["tiny"]), measured("tiny", "verify")
    work = replace(workload("tiny", "verify"), masked=True)
    with PassBench(model) as bench:
        masked = bench.measure(work)
    beats = [name for name in plain.counters if name.endswith("_beats")]
    assert sum(masked.counters[x] - plain.counters[x] for x in beats) > 0
    assert masked.cycles < 1.01 * plain.cycles
    assert CycleModel(model).cycles(work) == pytest.approx(masked.cycles, rel=0.03)


def test_a_full_tree_branches_and_pays_for_its_commit():
    assert Workload(128, 8).parents == [0, 0, 1, 1, 2, 2, 3]
    assert Workload(128, 8).accepted == [0, 1, 3, 7]
    assert Workload(SEGMENT - 2, 4).parents == [0, 1, 2]
    tree, batch = (measured("ecpix5", x).counters["written_beats"] for x in ("verify", "batch"))
    # Both store four nodes. The tree also moves one: for each head, two rows and a pair of scales.
    assert tree - batch == 3 * (2 * 8 + 1)


def test_a_prompt_needs_the_head_only_once():
    passes = [(x.context, x.nodes, x.head) for x in prefill(10, PRESETS["ecpix5"])]
    assert passes == [(0, 4, False), (4, 4, False), (8, 2, True)]


def test_a_pass_that_differs_from_golden_gives_no_figure(monkeypatch):
    honest = execution.to_words
    monkeypatch.setattr(execution, "to_words", lambda values: honest(-values))
    with pytest.raises(MismatchError), PassBench(lowered(image("tiny"), PRESETS["tiny"])) as bench:
        bench.measure(Workload(3, 1))


def test_bench_reports_every_phase(tercet, tmp_path):
    timeline, plot = tmp_path / "timeline.json", tmp_path / "cycles.png"
    flags = "--context", 20, "--prompt-tokens", 6, "--sequences", 2
    status, result = tercet(*BENCH, *flags, "--timeline", timeline, "--plot", plot)
    assert status == 0 and plot.read_bytes().startswith(b"\x89PNG")
    assert result["decode_cycles"] < result["verify_cycles"] < 2 * result["decode_cycles"]
    moved = result["decode_cycles"] * PRESETS["tiny"].memory_rate
    assert result["utilisation"] == pytest.approx(result["useful_bytes"] / moved, rel=1e-4)
    assert (result["prefill_rows"], result["dense_prefill_rows"]) == (2 + 4 + 6, 3 * 6)
    for name, phase in result["phases"].items():
        assert min(phase["breakdown"].values()) >= 0
        assert sum(phase["steps"].values()) == phase["cycles"] == result[f"{name}_cycles"]

    events = json.loads(timeline.read_text())["traceEvents"]
    events = [x for x in events if x["pid"] == 1 and x["name"] != "pass"]
    tracks = {x["args"]["name"]: x["tid"] for x in events if x["name"] == "thread_name"}
    decode, attention = (
        [x for x in events if x["ph"] == "X" and x["tid"] == tracks[name]]
        for name in ("program", "attention")
    )
    assert "layer 0: attention" in {x["name"] for x in attention} < {x["name"] for x in decode}
    port = [x for x in events if x["name"].startswith("memory port")]
    cycles = np.diff(
        [x["ts"] * PRESETS["tiny"].clock_mhz for x in port], append=result["decode_cycles"]
    )
    drawn = cycles @ [sum(x["args"].values()) for x in port]
    assert drawn == pytest.approx(result["read_bytes"], rel=0.01)
    assert result["useful_bytes"] < result["read_bytes"] < 1.2 * result["useful_bytes"]
    assert [decode[0]["name"], decode[-2]["name"]] == ["embedding", "head"]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(decode))

    _, again = tercet(*BENCH, *flags, "--passes", "verify")
    assert (again["decode_cycles"], again["verify_cycles"]) == (None, result["verify_cycles"])
    assert again["phases"]["verify"]["remembered_passes"] == 1


def test_random_layers_differ_and_use_every_plane():
    memory = lowered(image("ecpix5")).link()
    program = lowered(image("ecpix5"), PRESETS["ecpix5"]).program
    starts = [memory[op.weights :][:4096] for op in program if hasattr(op, "weights")]
    assert len({start.tobytes() for start in starts}) == len(starts)
    assert all(len(np.unique(start)) > 200 for start in starts)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--context 511", "513 positions"),
        ("--context 1 --sequences 3", "beyond tokens = 2"),
        ("--prompt-tokens 4 --sequences 2", "Add --context"),
        ("--context 1 --passes prefill", "needs --prompt-tokens"),
        ("--context 1 --passes fast", "no pass 'fast'"),
        ("--context 1 --shape bitnet-2b", "does not fit"),
        ("--context 1 --shape bitnet-2b other", "Give one"),
        ("--context 1 --prompts prompts.jsonl", "Leave out"),
        ("--context 1 --timeline /no/such/folder/t.json", "Cannot write"),
    ],
)
def test_bad_requests_are_refused(tercet, arguments, message):
    status, result = tercet(*BENCH, *arguments.split())
    assert status == 2 and message in result["error"]


if __name__ == "__main__":
    counts = {preset: {} for preset in SMALL}
    for preset, name in CASES:
        counts[preset][name] = measured(preset, name).cycles
    RECORDED.write_text(json.dumps(counts, indent=2) + "\n")
