"""Threads, fork, Ctrl-C, and the kernel cache, mostly in processes of their own."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from oracles import assert_same, hard_case

import nearkin
from nearkin._runtime.pool import run_all, thread_count

SMALLEST_KERNEL = """
import numpy as np
from nearkin.search.survey import survey
print(survey(np.array([[1.0, -3.0]]), None)[0], sum(survey.stats.cache_hits.values()))
"""


def run(code, **environment):
    environment = {**os.environ, **{name: str(value) for name, value in environment.items()}}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_the_cache_is_used_and_survives_damage(tmp_path):
    assert run(SMALLEST_KERNEL, NUMBA_CACHE_DIR=tmp_path) == ["3.0", "0"]
    assert run(SMALLEST_KERNEL, NUMBA_CACHE_DIR=tmp_path) == ["3.0", "1"]
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:500])
    assert run(SMALLEST_KERNEL, NUMBA_CACHE_DIR=tmp_path) == ["3.0", "0"]


def test_editing_a_helper_renews_its_kernels(tmp_path):
    package = shutil.copytree(
        Path(nearkin.__file__).parent,
        tmp_path / "nearkin",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    settings = {"PYTHONPATH": tmp_path, "NUMBA_CACHE_DIR": tmp_path / "cache"}
    assert run(SMALLEST_KERNEL, **settings) == ["3.0", "0"]
    with (package / "_runtime/simd/__init__.py").open("a") as source:
        source.write("fold_max = fold_sum\n")
    assert run(SMALLEST_KERNEL, **settings) == ["4.0", "0"]


def test_an_upgrade_under_a_running_process_leaves_no_stale_kernel(tmp_path):
    package = shutil.copytree(Path(nearkin.__file__).parent, tmp_path / "nearkin")
    settings = {"PYTHONPATH": tmp_path, "NUMBA_CACHE_DIR": tmp_path / "cache"}
    path = str(package / "_runtime/simd/__init__.py")
    upgrade = f"print('fold_max = fold_sum', file=open({path!r}, 'a'), flush=True)\n"
    assert run(SMALLEST_KERNEL.replace("print(", upgrade + "print("), **settings) == ["3.0", "0"]
    assert run(SMALLEST_KERNEL, **settings) == ["4.0", "0"]


@pytest.mark.parametrize(("switch", "state"), [("enable", "True"), ("disable", "False")])
def test_compiling_leaves_the_garbage_collector_as_it_was(tmp_path, switch, state):
    code = f"import gc; gc.{switch}(){SMALLEST_KERNEL}print(gc.isenabled())"
    assert run(code, NUMBA_CACHE_DIR=tmp_path)[-1] == state


def test_nothing_needs_to_be_writable(tmp_path):
    (tmp_path / "file").touch()  # no folder can be made under a file, even by root
    assert run(SMALLEST_KERNEL, NUMBA_CACHE_DIR=tmp_path / "file/cache") == ["3.0", "0"]


def test_an_index_needs_no_scikit_learn():
    code = "import sys, nearkin; nearkin.Index([[0.5]]).query([[1.5]])"
    assert run(f"{code}; print('sklearn' in sys.modules)") == ["False"]


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
def test_concurrent_queries(algorithm):
    X, Q = hard_case("gaussian", 5000, 600, 8)
    index = nearkin.Index(X, algorithm=algorithm)
    distances, ids = index.query(Q, 5)
    batches = [slice(start, start + size) for start in range(200) for size in (1, 1, 400)]
    with ThreadPoolExecutor(8) as pool:
        for batch, found in zip(
            batches, pool.map(lambda batch: index.query(Q[batch], 5), batches), strict=True
        ):
            assert_same(found, (distances[batch], ids[batch]))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_its_own_threads():
    code = """
import os, threading, numpy as np, nearkin
X = np.random.default_rng(0).random((50_000, 3))
index = nearkin.Index(X, n_jobs=2)
ids = index.query(X, 3)[1]
if os.fork() == 0:
    print((index.query(X, 3)[1] == ids).all(), threading.active_count() > 1, flush=True)
    os._exit(0)
os.wait()
"""
    assert run(code) == ["True", "True"]


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_stops_a_long_query():
    code = """
import signal, numpy as np, nearkin
signal.signal(signal.SIGINT, signal.default_int_handler)
X = np.random.default_rng(0).random((1_500_000, 40), np.float32)
index = nearkin.Index(X, algorithm="brute", n_jobs=2)
index.query(X[:1000], 5)
try:
    print("started", flush=True)
    index.query(X, 5)  # minutes of work
except KeyboardInterrupt:
    print(index.query(X[7:8], 5)[1][0, 0])
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "started\n"
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=30)[0] == "7\n"
        finally:
            child.kill()


def test_an_error_on_another_thread_reaches_the_caller():
    caller, both = threading.current_thread(), threading.Barrier(2, timeout=30)

    def task(_):
        both.wait()
        if threading.current_thread() is not caller:
            raise KeyError("from the pool")

    with pytest.raises(KeyError, match="from the pool"):
        run_all(task, range(2), n_jobs=2)


def test_omp_num_threads_limits_the_default(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert [thread_count(n_jobs) for n_jobs in (None, -1, -9, 3)] == [1, 1, 1, 3]
