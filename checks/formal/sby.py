"""Runs SymbiYosys on a harness. Its answers are cached, as builds are."""

import re
from dataclasses import dataclass
from pathlib import Path

from ...support.cache import cached_build
from ...support.errors import TercetError
from ...support.process import run_tool
from .harness import ProofHarness
from .tools import Prover, require_prover

_JOB = """\
[options]
mode prove
expect pass,fail,unknown
{options}

[engines]
{engine}

[script]
read_rtlil harness.il
prep -flatten -top top
{script}

[files]
harness.il
cover.v
"""
# ABC knows no covers. It reaches one by refuting the assertion that it is never reached.
# Do not add `-t` to that `pdr`: with several outputs it reports traces that do not exist.
_COVER_AS_ASSERTION = """\
module \\$cover (input A, input EN);
  \\$assert _TECHMAP_REPLACE_ (.A(!A), .EN(EN));
endmodule
"""
_COVER_JOB = _JOB.format(
    options="aigsmt none\nvcd off",
    engine="abc --keep-going pdr",
    script="chformal -assert -remove\ntechmap -map cover.v",
)
# Left to SymbiYosys, a RAM's missing addresses become inputs that a trace cannot name.
_MAP_RAMS = "opt_clean\nmemory_nordff\nmemory_map -formal\nopt_clean"
_LOG = "logfile.txt"


@dataclass(frozen=True)
class ProofResult:
    broken: list[str]  # the assertions that `trace` breaks
    unreached: list[str]  # the covers that no trace can reach
    trace: Path | None
    log: Path

    @property
    def passed(self) -> bool:
        return not (self.broken or self.unreached)


def judge(harness: ProofHarness) -> ProofResult:
    """Prove the assertions for all time, then reach every cover."""
    design, prover = harness.rtlil(), require_prover()
    proved = _prove(prover, design, harness)
    if broken := _refuted(proved):
        return ProofResult(broken, [], proved / "engine_0" / "trace.vcd", proved / _LOG)
    covered, reached = _cover(prover, design, harness.cover_cycles)
    unreached = [name for name in harness.covers if name not in reached]
    return ProofResult([], unreached, None, (covered if unreached else proved) / _LOG)


def _cover(prover: Prover, design: str, cycles: int) -> tuple[Path, list[str]]:
    if not cycles:
        folder = _run(prover, design, _COVER_JOB)
        return folder, _refuted(folder)
    job = _JOB.format(options=f"mode cover\ndepth {cycles}", engine="smtbmc z3", script="")
    folder = _run(prover, design, job.replace("mode prove\n", ""))
    return folder, re.findall(r"reached cover statement top\.(\w+)", (folder / _LOG).read_text())


def _prove(prover: Prover, design: str, harness: ProofHarness) -> Path:
    """Induction is quick but may not decide. What it leaves goes to `pdr`, which always does."""
    cycles, engine = harness.induction_cycles, "pdr"
    if cycles and harness.compares_words:
        job = _JOB.format(options=f"depth {cycles}", engine="smtbmc z3", script="")
        if not ((folder := _run(prover, design, job)) / "UNKNOWN").exists():
            return folder
    elif cycles:
        engine = f"scleanup; scorr -o -F {cycles} -C 1000000; pdr"
    job = _JOB.format(options="aigsmt none\nvcd_sim on", engine=f"abc {engine}", script=_MAP_RAMS)
    return _run(prover, design, job)


def _run(prover: Prover, design: str, job: str) -> Path:
    files = {"job.sby": job, "harness.il": design, "cover.v": _COVER_AS_ASSERTION}

    def run(folder: Path) -> None:
        for name, text in files.items():
            (folder / name).write_text(text)
        run_tool("SymbiYosys", [*prover.sby(), "job.sby"], folder / "sby.log", prover.environment())

    return cached_build("proofs", [prover.identity, *files.values()], run) / "job"


def _refuted(folder: Path) -> list[str]:
    """The assertions that failed. SymbiYosys names a file after its answer."""
    if (folder / "PASS").exists():
        return []
    summary = folder / "FAIL"
    text = summary.read_text() if summary.exists() else ""
    if not (names := re.findall(r"failed assertion top\.(\w+)", text)):
        raise TercetError(f"SymbiYosys gave neither a proof nor a trace; see {folder / _LOG}")
    return sorted(set(names))
