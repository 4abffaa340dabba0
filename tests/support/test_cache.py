import multiprocessing
import os
import shutil
import signal
import time

import pytest

from tercet.support import cache, manifest
from tercet.support.cache import build_folder, cached_build, is_built, scratch_folder
from tercet.support.cache_entry import release_holds
from tercet.support.errors import InputError


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TERCET_CACHE_LIMIT", raising=False)
    monkeypatch.setattr(cache, "_TRIM_SECONDS", 0)


def in_processes(target, *argument_lists):
    context = multiprocessing.get_context("spawn")
    processes = [context.Process(target=target, args=arguments) for arguments in argument_lists]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def build_slowly(tally):
    def build(folder):
        with tally.open("a") as file:
            file.write("built\n")
        time.sleep(1)
        (folder / "result").touch()

    assert (cached_build("test", ["shared"], build) / "result").exists()


def die_while_building():
    def build(folder):
        (folder / "half").touch()
        os.kill(os.getpid(), signal.SIGKILL)

    cached_build("test", ["killed"], build)


def test_inputs_name_the_folder():
    def folder(*inputs):
        return cached_build("test", inputs, lambda folder: None)

    assert folder("ab", "c") == folder("ab", b"c") != folder("a", "bc")


def test_two_processes_share_one_build(tmp_path):
    tally = tmp_path / "tally"
    assert in_processes(build_slowly, [tally], [tally]) == [0, 0]
    assert tally.read_text() == "built\n"


def test_a_killed_build_starts_afresh():
    assert in_processes(die_while_building, []) == [-signal.SIGKILL]
    folder = cached_build("test", ["killed"], lambda folder: (folder / "whole").touch())
    assert (folder / "whole").exists()
    assert not (folder / "half").exists()


def test_an_unusable_cache_is_named(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(InputError, match="TERCET_CACHE"):
        cached_build("test", [], lambda folder: None)


def make_program(folder):
    (folder / "bin").mkdir()
    (folder / "bin" / "program").write_text("contents")
    (folder / "bin" / "program").chmod(0o755)
    (folder / "link").symlink_to("bin/program")


def change_unseen(path):
    """The size and the time of modification stay."""
    before = path.stat()
    path.write_text("Contents")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


DAMAGE = {
    "cut": lambda x: os.truncate(x / "bin/program", 3),
    "emptied": lambda x: os.truncate(x / "bin/program", 0),
    "changed": lambda x: change_unseen(x / "bin/program"),
    "deleted": lambda x: (x / "bin/program").unlink(),
    "not executable": lambda x: (x / "bin/program").chmod(0o644),
    "subfolder deleted": lambda x: shutil.rmtree(x / "bin"),
    "link deleted": lambda x: (x / "link").unlink(),
    "manifest cut": lambda x: os.truncate(x / ".complete", 20),
    "manifest emptied": lambda x: os.truncate(x / ".complete", 0),
    "manifest deleted": lambda x: (x / ".complete").unlink(),
    "entry deleted": shutil.rmtree,
    "entry now a file": lambda x: (shutil.rmtree(x), x.touch()),
    "cache deleted": lambda x: shutil.rmtree(x.parent.parent),
}


@pytest.mark.parametrize("settled", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_built_again(damage, settled, monkeypatch):
    folder = cached_build("test", [], make_program)
    if settled:
        time.sleep(0.03)
        monkeypatch.setattr(manifest, "_SETTLED_NS", 20_000_000)
    assert is_built(folder)
    DAMAGE[damage](folder)
    assert not is_built(folder)
    assert cached_build("test", [], make_program) == folder
    assert (folder / "link").read_text() == "contents" and os.access(folder / "link", os.X_OK)


def test_a_hit_does_not_read_files_that_have_not_changed(monkeypatch):
    folder = cached_build("test", [], make_program)
    monkeypatch.setattr(manifest, "_SETTLED_NS", -1)
    assert is_built(folder)
    monkeypatch.setattr(manifest, "_digest", None)
    assert cached_build("test", [], None) == folder


def test_a_copied_cache_is_not_built_again(tmp_path, monkeypatch):
    cached_build("test", [], make_program)
    shutil.copytree(tmp_path / "cache", tmp_path / "copy", symlinks=True)
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path / "copy"))
    assert is_built(build_folder("test", []))


def sized(name, kind="test"):
    return cached_build(kind, [name], lambda folder: (folder / "data").write_bytes(bytes(10_000)))


def test_the_least_recently_used_goes_first(monkeypatch):
    monkeypatch.setenv("TERCET_CACHE_LIMIT", "35 KiB")
    folders = {"tool": sized("tool", "tools")}
    for name in "abcad":
        time.sleep(0.02)
        folders[name] = sized(name)
        release_holds()
    assert [name for name, folder in folders.items() if folder.exists()] == ["tool", "a", "c", "d"]
    assert len(list(folders["a"].parent.glob("*.lock"))) == 3


def use_entries(ready):
    sized("held")
    scratch_folder("benches", "run-")
    cached_build("test", ["building"], lambda folder: (ready.set(), time.sleep(600)))


def test_what_a_process_uses_stays_until_it_ends(tercet, monkeypatch):
    context = multiprocessing.get_context("spawn")
    ready = context.Event()
    process = context.Process(target=use_entries, args=[ready])
    process.start()
    try:
        assert ready.wait(300)
        monkeypatch.setenv("TERCET_CACHE_LIMIT", "0")
        assert sized("past the limit").exists()
        kinds = tercet("cache", "--clear")[1]["kinds"]
        assert (kinds["test"]["entries"], kinds["benches"]["entries"]) == (2, 1)
        assert is_built(build_folder("test", ["held"]))
    finally:
        process.kill()
        process.join()
    assert tercet("cache", "--clear")[1]["kinds"] == {}


def test_clearing_takes_only_what_is_tercets(tercet, tmp_path):
    root, entry, tool = tmp_path / "cache", sized("a", "verilog"), sized("b", "tools")
    names = "notes.txt verilog/top.v tools/mine/x verilog/0123456789abcdef/x benches/top-abcd1234/x"
    names += " other/0123456789abcdef/.complete other/0123456789abcdef.lock ../outside/x"
    mine = [root / name for name in names.split()]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    mine.append(shutil.copytree(entry, root / "verilog" / "saved") / "data")
    (entry / "link").symlink_to(tmp_path / "outside")

    status, shown = tercet("cache")
    assert (status, list(shown["kinds"])) == (0, ["tools", "verilog"])
    assert 20_000 < shown["bytes"] < 21_000 and shown["limit_bytes"] == 30 << 30
    assert 10_000 < tercet("cache", "--clear")[1]["freed_bytes"] < 11_000
    assert tool.exists() and not entry.exists()
    assert tercet("cache", "--clear", "--tools")[1]["bytes"] == 0 and not tool.exists()
    assert all(path.exists() for path in mine)


@pytest.mark.parametrize("limit", ["lots", "-1", "nan", "5GB"])
def test_a_limit_that_cannot_be_read_is_named(tercet, monkeypatch, limit):
    monkeypatch.setenv("TERCET_CACHE_LIMIT", limit)
    status, result = tercet("cache")
    assert status == 2 and f"TERCET_CACHE_LIMIT is '{limit}'" in result["error"]
