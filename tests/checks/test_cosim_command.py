"""`tercet cosim` on a user's own files, on Icarus, and as a source of vectors."""

import io
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tercet.sim.icarus import icarus_program, iverilog_command

RNG = np.random.default_rng(0)
ON_ICARUS = ("cosim", "matmul", "--simulator", "icarus")


def faulty_engine(on_tiny):
    """An export whose lowest bit of the products is inverted."""
    path = Path(on_tiny("verilog", "matmul", "-o", "faulty")["files"][0])
    port = "m_axis_products_tdata"
    fault = f"wire [47:0] {port}, sound; assign {port} = sound ^ 1;"
    verilog = path.read_text().replace(f"wire [47:0] {port};", fault, 1)
    path.write_text(verilog.replace(f"({port})", "(sound)", 1))
    return path


def npy(values, **options):
    file = io.BytesIO()
    np.save(file, values, **options)
    return file.getvalue()


class LeavesATrace:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_the_matmul_bench_passes_on_icarus(on_tiny):
    result = on_tiny(*ON_ICARUS)
    assert (result["passed"], result["failed"]) == (12, 0)
    assert "Icarus Verilog" in Path(result["units"]["matmul"]["log"]).read_text()


def test_stock_axi_stream_drivers_can_use_the_engine(on_tiny):
    bench = Path(__file__).with_name("stock_axi_bench.py")
    assert on_tiny("cosim", "matmul", "--bench", bench)["passed"] == 1


def test_a_users_matrices_take_several_tiles_planes_and_passes(on_tiny):
    np.save("my w.npy", np.asfortranarray(RNG.integers(-13, 14, (515, 23)), np.float32))
    np.save("x.npy", RNG.integers(-128, 128, (3, 23)).astype(">i2"))
    result = on_tiny("cosim", "matmul", "--weights", "my w.npy", "--inputs", "x.npy")
    assert "1,545 products" in Path(result["units"]["matmul"]["log"]).read_text()


def test_edited_verilog_is_what_runs(on_tiny):
    np.save("w.npy", [[1, -1]])
    np.save("x.npy", [7, 3])
    arguments = ("--weights", "w.npy", "--inputs", "x.npy", "--waves")
    result = on_tiny(*ON_ICARUS, "--verilog", faulty_engine(on_tiny), *arguments, status=1)
    assert "RTL 5, golden 4" in result["units"]["matmul"]["failures"]["your_matrices"]
    assert "m_axis_products_tdata" in Path(result["units"]["matmul"]["waves"]).read_text()


def test_vectors_replay_on_icarus_and_catch_a_fault(on_tiny):
    iverilog = iverilog_command(Path())

    def replay(design, *arguments):
        subprocess.run([*iverilog, "-o", "tb", bench, design], check=True)
        command = [icarus_program("vvp"), "-n", Path("tb").absolute(), *arguments]
        result = subprocess.run(command, cwd="my vectors", capture_output=True, text=True)
        return result.returncode, result.stdout

    result = on_tiny("cosim", "matmul", "--vectors", "my vectors")
    bench, vectors = result["units"]["matmul"]["vectors"]
    lines = Path(vectors).read_text().splitlines(keepends=True)
    [design] = on_tiny("verilog", "matmul")["files"]
    status, output = replay(design)
    assert status == 0 and f"PASS: {len(lines)} cycles" in output and len(lines) > 10_000

    status, output = replay(faulty_engine(on_tiny))
    assert status == 1 and "m_axis_products_tdata is" in output and "PASS" not in output

    Path("my vectors/cut.hex").write_text("".join(lines[:50]))
    for name, complaint in [("cut.hex", "cannot read line 51"), ("absent.hex", "cannot open")]:
        status, output = replay(design, f"+vectors={name}")
        assert status == 1 and complaint in output


def test_a_failing_bench_of_any_name_is_reported_and_gives_no_vectors(on_tiny):
    Path("neighbour.py").write_text("REASON = 'my own reason'\n")
    Path("my bench, v1.2.py").write_text(
        "import cocotb, neighbour\n"
        "@cocotb.test()\n"
        "async def fails(dut):\n"
        "    raise ValueError(neighbour.REASON)\n"
    )
    Path("elsewhere").mkdir()
    arguments = ("--bench", "my bench, v1.2.py", "--vectors", "elsewhere")
    result = on_tiny("cosim", "matmul", *arguments, status=1)
    assert result["units"]["matmul"]["failures"] == {"fails": "my own reason"}
    assert not list(Path("elsewhere").iterdir())


def test_a_bench_that_does_not_import_is_bad_input(on_tiny):
    Path("broken.py").write_text("import a_missing_module\n")
    error = on_tiny("cosim", "matmul", "--bench", "broken.py", status=2)["error"]
    assert error.startswith("broken.py") and "a_missing_module" in error


BAD_WEIGHTS = {
    "not a whole .npy": [b"", b"1,2\n3,4\n", npy(np.eye(9))[:-5], npy([[LeavesATrace()]])],
    "hold 0.5 at [0, 1]": [npy([[1, 0.5]])],
    "hold nan": [npy([[np.nan]])],
    "from -121 to 121": [npy([[122]]), npy(np.int8([[-128]])), npy(np.uint8([[255]]))],
    "of type": [npy([["1"]]), npy([[1j]])],
    "have shape": [npy([1, 0]), npy(np.zeros((0, 4)))],
    "513 columns": [npy(np.zeros((1, 513)))],
}


@pytest.mark.parametrize("complaint", BAD_WEIGHTS)
def test_bad_weights_are_refused(on_tiny, complaint):
    for contents in BAD_WEIGHTS[complaint]:
        Path("w.npy").write_bytes(contents)
        error = on_tiny("cosim", "matmul", "--weights", "w.npy", status=2)["error"]
        assert "w.npy" in error and complaint in error
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("matmul --weights absent.npy", "Cannot read absent.npy"),
        ("matmul --weights w.npy --inputs x.npy", "x.npy: the inputs have 3 columns"),
        ("matmul --inputs x.npy", "add --weights"),
        ("vector --weights w.npy", "cosim matmul"),
        ("--verilog build/tercet_matmul.v", "name one of"),
        ("vector --verilog build/tercet_matmul.v", "no module tercet_vector"),
        ("matmul --verilog build/tercet_matmul.v --config ecpix5", "--config tercet_matmul.toml"),
        ("matmul --verilog portless.v", "no port rst"),
        ("matmul --bench build/tercet_matmul.v", "not valid Python"),
        ("matmul --bench absent.py", "Cannot read absent.py"),
        ("matmul --vectors w.npy", "Not a directory"),
        ("matmul --vectors out --simulator icarus", "recorded on Verilator"),
    ],
)
def test_mistakes_are_named(on_tiny, arguments, complaint):
    on_tiny("verilog", "matmul")
    np.save("w.npy", np.eye(2))
    np.save("x.npy", np.eye(3))
    Path("portless.v").write_text("module tercet_matmul(input clk /*, input rst */); endmodule")
    assert complaint in on_tiny("cosim", *arguments.split(), status=2)["error"]
