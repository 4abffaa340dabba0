"""A .tercet file gives back its image, or a clean refusal."""

import errno
import hashlib
import json
import random
import shutil
import struct
import tracemalloc
from contextlib import contextmanager
from dataclasses import fields, replace

import numpy as np
import pytest
from compiled import CONFIG, compile_model, golden_logits, lowered
from families import FAMILIES

from tercet.cli.main import main
from tercet.compiler import compile, image_file
from tercet.compiler.image_file import FORMAT_VERSION, load_image, save_image
from tercet.host import load
from tercet.model.provenance import provenance_of
from tercet.support.errors import InputError
from tercet.support.files import replace_atomically

HEADER_BYTES = 56
ODD_VALUES = [None, True, -1, 0, 3, 0.5, 2**62, 10**400, float("nan"), "", "x", [], [[]], {"": 1}]


@pytest.fixture(scope="module")
def image():
    model = FAMILIES["llama3"].open()
    return replace(compile_model(model, CONFIG, planes=1), origin=provenance_of(model))


@pytest.fixture
def path(image, tmp_path):
    save_image(image, tmp_path / "model.tercet")
    return tmp_path / "model.tercet"


def parts(path):
    data = path.read_bytes()
    end = HEADER_BYTES + int.from_bytes(data[12:16], "little")
    return json.loads(data[HEADER_BYTES:end]), data[end:]


def write(path, description, memory):
    """A file with a valid checksum, as docs/images.md lays it out."""
    text = description if isinstance(description, bytes) else json.dumps(description).encode()
    sizes = struct.pack("<IIQ", FORMAT_VERSION, len(text), len(memory))
    checksum = hashlib.sha256(text + memory).digest()
    path.write_bytes(b"\x89TERCET\n" + sizes + checksum + text + memory)


def assert_refused(path, message):
    with pytest.raises(InputError, match=message):
        load_image(path)


def test_round_trip(image, path):
    loaded = load_image(path)
    for field in fields(image):
        if field.name not in ("vectors", "embedding"):
            assert getattr(loaded, field.name) == getattr(image, field.name)
    assert np.array_equal(lowered(loaded).link(), lowered(image).link())
    assert np.array_equal(golden_logits(path, [1, 2, 3]), golden_logits(image, [1, 2, 3]))


def test_the_documented_layout_is_the_one_written(image, path):
    written, (description, memory) = path.read_bytes(), parts(path)
    write(path, description, memory)
    assert path.read_bytes() == written
    head, embedding = image.matrices[0, "q"].read(), image.embedding().tobytes()
    assert memory.startswith(embedding + head.codes.tobytes() + head.scales.tobytes())


def test_an_image_does_not_name_the_home_folder(tmp_path, monkeypatch, tercet):
    monkeypatch.setenv("HOME", str(home := tmp_path / "someone"))
    compile(
        shutil.copytree(FAMILIES["llama"].folder, home / "llama"), path := tmp_path / "a.tercet"
    )
    assert b"someone" not in path.read_bytes()
    assert tercet("eval", path, "--text", __file__, "--windows", 1)[1]["reference_verified"]


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(OSError(errno.ENOSPC, "No space"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_write_leaves_the_old_file_and_no_other(image, path, monkeypatch, failure, seen):
    @contextmanager
    def failing(path):
        with replace_atomically(path) as file:
            yield file
            raise failure

    old = path.read_bytes()
    monkeypatch.setattr(image_file, "replace_atomically", failing)
    with pytest.raises(seen):
        save_image(replace(image, name="new"), path)
    assert path.read_bytes() == old
    assert list(path.parent.iterdir()) == [path]


def test_a_link_is_written_through(image, path):
    link = path.with_name("link.tercet")
    link.symlink_to(path)
    save_image(replace(image, name="new"), link)
    assert link.is_symlink() and load_image(path).name == "new"


def test_paths_that_cannot_be_used(image, tmp_path):
    for path in (tmp_path, tmp_path / "missing" / "model.tercet"):
        assert_refused(path, "cannot read")
        with pytest.raises(InputError, match="Cannot write"):
            save_image(image, path)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (b"GGUF", "not a Tercet image"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"\x89TERCET\n\x63", "format version 99"),
        (b"\x89TERCET\n\x00", "format version 0"),
    ],
)
def test_other_files(path, start, message):
    path.write_bytes(start + path.read_bytes()[len(start) :])
    assert_refused(path, message)


