import os
import subprocess
import sys

import numpy as np
from families import FAMILIES

from tercet.host import load


def test_kernels_without_avx2_give_the_same_bits(tmp_path):
    folder, tokens = FAMILIES["llama"].folder, FAMILIES["llama"].tokens
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "TERCET_CACHE": str(tmp_path)}
    flags = ["--backend=golden", "--planes=5", f"--tokens={','.join(map(str, tokens))}"]
    command = [sys.executable, "-m", "tercet.cli", "run", folder, *flags, "--max-new=1"]
    subprocess.run([*command, "--logits", tmp_path / "x.npy"], env=os.environ | plain, check=True)
    with load(folder, backend="golden", planes=5) as model:
        assert np.array_equal(np.load(tmp_path / "x.npy"), model.logits(tokens))
