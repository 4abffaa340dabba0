import shutil
import subprocess
from pathlib import Path

import pytest

from tercet.support.sources import PACKAGE


def test_an_image_against_flags_on_another_core(on_tiny):
    on_tiny("compile", "--planes", 2, "-o", "my model.tercet")
    coarse, fine = on_tiny("compare", "my model.tercet", "ecpix5 --planes 5", "--windows", 1)[
        "rows"
    ]
    assert coarse["kl"] > 3 * fine["kl"] > 0
    for row, flags in ((coarse, ["--planes", 2]), (fine, ["--planes", 5, "--config", "ecpix5"])):
        estimated = on_tiny("estimate", *flags)
        assert all(row[key] == estimated[key] for key in ("luts", "decode_cycles"))


@pytest.mark.parametrize(
    ("side", "cause"),
    [
        (".", "not a checkout"),
        ("git:nothing", "git says"),
        ("tiny 'open", "closing quotation"),
        ("tiny --set", "expected one argument"),
        ("tinny", "tinny"),
    ],
)
def test_a_bad_side_is_named(on_tiny, side, cause):
    assert cause in on_tiny("compare", side, side, status=2)["error"]


def test_an_edited_softmax_table_against_the_commit_that_it_came_from(on_tiny):
    for folder in (x.parent for x in PACKAGE.glob("*/__init__.py")):
        shutil.copytree(folder, folder.name, ignore=shutil.ignore_patterns("__pycache__"))
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in ("init -q", "add .", "commit -qm before"):
        subprocess.run([*git, *command.split()], check=True)
    curves = Path("spec/curves.py")
    curves.write_text(
        curves.read_text().replace("2 ** ((i + f) / 64)", "(1 + (i + f) / 64) ** 0.5")
    )

    before, after = on_tiny("compare", "git:HEAD", ".", "--unit", "attention", "--windows", 1)[
        "rows"
    ]
    assert (before["area_basis"], before["cycles_basis"]) == ("synthesised", "simulated")
    assert after["decode_cycles"] == before["decode_cycles"]
    assert after["luts"] != before["luts"] and after["kl"] > before["kl"]
