"""The secret that a host shares with its boards on Ethernet."""

import os
import re
import secrets
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from platformdirs import user_config_path

from ...support.errors import InputError
from ...support.limits import MAX_CONFIG_BYTES
from ...support.progress import notice
from ...support.textfile import read_text
from ..protocol import KEY_BYTES


def key_path(file: str | Path | None) -> Path:
    """`file`, or else the user's own key."""
    return user_config_path("tercet") / "link.key" if file is None else Path(file).expanduser()


def read_key(file: str | Path | None) -> bytes:
    if not (path := key_path(file)).exists():
        raise InputError(
            f"There is no key at {path}. `tercet build` makes one, and a board answers only to the "
            "key that it was built with: copy that file here, or name it with --key."
        )
    digits = re.sub(r"\s", "", read_text(path, MAX_CONFIG_BYTES)).lower().removeprefix("0x")
    if not re.fullmatch(f"[0-9a-f]{{{2 * KEY_BYTES}}}", digits):
        raise InputError(
            f"{path} is not a key, which is {2 * KEY_BYTES} hexadecimal digits. Name the file that "
            "`tercet build` made, or a new one for it to make."
        )
    return bytes.fromhex(digits)


def ensure_key(file: str | Path | None) -> bytes:
    """The key, which is made if the file is missing. Only its owner can read it."""
    if not (path := key_path(file)).exists():
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with NamedTemporaryFile("w", dir=path.parent) as new, suppress(FileExistsError):
                print(secrets.token_hex(KEY_BYTES), file=new, flush=True)
                os.fsync(new.fileno())
                os.link(new.name, path)  # of two first builds, both get the same key
                notice(f"made the key {path}. Keep it: the board will answer to no other.")
        except OSError as error:
            raise InputError(
                f"Cannot write the key {path}: {error.strerror}. Name another file with --key."
            ) from None
    return read_key(path)
