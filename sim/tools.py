"""Finding a recent Verilator and its C++ compiler, or installing both from conda-forge."""

import asyncio
import functools
import os
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ..spec.errors import TercetError
from .cache import build_folder, cached_build, is_built
from .process import announce

MINIMUM_VERILATOR = "5.036"  # cocotb 2 needs it
_PACKAGE = f"verilator>={MINIMUM_VERILATOR},<6"


@dataclass(frozen=True)
class Verilator:
    executable: Path
    version: str
    include: Path
    compiler: Path
    compiler_version: str

    @property
    def identity(self) -> str:
        """What a build depends on, for cache keys."""
        return f"{self.executable} {self.version} {self.compiler_version} {platform.machine()}"


def find_verilator() -> Verilator | None:
    """A usable Verilator on PATH or in the cache. Downloads nothing."""
    on_path = shutil.which("verilator")
    if on_path and (found := _inspect(Path(on_path))):
        return found
    prefix = build_folder("tools", [_PACKAGE])
    return _inspect(prefix / "bin" / "verilator") if is_built(prefix) else None


def require_verilator() -> Verilator:
    """A usable Verilator, installed into the cache if there is none."""
    if found := find_verilator():
        return found
    if not downloads_allowed():
        raise TercetError(
            f"no Verilator {MINIMUM_VERILATOR} or later with a C++ compiler is on PATH, and "
            "TERCET_NO_DOWNLOAD is set: install one, or unset the variable to let Tercet do it"
        )
    prefix = cached_build("tools", [_PACKAGE], _install)
    if found := _inspect(prefix / "bin" / "verilator"):
        return found
    raise TercetError(
        f"the Verilator in {prefix} does not run: delete that folder to install it again, "
        f"or put Verilator {MINIMUM_VERILATOR} or later on PATH"
    )


def downloads_allowed() -> bool:
    return os.environ.get("TERCET_NO_DOWNLOAD", "") in ("", "0")


def _inspect(wrapper: Path) -> Verilator | None:
    # The `verilator` script needs Perl and trips over spaces in its own path.
    folder = wrapper.resolve().parent
    executable = Path(shutil.which("verilator_bin", path=folder) or wrapper)
    version = re.match(r"Verilator (\d+\.\d+)", _ask(executable, "--version"))
    if not version or float(version[1]) < float(MINIMUM_VERILATOR):
        return None
    include = Path(_ask(executable, "--getenv", "VERILATOR_ROOT")) / "include"
    makefile = include / "verilated.mk"
    if not makefile.is_file():
        return None
    configured = re.findall(r"^CXX \??= *(\S+)", makefile.read_text(), re.MULTILINE)
    search = os.pathsep.join([str(folder), *os.get_exec_path()])
    for name in (*configured, "c++", "g++", "clang++"):
        if compiler := shutil.which(name, path=search):
            banner = _ask(Path(compiler), "--version").partition("\n")[0]
            return Verilator(executable, version[1], include, Path(compiler), banner)
    return None


@functools.cache
def _ask(program: Path, *arguments: str) -> str:
    try:
        answer = subprocess.run([program, *arguments], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return ""
    return answer.stdout.strip()


def _install(prefix: Path) -> None:
    import rattler

    announce(
        f"No Verilator {MINIMUM_VERILATOR} or later is on PATH. Installing conda-forge's, with a "
        f"C++ compiler, into {prefix} (about 250 MB to download, 1.2 GB on disk). "
        "Set TERCET_NO_DOWNLOAD=1 to forbid this."
    )
    downloads = prefix / "downloads"

    async def install() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [_PACKAGE],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, prefix, cache_dir=downloads / "packages", show_progress=os.isatty(2)
        )

    try:
        asyncio.run(install())
    except Exception as error:  # rattler's exceptions share no base class
        raise TercetError(
            f"cannot install Verilator from conda-forge ({error}): check the network and the "
            f"free disk space, or put Verilator {MINIMUM_VERILATOR} or later on PATH"
        ) from error
    shutil.rmtree(downloads)
    _escape_compiler_specs(prefix)


def _escape_compiler_specs(prefix: Path) -> None:
    """conda writes its prefix into GCC's specs as it stands, and a space there splits the path."""
    escaped = re.sub(r"([^\w/.-])", r"\\\1", str(prefix))
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        specs.write_text(specs.read_text().replace(str(prefix), escaped))
