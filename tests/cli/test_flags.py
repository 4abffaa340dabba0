"""No command takes a flag and ignores it."""

import pytest


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run IMAGE --prompt a --planes 4", "with --planes 3"),
        ("eval IMAGE --text TEXT --windows 1 --planes 5", "with --planes 3"),
        ("estimate IMAGE --planes 4", "with --planes 3"),
        ("explore IMAGE --planes 4", "with --planes 3"),
        ("info IMAGE --value-bits 8", "with --value-bits 4"),
        ("export IMAGE --draft-head", "without a draft head"),
        ("run --prompt a --draft-planes 2", "Leave out --draft-planes"),
        ("run --prompt a --draft none --accept-within 1", "Leave out --accept-within"),
        ("bench --context 1 --draft lookup --cold", "Leave out --cold, --draft"),
        ("bench --prompts x --sequences 1", "Leave out --sequences"),
        ("compile --planes 4 --mean-planes 3 -o x.tercet", "Leave out --planes"),
        ("check --replay x --temperature 1", "give only --verilog"),
        ("fuzz --case seed=1 --cases 100", "Leave out --cases"),
        ("sweep --vary planes=2,3 --planes 4", "Leave out --planes"),
        ("sweep --vary tokens=2,4 --set tokens=8", "both --set and --vary"),
        ("info --toml --planes 4", "Leave out --planes"),
        ("build ulx3s --no-route --seed 2", "Leave out --seed"),
        ("build litex:digilent_arty --seed 2", "Leave out --seed"),
        ("virtual-board kv260 --divisor 2", "Leave out --divisor"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(tercet, image, arguments, cause):
    status, result = tercet(*arguments.replace("IMAGE", image).replace("TEXT", __file__).split())
    assert status == 2 and cause in result["error"]


def test_a_flag_may_say_what_an_image_has(tercet, image):
    assert tercet("run", image, "--prompt", "a", "--backend", "golden", "--planes", 3)[0] == 0


@pytest.fixture
def image(on_tiny):
    return on_tiny("compile", "--planes", 3, "--value-bits", 4, "-o", "a.tercet")["image"]
