"""The xdma: driver's own system calls and its errors, on plain files in place of a card's."""

import errno
import io
import os
from contextlib import closing
from itertools import islice

import numpy as np
import pytest
from wide import WIDE

from tercet.checks.selftest import selftest
from tercet.fpga.link.device import open_device
from tercet.spec import registers as at
from tercet.spec.channels import address_of, channel_size
from tercet.spec.passes import Node, Pass
from tercet.spec.presets import PRESETS
from tercet.spec.settings import load_config
from tercet.support.errors import InputError, TercetError

SMALL_FK33 = load_config("fk33", {"memory_bytes": 1 << 20})


def make_card(folder, config=WIDE, registers=()):
    """Returns its port. Both of its DMA files are one file."""
    words = np.zeros(0x8000, "<u4")
    words[: at.IDENTITY_LENGTH] = at.identity_words(config)
    for offset, value in dict(registers).items():
        words[offset // 4] = value
    words.tofile(folder / "xdma3_user")
    (folder / "xdma3_h2c_0").touch()
    os.link(folder / "xdma3_h2c_0", folder / "xdma3_c2h_0")
    return f"xdma:{folder}/3"


@pytest.mark.parametrize("name", ["ypcb", "fk33"])
def test_dma_has_the_channels_one_after_another(tmp_path, name):
    config, random = load_config(name, {"memory_bytes": 18 << 20}), np.random.default_rng(0)
    wanted = np.zeros(config.memory_bytes, np.uint8)
    with closing(open_device(config, make_card(tmp_path, config))) as device:
        assert (device.config, device.basis) == (config, "measured")
        for address, size in ((77, 17 << 20), (16380, 9), (40001, 3000), ((18 << 20) - 5, 5)):
            data = np.frombuffer(random.bytes(size), np.uint8)
            wanted[address : address + size] = data
            device.upload(address, data)
        assert np.array_equal(device.read(3, len(wanted) - 3), wanted[3:])
    held = np.fromfile(tmp_path / "xdma3_h2c_0", np.uint8).reshape(config.channels, -1)
    for channel, share in enumerate(held):
        addresses = address_of(channel, np.arange(channel_size(config), dtype=np.int32), config)
        assert np.array_equal(share, wanted[addresses])


@pytest.mark.parametrize(("reading", "volts", "low"), [(0x4889, 0.85, 0), (0x39DB, 0.678, 1)])
def test_selftest_reports_the_supply_of_an_fk33(tmp_path, reading, volts, low):
    port = make_card(tmp_path, SMALL_FK33, {0x10404: reading})
    with closing(selftest(lambda: open_device(WIDE, port))) as checks:
        _, supply = islice(checks, 2)
    assert supply.figures == {"vccint": volts} and ("Raise it" in supply.detail) == low


@pytest.mark.parametrize(
    ("config", "registers", "cause"),
    [
        (WIDE, {at.IDENTITY: 2**32 - 1}, "reads all ones"),
        (WIDE, {at.OUTCOME: 2**32 - 1}, "reads all ones"),
        (WIDE, {at.IDENTITY: 0}, "has not calibrated"),
        (WIDE, {at.IDENTITY: 1}, "not a Tercet core"),
        (PRESETS["tiny"], {}, "several channels"),
    ],
)
def test_a_card_without_a_usable_core_is_not_written(tmp_path, config, registers, cause):
    port = make_card(tmp_path, config, registers)
    for _ in range(2):  # the first must not leave it locked
        with pytest.raises(TercetError, match=cause):
            open_device(WIDE, port)
    assert not (tmp_path / "xdma3_h2c_0").stat().st_size


def test_each_missing_piece_is_named(tmp_path, monkeypatch):
    port = make_card(tmp_path)
    for wrong in ("xdma:", "xdma:one", "xdma:-1"):
        with pytest.raises(InputError, match="names no card"):
            open_device(WIDE, wrong)
    with pytest.raises(InputError, match=r"xdma0_user \(found: xdma3_user\).*dma_ip_drivers"):
        open_device(WIDE, f"xdma:{tmp_path}/0")
    (tmp_path / "xdma3_c2h_0").unlink()
    with pytest.raises(TercetError, match="no such DMA channel"):
        open_device(WIDE, port)
    with monkeypatch.context() as patch, pytest.raises(TercetError, match="udev rule"):
        patch.setattr(os, "open", failing(errno.EACCES))  # root could open it whatever its mode
        open_device(WIDE, port)


def failing(number):
    def call(*_):
        raise OSError(number, os.strerror(number))

    return call


def test_the_registers_file_cannot_seek(tmp_path, monkeypatch):
    port, user = make_card(tmp_path), tmp_path / "xdma3_user"

    class DriversFile(io.FileIO):
        def seek(self, *place):
            is_user = os.path.samestat(os.fstat(self.fileno()), user.stat())
            return (failing(errno.ESPIPE) if is_user else super().seek)(*place)

    monkeypatch.setattr(io, "FileIO", DriversFile)
    with closing(open_device(WIDE, port)) as device:
        assert device.config == WIDE
        os.truncate(user, 2)
        with pytest.raises(TercetError, match="moved 2 of 4 bytes"):
            device.bus.read_registers(at.IDENTITY, 1)


def test_a_transfer_that_fails_or_falls_short_is_named(tmp_path, monkeypatch):
    with closing(open_device(WIDE, make_card(tmp_path))) as device:
        os.truncate(tmp_path / "xdma3_c2h_0", 32)
        with pytest.raises(TercetError, match="moved 32 of 64 bytes"):
            device.read(0, 1)
        monkeypatch.setattr(os, "pwrite", failing(errno.ETIMEDOUT))
        with pytest.raises(TercetError, match=r"h2c_0 failed .*timed out.*poll_mode=1"):
            device.upload(0, np.ones(4096, np.uint8))


def test_a_core_that_never_starts_is_not_waited_for(tmp_path):
    nodes = (Node(token=0, root=True),)
    with closing(open_device(WIDE, make_card(tmp_path))) as device:
        with pytest.raises(TercetError, match="did not start"):
            device.run(Pass(base=0, program=0, instructions=0, nodes=nodes, writable=range(0)))
