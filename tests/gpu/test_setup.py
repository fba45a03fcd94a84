"""The kernels compile for a real card, and need little beside them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import triton

from nearkin.search.gpu import kernels

HOPPER_SHARED_BYTES = 227 * 1024
COMPILING = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}


def run(*arguments, environment=None):
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )


def test_every_kernel_compiles_for_sm_90():
    done = run(Path(__file__).with_name("compile_for_hopper.py"), environment=COMPILING)
    assert done.returncode == 0, done.stderr
    built = json.loads(done.stdout)
    launchable = {
        name
        for name, value in vars(kernels).items()
        if isinstance(value, triton.KernelInterface) and not name.startswith("_")
    }
    assert {kernel["name"] for kernel in built} == launchable
    for kernel in built:
        assert kernel["shared"] <= HOPPER_SHARED_BYTES
        products = [each for each in kernel["instructions"] if "mma" in each and ".m64" in each]
        assert bool(products) == (kernel["name"] == "screen_codes")
        assert all(each.endswith("s8.s8") or "s32.s8.s8" in each for each in products)


def test_a_missing_card_is_named():
    code = "from nearkin import Index; Index([[1]], device='cuda:99')"
    assert (
        "ValueError: device='cuda:99' needs an NVIDIA GPU"
        in run("-c", code, environment=COMPILING).stderr
    )


def test_only_numpy_scipy_numba_and_scikit_learn_are_needed():
    absent = "polars pandas matplotlib rich typer safetensors clevercsv charset_normalizer dask"
    done = run(
        "-c",
        f"import sys; sys.modules.update(dict.fromkeys({absent.split()}))\n"
        "from nearkin import TSNE, KNeighborsClassifier\n"
        "print(KNeighborsClassifier(1, device='cuda').fit([[0], [9]], ['a', 'b']).predict([[8]]))",
    )
    assert done.stdout.strip() == "['b']", done.stderr
