"""Numbers, lists and names as people type them, for every flag of every command."""

import argparse
from pathlib import Path

import pytest

from tercet.cli import main, paths
from tercet.cli.values import token_ids, whole_number

PARSERS = main._parsers(main._commands(""))[1]
ABSURD = ("nan", "inf", "-inf", "1e999", "-1", "9" * 5000, "", "1,5")
NOT_NUMBERS = ("passes", "tokens", "allow_host")  # a host may be called nan
SENSIBLE = {"port_shares": "1,5", "presence_penalty": "-1", "frequency_penalty": "-1"}
SAMPLING = ("--temperature", "--top-p", "--min-p")


@pytest.mark.parametrize("command", PARSERS)
def test_no_flag_takes_an_absurd_number(command):
    for action in PARSERS[command]._actions:
        if action.type in (None, Path, str.lower) or action.dest in NOT_NUMBERS:
            continue
        if isinstance(action.type, paths.NamedInput | paths.Output):
            continue
        if action.option_strings[0] not in SAMPLING:
            for text in (x for x in ABSURD if x != SENSIBLE.get(action.dest)):
                with pytest.raises(argparse.ArgumentTypeError):
                    action.type(text)


@pytest.mark.parametrize("command", ["run --prompt a", "check", "bench --context 1"])
@pytest.mark.parametrize("flag", SAMPLING)
def test_the_sampler_takes_no_absurd_number(tercet, command, flag):
    for text in ("nan", "1e999", "-1"):
        status, result = tercet(*command.split(), "--config", "tiny", f"{flag}={text}")
        assert status == 2 and flag[2:] in result["error"]


def test_a_whole_number_may_be_written_in_any_exact_way():
    assert {whole_number(0)(x) for x in ("1000", " 1000 ", "1000.0", "1e3", "1_000")} == {1000}
    for text in ("1000.5", "1e-3", "1,000"):
        with pytest.raises(argparse.ArgumentTypeError, match="not a whole number"):
            whole_number(0)(text)


@pytest.mark.parametrize("text", ["1,2,3", " 1, 2 ,3\n", "1 2  3", "[1, 2, 3]", "[[ 1\n 2 3]]"])
def test_token_ids_are_read(text):
    assert token_ids(text) == [1, 2, 3]


@pytest.mark.parametrize(
    "text", ["1,,3", "1, ,3", ",1", "1,", ",", "[1,2", "[1],[2]", "1_0", "1.5", "1;2", "9" * 5000]
)
def test_a_doubtful_list_of_ids_is_refused(text):
    with pytest.raises(argparse.ArgumentTypeError, match="entry"):
        token_ids(text)


def test_names_may_be_in_capitals(tercet):
    flags = "--shape SmolLM2-135M --board ULX3S --family ECP5"
    assert tercet("estimate", *flags.split()) == tercet("estimate", *flags.lower().split())


@pytest.mark.parametrize(
    "command",
    [
        "info",
        "compile -o a.tercet",
        "export",
        "run --backend golden --prompt a --max-new 1",
        "estimate --board ulx3s",
        "explore --board ulx3s --set tile_rows=512 --set table_group=5 --set table_sharing=1",
        "sweep --vary context=1",
    ],
    ids=lambda command: command.split()[0],
)
def test_commands_take_settings_as_people_type_them(tercet, tmp_path, monkeypatch, command):
    def run(config, *settings):
        status, result = tercet(*command.split(), config, *(f"--set={x}" for x in settings))
        assert status == 0, result
        return {key: value for key, value in result.items() if not key.endswith("seconds")}

    monkeypatch.chdir(tmp_path)
    clean = "memory_rate=0.5", "clock_mhz=60", "tokens=2", "memory_bytes=8388608"
    typed = "memory_rate=.5", "Clock-MHz=60.", "tokens=2.0", "memory_bytes=8MiB"
    assert run("--config=ULX3S", *typed) == run("--config=ulx3s", *clean)
