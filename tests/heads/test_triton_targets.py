"""The Triton kernels compile for every card since Turing, and fit its shared memory."""

import json
import os
import subprocess
import sys

import pytest

# The most that a block may ask for, in kB, by compute capability: CUDA's programming guide has the table.
SHARED_MEMORY = {75: 64, 80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}


@pytest.mark.parametrize("cards", [(75, 86, 90), pytest.param((80, 89, 100, 120), marks=pytest.mark.slow)], ids=str)
def test_each_kernel_fits_each_card_at_narrow_and_wide_descriptors(cards, tmp_path):
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    program = [sys.executable, "-m", "tests.heads.triton_targets", *map(str, cards)]
    compiled = json.loads(subprocess.check_output(program, env=environment))
    assert len({(each["card"], each["kernel"], each["width"]) for each in compiled}) == len(cards) * 2 * 2
    for each in compiled:
        assert each["has_binary"], each
        assert each["shared"] <= 1024 * SHARED_MEMORY[each["card"]], each
        assert each["uses_tensor_cores"] == (each["kernel"] == "search_kernel" and each["card"] >= 80), each
