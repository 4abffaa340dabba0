"""Any configuration file either opens as it was meant, or is refused with a message."""

from contextlib import suppress
from dataclasses import asdict, fields

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet.spec.config import Config
from tercet.spec.presets import PRESETS
from tercet.spec.registers import config_from_identity, identity_words
from tercet.spec.settings import load_config, parse_overrides, to_toml
from tercet.support.errors import InputError

KEYS = st.sampled_from([key.name for key in fields(Config)])
VALUES = st.one_of(
    st.integers(-1, 17).map(str),
    st.integers(0, 70).map(lambda power: str(2**power)),
    st.floats().map(str),
    st.sampled_from(["true", "False", '"4"', "[4]", "{}", "0x10", "1_024", "1979-05-27", ""]),
    st.text(max_size=8),
)
ASSIGNMENTS = st.lists(st.builds("{} = {}".format, KEYS, VALUES), max_size=3)


@st.composite
def configurations(draw):
    """A preset, with every drawn change that leaves it valid."""
    config = draw(st.sampled_from(list(PRESETS.values())))
    for assignment in draw(st.lists(st.builds("{}={}".format, KEYS, VALUES), max_size=20)):
        with suppress(InputError):
            config = load_config(config, parse_overrides([assignment]))
    return config


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("settings") / "core.toml"


@given(
    config=configurations(),
    order=st.randoms(),
    ending=st.sampled_from(["\n", "\r\n", "  # a comment, é\n", "\n\n\t"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_file_means_the_same_however_it_is_saved(file, config, order, ending, encoding):
    lines = to_toml(config).splitlines()
    order.shuffle(lines)
    file.write_bytes(ending.join(lines).encode(encoding))
    assert load_config(file) == config


@given(configurations())
def test_overrides_mean_what_a_file_does(config):
    assert load_config("tiny", parse_overrides(to_toml(config).splitlines())) == config


@given(configurations())
def test_a_core_can_report_any_configuration_that_opens(config):
    words = identity_words(config)
    assert all(0 <= word < 1 << 32 for word in words)
    assert asdict(config_from_identity(words)) == pytest.approx(asdict(config), abs=1e-3)


@given(
    st.binary(max_size=40)
    | ASSIGNMENTS.map(lambda lines: "\n".join(['preset = "tiny"', *lines]).encode())
)
def test_any_file_opens_or_is_refused_by_name(file, data):
    file.write_bytes(data)
    try:
        config = load_config(file)
    except InputError as error:
        assert file.name in str(error)
    else:
        assert config.prefetch_beats > 0