def test_every_cut_is_refused(path):
    data = path.read_bytes()
    for length in [*range(1, 80), *random.Random(0).sample(range(1, len(data)), 60), -1]:
        path.write_bytes(data[:length])
        assert_refused(path, "cut short")
    path.write_bytes(b"")
    assert_refused(path, "not a Tercet image")
    path.write_bytes(data + b"\0")
    assert_refused(path, "too long")


def test_every_flipped_bit_is_refused(path):
    data, chance = path.read_bytes(), random.Random(0)
    for offset in [*range(80), *chance.sample(range(len(data)), 200), -1]:
        damaged = bytearray(data)
        damaged[offset] ^= 1 << chance.randrange(8)
        path.write_bytes(damaged)
        assert_refused(path, "damaged|not a Tercet image|format version")


@pytest.mark.parametrize("sizes", [(2**32 - 1, 0), (0, 2**31), (0, 2**64 - 1)])
def test_a_huge_claimed_size_allocates_nothing(path, sizes):
    data = path.read_bytes()
    path.write_bytes(data[:12] + struct.pack("<IQ", *sizes) + data[24:])
    tracemalloc.start()
    try:
        assert_refused(path, "cut short")
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("text", [b"", b"[]", b"{}", b"\xff", b"[" * 100_000], ids=len)
def test_a_description_that_is_none(path, text):
    write(path, text, parts(path)[1])
    assert_refused(path, "description is invalid")


def places(value):
    """Every (container, key) of a description, taking only the first items of long lists."""
    for key in value if isinstance(value, dict) else range(min(len(value), 6)):
        yield value, key
        if isinstance(value[key], dict | list) and (isinstance(value, dict) or key == 0):
            yield from places(value[key])


def test_a_wrong_type_anywhere_is_refused_despite_a_valid_checksum(path):
    description, memory = parts(path)
    for container, key in places(description):
        right = container[key]
        for wrong in ({"": 1}, 7 if isinstance(right, str | list) or key == "adapter" else "7"):
            container[key] = wrong
            write(path, description, memory)
            assert_refused(path, "description is invalid")
        container[key] = right


def test_a_key_with_a_default_may_be_absent_and_no_other(image, path):
    description, memory = parts(path)
    del description["origin"], description["config"]["uram"], description["text"]["stop_ids"]
    write(path, description, memory)
    loaded = load_image(path)
    assert (loaded.origin, loaded.config, loaded.text.stop_ids) == (None, image.config, ())
    del description["architecture"]["hidden"]
    write(path, description, memory)
    assert_refused(path, "missing required field `hidden`")


@pytest.mark.parametrize("part", [None, "architecture", "text", "config", "origin"])
def test_an_unknown_key_is_refused(path, part):
    description, memory = parts(path)
    description.get(part, description)["novelty"] = 1
    write(path, description, memory)
    assert_refused(path, "there is no key 'novelty'")


def test_a_name_that_is_not_utf8_is_kept(image, path):
    save_image(replace(image, name="caf\udce9"), path)
    assert load_image(path).name == "caf\udce9"


def test_odd_values_give_a_refusal_or_a_usable_image(path):
    (description, memory), chance, statuses = parts(path), random.Random(0), set()
    run = ["run", "--backend", "golden", "--tokens", "1,2", "--max-new", "2"]
    for container, key in places(description):
        right = container[key]
        for odd in chance.sample(ODD_VALUES, 5):
            container[key] = odd
            write(path, description, memory)
            statuses |= {main([*command, str(path)]) for command in (["info"], run)}
        container[key] = right
    assert {0, 2} <= statuses <= {0, 1, 2}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_head_size": 32}, "beyond max_head_size = 32"),
        ({"memory_bytes": 4096}, "beyond memory_bytes"),
    ],
)
def test_a_configuration_that_cannot_run_the_image(path, changes, message):
    with pytest.raises(InputError, match=message):
        load(path, backend="golden", config=replace(CONFIG, **changes))


def test_another_configuration_runs_it(image, path):
    other = replace(
        CONFIG, port_bytes=16, table_group=3, tile_rows=50, max_hidden=512, attention_lanes=16
    )
    logits = load(path, backend="golden", config=other).logits([1, 2, 3])
    assert np.array_equal(logits, golden_logits(image, [1, 2, 3]))
