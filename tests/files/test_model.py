import datetime
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from files.saved_models import LABELS, MAKERS, X, answers
from safetensors import safe_open
from safetensors.numpy import save_file
from sklearn.model_selection import PredefinedSplit, RepeatedKFold, TimeSeriesSplit

import nearkin
from nearkin import KNeighborsClassifier, load, save
from nearkin.files.model import checksum

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def path(tmp_path):
    save(MAKERS["classifier"](), tmp_path / "model.nk")
    return tmp_path / "model.nk"


@pytest.mark.parametrize("name", MAKERS)
def test_a_model_comes_back_whole(name, tmp_path):
    model = MAKERS[name]()
    save(model, tmp_path / "model.nk")
    loaded = load(tmp_path / "model.nk")
    assert (type(loaded), repr(loaded)) == (type(model), repr(model))
    assert answers(loaded) == answers(model)
    assert vars(loaded).keys() >= {name for name in vars(model) if name.endswith("_")}


@pytest.mark.parametrize("name", MAKERS)
def test_version_1_files_still_open(name):
    expected = json.loads((FIXTURES / "version1/answers.json").read_text("utf-8"))[name]
    close = [
        value if isinstance(value, str) else pytest.approx(value, 1e-6, 1e-9) for value in expected
    ]
    assert answers(load(FIXTURES / f"version1/{name}.nk")) == close


def test_a_loaded_index_goes_on_numbering(tmp_path):
    save(MAKERS["index"](), tmp_path / "index.nk")
    assert load(tmp_path / "index.nk").add(X[:1]).tolist() == [43]


@pytest.mark.parametrize(
    "labels",
    [
        np.array([True, False]),
        np.array([b"x", b"\xff"]),
        np.array([2**62 + 1, 2**62]),
        np.array(["2026-01-01", "2025-01-01"], "M8[D]"),
        np.array([datetime.date(2026, 1, 1), "other"], object),
    ],
)
def test_labels_and_column_names_survive(labels, path):
    frame = pd.DataFrame({"好": [0, 1]})
    save(KNeighborsClassifier(1).fit(frame, labels), path)
    predicted = load(path).predict(frame)
    assert (predicted.dtype, list(predicted)) == (labels.dtype, list(labels))


def test_any_cut_or_changed_byte_is_noticed(path):
    whole = path.read_bytes()
    for place in range(0, len(whole), 7):
        changed = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        for damaged in (whole[:place], changed):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"model\.nk"):
                load(path)


def forge(path, change):
    """Change a file's contents, and give it a checksum to match."""
    with safe_open(path, "numpy") as file:
        header = file.metadata()
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    del header["checksum"]
    change(header, tensors)
    save_file(tensors, path, {**header, "checksum": checksum(header, tensors)})


def test_foreign_and_newer_files(path):
    forge(path, lambda header, _: header.update(version="2"))
    with pytest.raises(ValueError, match="newer nearkin"):
        load(path)
    for write in (lambda: save_file({"a": X}, path), lambda: path.write_bytes(pickle.dumps(X))):
        write()
        with pytest.raises(ValueError, match="not a nearkin model"):
            load(path)


@pytest.mark.parametrize("name", ["sparse_index", "classifier", "table_classifier"])
def test_a_forged_file_is_refused_or_harmless(name, path):
    save(MAKERS[name](), path)
    whole, refused = path.read_bytes(), 0
    with safe_open(path, "numpy") as file:
        keys = file.offset_keys()
    for key in keys:
        for spoil in (lambda array: array[:1], lambda array: array * 0 + 10**9):
            path.write_bytes(whole)
            forge(
                path,
                lambda _, tensors, key=key, spoil=spoil: tensors.update({key: spoil(tensors[key])}),
            )
            try:
                load(path)
            except ValueError:
                refused += 1
    assert refused >= len(keys) // 2
    forge(path, lambda header, _: header.update(model='{"dict": [["class", "load"]]}'))
    with pytest.raises(ValueError, match="valid model"):
        load(path)


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    before = path.read_bytes()
    for model, cause in (
        (KNeighborsClassifier(), "not fitted"),
        (KNeighborsClassifier(weights=np.exp).fit(X, LABELS), "only data"),
        (nearkin.Index(X, lambda a, b: 1), "only data"),
        (X, "nearkin's own"),
    ):
        with pytest.raises(ValueError, match=cause):
            save(model, path)

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        save(MAKERS["index"](), path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


@pytest.mark.parametrize(
    "cv",
    [
        TimeSeriesSplit(3),
        RepeatedKFold(n_splits=2, n_repeats=2),
        PredefinedSplit(np.arange(40) % 2),
    ],
)
def test_splitters_survive(cv, path):
    save(nearkin.KNeighborsClassifierCV([1], cv=cv).fit(X, LABELS), path)
    assert repr(load(path).cv) == repr(cv)


def test_the_output_setting_survives(path):
    save(nearkin.PCA(1).set_output(transform="pandas").fit(X), path)
    assert list(load(path).transform(X)) == ["pca0"]
