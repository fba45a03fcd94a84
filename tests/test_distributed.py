"""A sharded index, on real worker processes, answers as a local one does."""

import os
import pickle
import signal
import subprocess
import sys
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from oracles import all_distances, assert_nearest, assert_same, hard_case

import nearkin
from nearkin import PCA, Index
from nearkin.distributed import ShardedIndex
from nearkin.search.cluster import index as sharding

UNEVEN = (0, 3, 700, 0, 1, 290, 6)


@pytest.fixture(scope="module")
def client():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **local) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def small_shards(client, monkeypatch):
    """Make enough shards for a tree of merges, and enough blocks of queries for a queue."""
    monkeypatch.setattr(sharding, "SHARD_BYTES", 8000)
    monkeypatch.setattr(sharding, "MESSAGE_BYTES", 20_000)
    monkeypatch.setattr(sharding, "FAN_IN", 3)
    monkeypatch.setattr(sharding, "BLOCKS_AHEAD", 1)
    monkeypatch.setattr(sharding, "BLOCKS_AT_ONCE", 2)


def lazy(X, chunks=UNEVEN):
    return da.from_array(X, (chunks, 2))


@pytest.mark.parametrize("kind", ["gaussian", "grid", "duplicates", "far clusters", "bytes"])
def test_answers_are_those_of_an_index(kind, small_shards):
    X, Q = hard_case(kind, 1000, 60, 5)
    sharded, index = ShardedIndex(lazy(X)), Index(X)
    assert_nearest(sharded.query(Q, 9), all_distances(Q, X))
    for k in (1, 300):
        assert_same(sharded.query(Q, k), index.query(Q, k))
    found = sharded.query(lazy(Q, (0, 59, 1)), 4)
    assert all(isinstance(part, da.Array) for part in found)
    assert_same(dask.compute(*found), index.query(Q, 4))
    assert_same(dask.compute(*sharded.query(None, 3)), index.query(None, 3))
    np.testing.assert_array_equal(sharded.rows.compute(), X)

    radii = index.query(Q, 20)[0][:, -1]
    expected = index.query_radius(Q, radii)
    assert_same(map(np.concatenate, sharded.query_radius(Q, radii)), map(np.concatenate, expected))
    counts = sharded.query_radius(None, radii[0], count_only=True)
    assert_same([counts], [index.query_radius(None, radii[0], count_only=True)])


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis", "canberra"])
def test_every_shard_measures_alike(metric, client):
    X, Q = hard_case("sorted", 1000, 20, 5)
    assert_same(ShardedIndex(lazy(X), metric).query(Q, 5), Index(X, metric).query(Q, 5))


def test_filtered_rows_of_unknown_number_and_added_ones(client):
    X, Q = hard_case("gaussian", 1000, 20, 5)
    rows = lazy(X)
    sharded, index = ShardedIndex(rows[rows[:, 0] > 0]), Index(X[X[:, 0] > 0])
    assert_same([sharded.add(Q[:7]), sharded.add(rows)], [index.add(Q[:7]), index.add(X)])
    assert_same(sharded.query(Q, 5), index.query(Q, 5))


@pytest.mark.parametrize("kind", ["grid", "duplicates"])
@pytest.mark.parametrize("ties", ["share", "first"])
def test_votes_are_those_of_a_local_model(kind, ties, small_shards):
    X, Q = hard_case(kind, 1000, 40, 4)
    y = np.random.default_rng(0).integers(3, size=len(X))
    options = {"ties": ties, "weights": "triangular" if kind == "grid" else "uniform"}
    for name in ("KNeighborsClassifier", "KNeighborsRegressor"):
        local = getattr(nearkin, name)(**options).fit(X, y)
        model = getattr(nearkin, name)(**options).fit(lazy(X), da.from_array(y, 300))
        assert isinstance(model.index_, ShardedIndex)
        for ours, theirs in ((Q, Q), (Q[:1], Q[:1]), (lazy(Q, 15), Q), (None, None)):
            np.testing.assert_allclose(model.predict(ours), local.predict(theirs), 1e-12)


def test_radius_models_and_graphs(client):
    X, Q = hard_case("grid", 1000, 40, 4)
    local, model = (nearkin.RadiusNeighborsRegressor(1).fit(rows, X[:, 0]) for rows in (X, lazy(X)))
    np.testing.assert_array_equal(model.predict(Q), local.predict(Q))
    assert (nearkin.kneighbors_graph(lazy(X), 3) != nearkin.kneighbors_graph(X, 3)).nnz == 0


def test_a_saved_model_is_local_and_none_is_pickled(client, tmp_path):
    X, Q = hard_case("duplicates", 1000, 40, 4)
    model = nearkin.KNeighborsClassifier().fit(lazy(X), np.arange(len(X)) % 3)
    expected = model.predict_proba(Q)
    nearkin.save(model, tmp_path / "model.nk")
    copy = nearkin.load(tmp_path / "model.nk")
    assert type(copy.index_) is Index
    np.testing.assert_allclose(copy.predict_proba(Q), expected, 1e-12)
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(model)
    with pytest.raises((TypeError, RuntimeError), match=r"serializ|pickled"):
        lazy(Q, 20).map_blocks(model.predict, drop_axis=1, dtype=int).compute()


