"""Times the verify unit: `tercet cosim verify --bench scripts/time_verifier.py`."""

from typing import Any

import cocotb

from tercet.sim.benches.verify_driver import VerifyBench, request

VOCAB = 49_152
SAMPLERS = [
    {"temperature": 0.0},
    {"temperature": 1.0, "top_k": 64, "top_p": 0.9},
    {"temperature": 0.1, "top_p": 0.9},
    {"temperature": 1.0, "top_p": 0.9},
]


@cocotb.test()
@cocotb.parametrize(settings=SAMPLERS)
async def times_a_full_pass(dut: Any, settings: dict[str, Any]) -> None:
    bench = VerifyBench(dut)
    nodes = bench.config.tokens
    asked = request(bench.chain([0] * nodes), bench.sampler(**settings))
    await bench.check(bench.normal(nodes, VOCAB, spread=1.0), asked)
    waits = bench.logits.refusals
    around = bench.cycles - waits - VOCAB * bench.config.token_groups
    dut._log.info(f"{settings}: the stream waits {waits} cycles, with {around} around it")
