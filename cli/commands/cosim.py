"""`tercet cosim`: run cocotb benches against the golden model."""

import argparse
from pathlib import Path

from ...sim.designs import UNITS, top_name, units_of
from ...spec.config import Config
from ...support.errors import InputError
from ...support.textfile import read_text
from .. import options, paths

HELP = "run a unit's cocotb bench against the golden model"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_unit_arguments(parser, default=None)
    parser.add_argument("--waves", action="store_true", help="keep a VCD waveform")
    parser.add_argument(
        "--seed",
        type=options.whole_number(0, 2**32 - 1),
        default=0,
        metavar="N",
        help="of the random data and traffic (default: 0)",
    )
    parser.add_argument(
        "--simulator",
        choices=("verilator", "icarus"),
        default="verilator",
        help="(default: verilator)",
    )
    parser.add_argument(
        "--verilog",
        type=Path,
        metavar="FILE.v",
        help="test this design, such as an edited `tercet verilog`, in place of the generated one",
    )
    tests = parser.add_mutually_exclusive_group()
    tests.add_argument("--bench", type=Path, metavar="FILE.py", help="run your own cocotb tests")
    tests.add_argument(
        "--weights", type=Path, metavar="W.npy", help="matmul: multiply by this [rows, columns]"
    )
    parser.add_argument(
        "--inputs",
        type=Path,
        metavar="X.npy",
        help="with --weights: int8 vectors [tokens, columns] (default: random)",
    )
    parser.add_argument(
        "--vectors",
        type=paths.Output(names=_file_names),
        metavar="DIR",
        help="write every cycle's ports, and a Verilog testbench that replays them",
    )


def run(args: argparse.Namespace) -> dict:
    _check_arguments(args)
    config = options.config_from(args)
    units = {unit: _run_unit(unit, config, args) for unit in _units(args)}
    totals = {key: sum(unit[key] for unit in units.values()) for key in ("passed", "failed")}
    return totals | {"units": units}


def succeeded(result: dict) -> bool:
    return result["failed"] == 0


def _units(args: argparse.Namespace) -> list[str]:
    return [args.unit] if args.unit else units_of(options.config_from(args))


def _file_names(args: argparse.Namespace) -> list[str]:
    return [top_name(unit) + end for unit in _units(args) for end in ("_vectors.hex", "_tb.v")]


def _check_arguments(args: argparse.Namespace) -> None:
    if args.inputs and not args.weights:
        raise InputError("--inputs needs a matrix to multiply by; add --weights W.npy")
    if args.weights and args.unit != "matmul":
        raise InputError("--weights is for the matmul engine; use `tercet cosim matmul`")
    if (args.verilog or args.bench) and not args.unit:
        raise InputError(f"--verilog and --bench are for one unit; name one of {', '.join(UNITS)}")
    if args.vectors and args.simulator != "verilator":
        raise InputError("vectors are recorded on Verilator; leave out --simulator")


def _run_unit(unit: str, config: Config, args: argparse.Namespace) -> dict:
    from ...checks.cosim import cosimulate
    from ...checks.matrix_files import read_matrices
    from ...export.ports import ports_of
    from ...export.vectors import RECORDING, save_vectors
    from ...support.files import make_folder

    verilog = read_text(args.verilog) if args.verilog else None
    matrices = read_matrices(args.weights, args.inputs, config, args.seed) if args.weights else None
    if args.vectors:
        make_folder(args.vectors)
    result = cosimulate(
        unit,
        config,
        args.seed,
        args.waves,
        verilog=verilog,
        bench=args.bench,
        matrices=matrices,
        simulator=args.simulator,
        record=bool(args.vectors),
    )
    vectors = []
    if args.vectors and not result.failed:
        recording = result.log.with_name(RECORDING)
        vectors = save_vectors(recording, args.vectors, top_name(unit), ports_of(unit, config))
    if not args.json:
        print(f"{unit}: {result.passed} passed, {result.failed} failed (log: {result.log})")
        for name, message in result.failures.items():
            print(f"  {name}, seed {args.seed}: {message}")
        if result.waves:
            print(f"  waves: {result.waves}")
        if args.vectors:
            print(f"  vectors: {', '.join(map(str, vectors)) or 'none, since the bench failed'}")
    return result._asdict() | {"vectors": vectors}