def test_only_the_scale_of_all_rows_can_be_too_small(client):
    X, Q = hard_case("gaussian", 1000, 5, 5)
    X[:703] *= 1e-150
    assert_same(ShardedIndex(lazy(X)).query(Q, 3), Index(X).query(Q, 3))
    with pytest.raises(ValueError, match="underflow"):
        ShardedIndex(lazy(X)[:703])


def test_frames_keep_their_column_names(client):
    pytest.importorskip("pyarrow")
    import dask.dataframe as dd

    X, _ = hard_case("gaussian", 200, 1, 3)
    frame = dd.from_array(X, 70, columns=list("abc"))
    frame["d"] = frame["a"] > 0
    model = nearkin.KNeighborsRegressor(1, metric="seuclidean").fit(frame, X[:, 0])
    np.testing.assert_array_equal(model.predict(frame), X[:, 0])
    for call in (model.predict, PCA(2).fit(frame).transform):
        with pytest.raises(ValueError, match="same order"):
            call(frame[list("dcba")])


def test_rows_stay_on_the_workers_and_are_indexed_once(client):
    X = da.random.default_rng(0).normal(size=(200_000, 32), chunks=(25_000, 32))

    nearkin.KNeighborsRegressor().fit(X[:99], np.zeros(99)).predict(np.zeros((2, 32)))
    tracemalloc.start()
    sharded = ShardedIndex(X, "seuclidean")
    pca = PCA(2).fit(X)
    before = client.gather(sharded._on_shards(id))
    ids = sharded.query(X[:3000], 2)[1].compute()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / len(X.chunks[0])  # less than one chunk
    assert (ids[:, 0] == np.arange(3000)).all()
    assert pca.n_samples_ == len(X)
    assert client.gather(sharded._on_shards(id)) == before
    assert sorted(map(len, client.who_has(sharded._shards).values())) == [1, 1]


@pytest.mark.parametrize("kind", ["float32", "scaled columns", "bytes"])
def test_pca_merges_moments(kind, client):
    X, _ = hard_case(kind, 1000, 1, 5)
    local, pca = PCA().fit(X.astype(float)), PCA().fit(lazy(X))
    np.testing.assert_allclose(pca.explained_variance_, local.explained_variance_, 1e-6)
    points = pca.transform(lazy(X))
    assert isinstance(points, da.Array)
    np.testing.assert_array_equal(points.compute(), pca.transform(X))


def test_bad_input_is_named(client):
    X, Q = hard_case("gaussian", 1000, 20, 5)
    sharded = ShardedIndex(lazy(X))
    X, Q = X.copy(), Q.copy()
    X[800, 2] = Q[11, 1] = np.nan
    for message, call in {
        "NaN, first in row 800, column 2": lambda: ShardedIndex(lazy(X)),
        "row 800, column 2": lambda: PCA().fit(lazy(X)),
        "in row 800": lambda: ShardedIndex(lazy(X), "seuclidean"),
        "first in row 800": lambda: PCA().fit(X[:9]).transform(lazy(X)).compute(),
        "NaN, first in row 11, column 1": lambda: sharded.query(lazy(Q, 5))[0].compute(),
        "has 4 features": lambda: sharded.query(lazy(Q, 5)[:, 1:]),
        "more than the 1000 rows": lambda: sharded.query(Q[:2], 1001),
        "must be a Dask array": lambda: ShardedIndex(X),
        "is empty": lambda: ShardedIndex(lazy(X)[:0]),
        "2-D": lambda: ShardedIndex(lazy(X)[0]),
        "algorithm must be": lambda: ShardedIndex(lazy(X[:9], 9), algorithm="best"),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_a_worker_killed_in_the_middle_of_a_query(client, tmp_path):
    X, Q = hard_case("gaussian", 1000, 30, 5)
    fuse = tmp_path / "fuse"

    def distance(a, b):
        if a[0] == Q[15, 0]:
            try:
                fuse.unlink()
            except FileNotFoundError:
                return abs(a - b).sum()
            os.kill(os.getpid(), signal.SIGKILL)
        return abs(a - b).sum()

    sharded, workers = ShardedIndex(lazy(X), distance), set(client.nthreads())
    fuse.touch()
    assert_nearest(sharded.query(Q, 5), all_distances(Q, X, "manhattan"))
    assert len(workers & set(client.nthreads())) == 1


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_without_the_extra_or_a_client():
    done = run("import sys; sys.modules['distributed'] = None; import nearkin.distributed")
    assert "pip install 'nearkin[dask]'" in done.stderr
    done = run(
        "import dask.array as da, nearkin; X = da.eye(3)\n"
        "print(type(nearkin.NearestNeighbors().fit(X).index_).__name__)\n"
        "nearkin.distributed.ShardedIndex(X)"
    )
    assert done.stdout.strip() == "Index"
    assert "Client. Create one first" in done.stderr
