import numpy as np
import pytest
from oracles import all_distances, assert_nearest, assert_same, hard_case

from nearkin import KDTree

COURSE = [(2, 3), (5, 4), (9, 6), (4, 7), (8, 1), (7, 2)]


def test_the_textbook_tree():
    tree = KDTree(COURSE, split="textbook")
    assert (tree.root.point, tree.root.right.left.point, tree.root.right.right) == (
        (7, 2),
        (8, 1),
        None,
    )
    assert str(tree).splitlines() == [
        "(7, 2)  splits x[0]",
        "├─< (5, 4)  splits x[1]",
        "│   ├─< (2, 3)",
        "│   └─> (4, 7)",
        "└─> (9, 6)  splits x[1]",
        "    └─< (8, 1)",
    ]
    assert_same(tree.query([(2, 4.5)]), ([[1.5]], [[0]]))
    assert KDTree(np.fliplr(COURSE), split="textbook").root.axis == 1


def test_the_textbook_search():
    trace = KDTree(COURSE, split="textbook").trace((2, 4.5))
    assert [(step.action, step.node.point) for step in trace if step.action != "measure"] == [
        ("descend", (7, 2)),
        ("descend", (5, 4)),
        ("descend", (4, 7)),
        ("backtrack", (5, 4)),
        ("descend", (2, 3)),
        ("backtrack", (7, 2)),
        ("prune", (9, 6)),
    ]
    assert str(trace).endswith("row 0 at 1.5")


@pytest.mark.parametrize("kind", ["gaussian", "grid", "duplicates", "huge", "far clusters"])
def test_both_trees_give_one_answer(kind):
    X, Q = hard_case(kind, 333, 12, 3)
    found = KDTree(X, split="textbook").query(Q, 5)
    assert_nearest(found, all_distances(Q, X))
    assert_same(KDTree(X).query(Q, 5), found)


@pytest.mark.parametrize("split", ["fast", "textbook"])
def test_a_trace_accounts_for_every_point(split):
    X, Q = hard_case("gaussian", 2000, 5, 3)
    tree = KDTree(X, split)
    for query in Q:
        trace = tree.trace(query, k=4)
        measured = np.concatenate([step.node.ids for step in trace if step.action == "measure"])
        pruned = sum(step.node.size for step in trace if step.action == "prune")
        assert len(set(measured)) + pruned == len(X)
        assert len(measured) < len(X) / 4
        assert set(trace.ids) <= set(measured)
        assert_same((trace.distances, trace.ids), (part[0] for part in tree.query([query], 4)))
