"""An index reads a read-only memory map in place."""

import os
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from oracles import HARD, all_distances, assert_nearest, assert_same, hard_case

import nearkin
from nearkin import PCA, Index, KDTree, KNeighborsClassifier
from nearkin.search import coded_tree


@pytest.fixture
def mapped(tmp_path):
    def save(rows, name="rows.npy"):
        np.save(tmp_path / name, rows)
        return np.load(tmp_path / name, mmap_mode="r")

    return save


def peak_bytes(work):
    work()  # compiles
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", HARD)
def test_answers_are_those_of_rows_in_memory(kind, mapped, monkeypatch):
    monkeypatch.setattr(coded_tree, "VALUES_PER_TREE", 5000)
    for width in (2, 16):
        X, Q = hard_case(kind, 6001, 300, width)
        expected, rows = Index(X).query(Q, 7), mapped(X, f"{width}.npy")
        assert_nearest(expected, all_distances(Q, X))
        for algorithm in ("kd_tree", "brute"):
            index = Index(rows, algorithm=algorithm)
            assert_same(index.query(Q, 7), expected)
            assert_same(index.query(Q[:1], 7), (part[:1] for part in expected))


@pytest.mark.parametrize("metric", ["cosine", "mahalanobis", "manhattan", "canberra"])
def test_other_metrics(metric, mapped):
    X, Q = hard_case("gaussian", 3000, 50, 5)
    assert_same(Index(mapped(X), metric).query(Q, 4), Index(X, metric).query(Q, 4))


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_bits_stored_by_column(metric, mapped):
    X = np.asfortranarray(np.random.default_rng(0).random((900, 13)) < 0.5)
    assert_nearest(Index(mapped(X), metric).query(X[:9], 4), all_distances(X[:9], X, metric))


@pytest.mark.parametrize("dtype", ["f2", "i1", "i8", ">f4", "?"])
@pytest.mark.parametrize("order", "CF")
def test_any_type_and_order(dtype, order, mapped):
    X = np.random.default_rng(0).integers(-99, 99, (5000, 24)).clip(0).astype(dtype, order)
    expected = Index(X[:, 2:]).query(X[:70, 2:], 5)
    rows = mapped(X)[:, 2:]
    for algorithm in ("kd_tree", "brute"):
        assert_same(Index(rows, algorithm=algorithm).query(rows[:70], 5), expected)
    np.testing.assert_allclose(
        PCA(3).fit_transform(rows), PCA(3).fit_transform(X[:, 2:]), atol=0.02
    )


@pytest.mark.parametrize(
    ("dtype", "metric", "share"),
    [("f4", "euclidean", 0.4), ("f2", "cosine", 0.8), ("u1", "manhattan", 0.3)],
)
def test_rows_are_not_copied(dtype, metric, share, mapped):
    X = np.random.default_rng(0).integers(256, size=(400_000, 128), dtype=np.uint8).astype(dtype)
    X += X.dtype.type(0.5)  # so that floats are not their own codes
    rows, labels = mapped(X), np.arange(len(X)) % 3

    def work():
        model = KNeighborsClassifier(1, metric=metric, algorithm="brute", n_jobs=1)
        assert (model.fit(rows, labels).predict(rows[:9]) == labels[:9]).all()

    assert peak_bytes(work) - 64 * len(X) < share * X.nbytes  # the labels take the 64 bytes
    assert peak_bytes(lambda: PCA(2, n_jobs=1).fit(rows)) < 0.2 * X.nbytes


def test_adding_and_removing_leave_the_file_in_place(mapped):
    X, Q = hard_case("gaussian", 900, 1000, 6)
    index, twin = Index(mapped(X)), Index(X)
    for each in (index, twin):
        each.add(Q[:950])
        each.remove(np.arange(700))
    assert_same(index.query(Q, 3), twin.query(Q, 3))
    assert index._store.segments[0].is_mapped


def test_a_writable_map_is_copied(tmp_path):
    rows = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", float, (3, 1))
    rows[:, 0] = 0, 1, 2
    index = Index(rows)
    rows[:] = 9
    assert index.query([[1]])[0] == 0


def test_a_rewritten_file_is_refused_and_a_replaced_one_is_not_seen(mapped, tmp_path):
    X, Q = hard_case("gaussian", 500, 5, 6)
    rewritten, replaced = Index(mapped(X)), Index(mapped(X, "other.npy"))
    expected = rewritten.query(Q)
    rewritten.query(Q[:1])
    np.save(tmp_path / "rows.npy", X[:10])
    for queries in (Q, Q[:1], None):
        with pytest.raises(ValueError, match=r"rows\.npy was changed"):
            rewritten.query(queries)
    os.replace(tmp_path / "rows.npy", tmp_path / "other.npy")
    assert_same(replaced.query(Q), expected)


def test_a_file_is_watched_when_moved_or_written_through_a_map(mapped, tmp_path):
    X, Q = hard_case("gaussian", 500, 5, 6)
    writer = np.lib.format.open_memmap(tmp_path / "open.npy", "w+", float, X.shape)
    writer[:] = X
    indexes = Index(np.load(tmp_path / "open.npy", mmap_mode="r")), Index(mapped(X))
    writer[:] = X + 1
    os.replace(tmp_path / "rows.npy", tmp_path / "moved.npy")
    np.save(tmp_path / "moved.npy", X[:9])
    for index in indexes:
        with pytest.raises(ValueError, match="was changed"):
            index.query(Q)


def test_added_rows_are_copied(mapped):
    X, Q = hard_case("gaussian", 500, 5, 6)
    index = Index(X)
    index.add(mapped(Q))
    mapped(Q + 1)
    assert (index.query(Q)[0] == 0).all()


def test_copies_hold_their_own_rows(mapped, tmp_path):
    X, Q = hard_case("gaussian", 500, 5, 2)
    index, tree = Index(mapped(X)), KDTree(mapped(X, "tree.npy"))
    nearkin.save(index, tmp_path / "index.nk")
    copies = pickle.loads(pickle.dumps(index)), nearkin.load(tmp_path / "index.nk"), tree
    mapped(X + 1)
    for copy in copies:
        assert_nearest(copy.query(Q, 2), all_distances(Q, X))
    assert str(tree) == str(KDTree(X))


CAPPED = """
import re, resource, sys, numpy as np
from nearkin import PCA, Index

def work(rows):
    return Index(rows, n_jobs=1).query(rows[-70:], 3)[1], PCA(2, n_jobs=1).fit(rows)

rows = np.load(sys.argv[1], mmap_mode="r")
work(rows[:20_000])
used = 1024 * int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_DATA, (used + rows.nbytes // 3,) * 2)
ids, pca = work(rows)
assert (ids[:, 0] == np.arange(len(rows))[-70:]).all() and pca.n_samples_ == len(rows)
try:
    np.array(rows)
except MemoryError:
    print("a copy does not fit")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux counts maps apart from the heap.")
def test_under_a_memory_cap(mapped):
    rows = mapped(np.random.default_rng(0).random((400_000, 96)))
    done = subprocess.run([sys.executable, "-c", CAPPED, rows.filename], capture_output=True)
    assert done.stdout.strip() == b"a copy does not fit", done.stderr.decode()
