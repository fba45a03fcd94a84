"""How well a model does: against k, class by class, and row by row."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from nearkin.models.targets import number_labels
from nearkin.plot.style import (
    ACCENT,
    INK,
    PALETTE,
    axes_or_new,
    dots,
    finish,
    legend,
    name_ticks,
    plain,
)
from nearkin.tables.wording import scoring_name

MOST_CLASSES = 26


def k_scores(model: Any, ax: Any = None) -> Any:
    """Draw the cross-validated score against k, for a fitted table model or CV estimator."""
    ax, best = axes_or_new(ax), model.best_params_
    if hasattr(model, "k_scores_"):
        scoring, curves = model.scoring_, {best["weights"]: model.k_scores_}
    else:
        scoring, curves, results = model.scoring, {}, model.cv_results_
        for params, score in zip(results["params"], results["mean_test_score"], strict=True):
            if params["metric"] == best["metric"]:
                curves.setdefault(params["weights"], {})[params["n_neighbors"]] = score
    entries = []
    for number, (weights, curve) in enumerate(curves.items()):
        colour = PALETTE[number % len(PALETTE)]
        (line,) = ax.plot(*zip(*sorted(curve.items()), strict=True), ".-", color=colour)
        entries.append((line, plain(getattr(weights, "__name__", weights))))
    k = best["n_neighbors"]
    (ring,) = ax.plot(k, curves[best["weights"]][k], "o", ms=11, mfc="none", mec=ACCENT, mew=2)
    legend(ax, [*entries, (ring, f"chosen: k = {k}")])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    name = scoring_name(scoring)
    return finish(ax, "Cross-validated score against k", "k, the number of neighbours", name)


def confusion(truth: Any, predicted: Any, ax: Any = None) -> Any:
    """Count true against predicted classes. The shade is the share of the true class."""
    ax, truth = axes_or_new(ax), np.asarray(truth)
    classes, codes = number_labels(np.concatenate([truth, np.asarray(predicted)]))
    names = list(classes)
    if len(names) > MOST_CLASSES:  # the rarer ones go together
        kept = np.sort(np.argsort(-np.bincount(codes), kind="stable")[: MOST_CLASSES - 1])
        places = np.full(len(names), len(kept))
        places[kept] = np.arange(len(kept))
        codes, names = places[codes], [*classes[kept], "(others)"]
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (codes[: len(truth)], codes[len(truth) :]), 1)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    size = min(11, 110 / len(names) + 1)
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.6 else INK
        count = f"{counts[row, column]:,}"
        ax.text(column, row, count, ha="center", va="center", size=size, color=colour)
    is_crowded = len(names) * max(len(plain(name)) for name in names) > 36
    slant = {"rotation": 45, "ha": "right"} if is_crowded else {}
    name_ticks(ax.xaxis, names, size=min(size + 2, 10), **slant)
    name_ticks(ax.yaxis, names, size=min(size + 2, 10))
    return finish(ax, "Confusion matrix", "predicted", "true")


def residuals(truth: Any, predicted: Any, ax: Any = None) -> Any:
    """Draw each row's error against its prediction."""
    ax, predicted = axes_or_new(ax), np.asarray(predicted, float)
    dots(ax, np.column_stack([predicted, np.asarray(truth, float) - predicted]))
    ax.axhline(0, color=INK, linewidth=1)
    return finish(ax, "Residuals", "predicted", "true less predicted")
