"""Text files read the same however an editor saved them."""

import shutil
import subprocess

import pytest
from families import FAMILIES

from tercet.model.checkpoint import open_checkpoint
from tercet.support.errors import InputError
from tercet.support.textfile import PIECE_BYTES, read_bytes, read_text

TEXT = "café 三\n\nend\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_marks_and_line_ends(tmp_path, encoding, line_end):
    path = tmp_path / "text"
    path.write_bytes(("\ufeff" + TEXT.replace("\n", line_end)).encode(encoding))
    assert read_text(path) == TEXT


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("one\ncafé\n".encode("cp1252"), "line 2 is not valid UTF-8"),
        ("text".encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        ("一 text".encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        ("text".encode("utf-32-be"), "without a byte-order mark"),
        (b"text\0", "binary"),
        pytest.param(b"a\r\n" * 50_000 + b"\xe9 ", "line 50001 is not valid", id="far down"),
        ("text".encode("utf-16")[:-1], "not valid UTF-16"),
    ],
)
def test_other_encodings_are_refused(tmp_path, data, message):
    (tmp_path / "text").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / "text")


def test_unreadable_paths(tmp_path):
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(InputError, match=f"Cannot read .*{path.name}"):
            read_text(path)


def test_a_checkpoint_edited_on_windows(tmp_path):
    family = FAMILIES["llama3"]
    shutil.copytree(family.folder, tmp_path, dirs_exist_ok=True)
    for path in [*tmp_path.glob("*.json"), *tmp_path.glob("*.jinja")]:
        path.write_text(path.read_text(encoding="utf-8"), encoding="utf-8-sig", newline="\r\n")
    model, expected = open_checkpoint(tmp_path), family.open()
    assert (model.architecture, model.text) == (expected.architecture, expected.text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_character_or_a_line_end_may_lie_across_two_pieces(tmp_path, encoding):
    for shift in range(7):
        text = "a" * shift + "\U0001f600\n" * PIECE_BYTES
        (tmp_path / "text").write_text(text, encoding, newline="\r\n")
        assert read_text(tmp_path / "text") == text


def test_an_empty_file_is_an_empty_text(tmp_path):
    (tmp_path / "text").touch()
    assert (read_text(tmp_path / "text"), read_bytes(tmp_path / "text")) == ("", b"")


def test_a_stream_has_the_limit_of_a_file():
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless:
        with pytest.raises(InputError, match="past the limit of 1 MiB"):
            read_text(f"/dev/fd/{endless.stdout.fileno()}", 1 << 20)
        endless.kill()
