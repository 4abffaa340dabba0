"""`build --model`, and the cores that boards get without one."""

import pytest
from families import FAMILIES

from tercet.compiler.lowering.executable import lower
from tercet.compiler.options import CompileOptions
from tercet.compiler.pipeline import open_model, outline
from tercet.fpga.targets import find_target
from tercet.host import load, load_config
from tercet.spec.config import Config


@pytest.mark.parametrize("name", ["lfm2", "mamba2"])
def test_the_chosen_core_holds_the_model(tercet, tmp_path, name):
    model = FAMILIES[name].source
    status, result = tercet("build", "ecpix5", "--model", model, "--no-route", "-o", tmp_path)
    config = Config(**result["config"])
    assert (status, result["basis"]) == (0, "estimated")
    assert config.max_taps >= 3
    assert bool(config.recurrent_lanes) == (name == "mamba2")
    flags = [f"--set={key}={value}".lower() for key, value in result["config"].items()]
    _, estimate = tercet("estimate", model, "--context", 128, *flags)
    assert estimate["tokens_per_second"] == pytest.approx(result["tokens_per_second"])


def test_a_large_chip_gets_large_limits():
    image = outline(open_model(shape="bitnet-0.7b"), CompileOptions(planes=2))
    kintex, arty = (
        find_target(f"litex:{name}").configure(None, {})
        for name in ("qmtech_xc7k325t", "digilent_arty_s7")
    )
    assert kintex.max_hidden > arty.max_hidden
    assert lower(image, kintex).size < kintex.memory_bytes


def test_golden_takes_the_models_own_context_unless_a_core_is_named():
    prompt = [7] * 2531
    assert len(load("hybrid-demo", backend="golden").generate(prompt, max_new=1).tokens) == 1
    with pytest.raises(ValueError, match="context"):
        config = load_config("ecpix5", {"recurrent_lanes": 8})
        load("hybrid-demo", backend="golden", config=config).generate(prompt, max_new=1)


@pytest.mark.parametrize(
    ("name", "options", "key"),
    [
        ("llama", {"key_bits": 4}, "narrow_cache"),
        ("llama", {"head": "shortlist"}, "shortlist"),
        ("bonsai", {}, "group_scales"),
    ],
)
def test_an_image_is_refused_by_the_key_of_a_part_that_it_needs(name, options, key):
    image = outline(FAMILIES[name].open(), CompileOptions(**options))
    load(image, backend="golden", config="ecpix5")
    with pytest.raises(ValueError, match=f"{key} = false.*--set {key}=true"):
        load(image, backend="golden", config=load_config("ecpix5", {key: False}))
