import json
from fnmatch import fnmatch

import pytest
from hypothesis import HealthCheck, settings

from tercet.cli.main import main

# Every run draws the same examples. `--hypothesis-profile search` draws many new ones.
UNTIMED = settings(deadline=None, suppress_health_check=[HealthCheck.too_slow], database=None)
settings.register_profile("same", UNTIMED, max_examples=100, derandomize=True)
settings.register_profile("search", UNTIMED, max_examples=3000, derandomize=False)
settings.load_profile("same")

KEY = bytes(range(16))

# Tests whose names start so count as marked `long`. Most build a design of their own.
LONG = (
    "checks/test_cosim_command.py::*icarus",
    "checks/test_cosim_command.py::test_a_failing_bench_",
    "checks/test_cosim_command.py::test_stock_axi_stream_drivers_",
    "checks/test_debugging.py::test_check_names_dumps_",
    "checks/test_debugging.py::test_every_instruction_replays_",
    "checks/test_debugging.py::test_fuzz_reduces_",
    "checks/test_debugging.py::test_the_waveforms_of_",
    "checks/test_fuzz.py::test_random_cases_agree",
    "checks/test_mutants.py",
    "checks/test_proofs.py",
    "cli/test_compare.py::test_an_edited_",
    "cli/test_hardware_commands.py::test_check_passes_on_the_exported",
    "cli/test_hardware_commands.py::test_check_refuses_verilog_of_",
    "cli/test_hardware_commands.py::test_cosim_keeps_waves",
    "cli/test_hardware_commands.py::test_the_matmul_engine_keeps_to_its_area",
    "cli/test_hardware_commands.py::test_the_smallest_configurations_",
    "cli/test_paths.py::test_a_command_writes_the_files_that_it_declares",
    "compiler/test_calibration.py::test_feedback_beats_",
    "compiler/test_every_option.py",
    "compiler/test_group_scales.py::*rtl_gives_them_too?ecpix5",
    "compiler/test_shortlist.py::*rtl-",
    "export/test_examples.py::test_the_c_host",
    "export/test_exported_files.py::test_exports_are_the_same_everywhere?core",
    "export/test_exported_files.py::test_the_verilog_is_lint_clean_*?attention",
    "export/test_exported_files.py::test_the_verilog_is_lint_clean_*?core",
    "export/test_exported_files.py::test_the_verilog_is_lint_clean_*?four",
    "export/test_exported_files.py::test_the_verilog_is_lint_clean_*?recurrent",
    "fpga/test_ethernet.py",
    "fpga/test_kit.py",
    "fpga/test_litex.py",
    "fpga/test_system.py",
    "fpga/test_targets.py::test_a_ksz9031",
    "fpga/test_targets.py::test_vivado_",
    "fpga/test_virtual_kv260.py",
    "golden/test_other_processors.py",
    "host/test_backends.py::test_a_chain_across_a_segment_boundary?rtl",
    "host/test_backends.py::test_drafters?rtl-*-greedy",
    "host/test_draft_heads.py::test_a_head_that_is_trained_afresh_",
    "host/test_draft_heads.py::test_training_resumes_",
    "perf/test_bench.py::*ecpix5",
    "perf/test_bench.py::*kv260",
    "perf/test_bench.py::test_a_full_tree_branches",
    "perf/test_choice.py::test_the_chosen_core_",
    "perf/test_choice.py::test_a_large_chip_",
    "perf/test_estimate.py::test_the_area_of_an_engine_",
    "perf/test_remembered_passes.py",
    "promises/test_stored_files.py::*-rtl",
    "rtl/test_benches.py::*convolution-",
    "rtl/test_benches.py::*recurrent-",
    "rtl/test_benches.py::*-add-subtract",
    "rtl/test_benches.py::*-four-lanes",
    "rtl/test_benches.py::*-in-block-ram",
    "rtl/test_benches.py::*-uneven",
    "rtl/test_benches.py::*-wide",
    "rtl/test_cache_schedules.py::*ecpix5",
    "rtl/test_drafting.py",
    "rtl/test_four_ports.py",
    "rtl/test_whole_models.py::*ecpix5",
    "rtl/test_whole_models.py::*kv260",
    "rtl/test_whole_models.py::*trellisboard",
    "rtl/test_whole_models.py::*ulx3s",
    "rtl/test_whole_models.py::*wide",
    "rtl/test_wide_core.py",
    "rtl/test_whole_models.py::test_200_tokens_",
    "sim/test_simulators.py",
    "sim/test_sleep.py::test_every_event_",
)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if any(fnmatch(item.nodeid, f"tests/{start}*") for start in LONG):
            item.add_marker(pytest.mark.long)


@pytest.fixture(scope="session", autouse=True)
def own_configuration_folder(tmp_path_factory):
    """Tests leave the user's key alone, and a fixed one keeps their virtual boards in the cache."""
    folder = tmp_path_factory.mktemp("configuration") / "tercet"
    folder.mkdir()
    (folder / "link.key").write_text(KEY.hex())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(folder.parent))
        yield


@pytest.fixture
def tercet(capsys):
    """Runs a command with --json, and returns its status and its result."""

    def run(*arguments):
        status = main([*map(str, arguments), "--json"])
        return status, json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def on_tiny(tercet, tmp_path, monkeypatch):
    """Runs a command on the tiny preset, in an empty folder, and returns its result."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        config = [] if "--config" in arguments else ["--config", "tiny"]
        returned, result = tercet(*arguments, *config)
        assert returned == status, result
        return result

    return run
