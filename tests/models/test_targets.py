"""Numbering many labels, which goes by hashing."""

import numpy as np
import pytest

from nearkin.models.targets import number_labels


@pytest.mark.parametrize(
    "classes",
    [
        [3, -7, 2**62],
        [0.0, -0.0, 5.0],
        [True, False],
        ["b", "", "abc", "ab"],
        [b"odd", b"o"],
        np.array([9, 2], ">i2"),
    ],
)
def test_many_labels_are_numbered_as_numpy_numbers_them(classes):
    labels = np.random.default_rng(0).choice(classes, 20_000)[::2]
    for ours, theirs in zip(
        number_labels(labels), np.unique(labels, return_inverse=True), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)


def test_a_missing_label_among_many_is_refused():
    with pytest.raises(ValueError, match="missing label"):
        number_labels(np.append(np.ones(9000), np.nan))


@pytest.mark.parametrize("classes", [[0, 1, 2], [1, 5, 1023], [0, 1024], [-1, 0, 1], [7]])
def test_whole_labels_are_numbered_in_order(classes):
    labels = np.random.default_rng(0).choice(classes, 200)[::2]
    found, codes = number_labels(labels)
    assert found.tolist() == classes
    np.testing.assert_array_equal(found[codes], labels)
    assert not np.shares_memory(codes, labels)
