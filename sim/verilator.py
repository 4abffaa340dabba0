"""Compiling Verilog and C++ into a simulator, cached by content.

The compiler is driven from here and not by Verilator's makefiles. Those refuse paths with
spaces, and rebuild Verilator's run-time library for every design.
"""

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..support.cache import cached_build
from ..support.process import announce, run_tool
from .tools import Verilator, require_verilator

# Harmless in generated code. Other warnings stay in the log.
_WAIVED = ("CASEINCOMPLETE", "CASEOVERLAP", "CMPCONST", "UNSIGNED", "WIDTHEXPAND", "WIDTHTRUNC")
_VERILATOR_FLAGS = (
    *("--cc", "--prefix", "Vtop", "-Mdir", "model", "--timescale", "1ns/1ps", "--no-timing"),
    *("-O3", "--x-assign", "fast", "--x-initial", "fast"),
    *("--output-split", "10000", "--output-split-cfuncs", "2000"),
    "-fno-reorder",  # it takes quadratic time, and gains nothing on Yosys's blocks
    "-Wno-fatal",
    *(f"-Wno-{warning}" for warning in _WAIVED),
)
_COMPILER_FLAGS = (
    *("-std=gnu++17", "-fPIC", "-fno-semantic-interposition", "-fno-stack-protector", "-w"),
    "-DVL_VALUE_STRING_MAX_WORDS=4096",  # by default VPI cuts values at 2,048 bits
)
# Generated files are compiled in batches, so that few compilers parse the same headers.
_BATCH_BYTES = 1_500_000


def build_library(
    verilog: str,
    top: str,
    cpp_sources: Sequence[Path],
    defines: Mapping[str, object] | None = None,
    trace: bool = False,
    optimise: bool = True,
    coverage: bool = False,
) -> Path:
    """A shared library for ctypes, of module `top` and a harness in C++17.

    The harness includes `Vtop.h`, whatever `top` is, and exports `extern "C"` functions. Headers
    listed in `cpp_sources` can be included by their bare names. `defines` are macros for the
    harness. With `trace`, `VM_TRACE` is 1 and `verilated_vcd_c.h` can be used. With `coverage`,
    so are `VM_COVERAGE` and `verilated_cov.h`.
    """
    # Python may have loaded an older libstdc++ than the compiler's, so bring a private one.
    private = ["-static-libstdc++", "-static-libgcc", "-Wl,--exclude-libs,ALL", "-Wl,-Bsymbolic"]
    return build_simulator(
        {"design.v": verilog},
        top,
        cpp_sources,
        defines={**(defines or {}), **({"VM_COVERAGE": 1} if coverage else {})},
        trace=trace,
        verilator_flags=["--coverage-line", "--coverage-toggle"] if coverage else [],
        optimisation="-O2" if optimise else "-O0",
        link_flags=["-shared", *(private if sys.platform == "linux" else [])],
    )


def build_simulator(
    design: Mapping[str, str],
    top: str,
    cpp_sources: Sequence[Path],
    *,
    defines: Mapping[str, object],
    trace: bool,
    optimisation: str,
    link_flags: Sequence[str],
    verilator_flags: Sequence[str] = (),
) -> Path:
    """Verilate the files of `design`, given by name and text, and link them with `cpp_sources`."""
    tool = require_verilator()
    harness = {path.name: path.read_text() for path in cpp_sources}
    verilate = [*_VERILATOR_FLAGS, *verilator_flags, "--top-module", top, *design]
    verilate += ["--trace"] if trace else []
    flags = [*_COMPILER_FLAGS, f"-DVM_TRACE={trace:d}", f"-DVM_TRACE_VCD={trace:d}"]
    flags += [f"-I{tool.include}", f"-I{tool.include / 'vltstd'}"]
    macros = [f"-D{name}={value}" for name, value in defines.items()]

    def build(folder: Path) -> None:
        announce(f"Compiling a simulator of {top}")
        log = folder / "build.log"
        for name, text in {**design, **harness}.items():
            (folder / name).write_text(text)
        run_tool("Verilator", [tool.executable, *verilate], log)
        model = folder / "model"

        def compile_unit(source: str, *extra: str) -> str:
            command = [tool.compiler, *flags, *extra, "-Imodel", "-c", source, "-o", f"{source}.o"]
            run_tool("the C++ compiler", command, log)
            return f"{source}.o"

        hot, cold = _batches(model, "FAST"), _batches(model, "SLOW")
        own = [name for name in harness if name.endswith((".cpp", ".cc"))]
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            jobs = [
                *(pool.submit(compile_unit, name, optimisation, *macros) for name in own),
                *(pool.submit(compile_unit, name, optimisation) for name in hot),
                *(pool.submit(compile_unit, name, "-O0") for name in cold),
                *(pool.submit(_runtime, tool, name, flags) for name in _listed(model, "GLOBAL_.*")),
            ]
            objects = [job.result() for job in jobs]
        finally:
            pool.shutdown(cancel_futures=True)
        link = [tool.compiler, *objects, *link_flags, "-pthread", "-o", "simulator"]
        run_tool("the linker", link, log)
        shutil.rmtree(model)

    inputs = [tool.identity, optimisation, *verilate, *flags, *macros, *link_flags]
    inputs += [*design.values(), *harness, *harness.values()]
    return cached_build("simulators", inputs, build) / "simulator"


def _listed(model: Path, variables: str) -> list[str]:
    """The C++ files that Verilator lists under the matching `VM_` variables."""
    text = (model / "Vtop_classes.mk").read_text().replace("\\\n", " ")
    lists = re.findall(rf"^VM_(?:{variables}) \+=(.*)$", text, re.MULTILINE)
    return [f"{name}.cpp" for names in lists for name in names.split()]


def _batches(model: Path, speed: str) -> list[str]:
    """Write files that each include a share of the generated code, and return their paths."""
    names = _listed(model, f"CLASSES_{speed}|SUPPORT_{speed}")
    sizes = {name: (model / name).stat().st_size for name in names}
    batches: list[list[str]] = [[] for _ in range(1 + sum(sizes.values()) // _BATCH_BYTES)]
    for name in sorted(names, key=lambda name: -sizes[name]):
        min(batches, key=lambda batch: sum(sizes[member] for member in batch)).append(name)
    paths = [f"model/{speed.lower()}{index}.cpp" for index in range(len(batches))]
    for path, batch in zip(paths, batches, strict=True):
        (model.parent / path).write_text("".join(f'#include "{name}"\n' for name in batch))
    return paths


def _runtime(tool: Verilator, source: str, flags: Sequence[str]) -> str:
    """One object of Verilator's run-time library, shared by all designs."""
    command = [str(tool.compiler), *flags, "-O1", "-c", str(tool.include / source), "-o", "unit.o"]
    folder = cached_build(
        "runtime",
        [tool.identity, *command],
        lambda folder: run_tool("the C++ compiler", command, folder / "build.log"),
    )
    return str(folder / "unit.o")
