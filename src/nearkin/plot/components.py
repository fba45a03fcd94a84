"""Principal components, and maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from nearkin.plot.style import ACCENT, PALETTE, axes_or_new, dots, finish, legend, name_ticks

MOST_COLUMNS = 20
MOST_COMPONENTS = 6


def scree(pca: Any, ax: Any = None) -> Any:
    """Draw the share of the variance in each component of a fitted PCA, and their running sum."""
    ax, shares = axes_or_new(ax), pca.explained_variance_ratio_
    numbers = np.arange(1, len(shares) + 1)
    bars = ax.bar(numbers, shares, color=PALETTE[0])
    (line,) = ax.plot(numbers, shares.cumsum(), ".-", color=ACCENT)
    legend(ax, [(bars, "each"), (line, "so far")])
    ax.set(xlim=(0.4, len(shares) + 0.6), ylim=(0, 1.03))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return finish(ax, "Variance by component", "component", "share of the variance")


def loadings(pca: Any, names: Sequence[str] | None = None, ax: Any = None) -> Any:
    """Draw the weights of the most telling columns in the first components of a fitted PCA."""
    ax, weights = axes_or_new(ax), pca.components_[:MOST_COMPONENTS].T
    if names is None:
        names = getattr(pca, "feature_names_in_", [f"x{place}" for place in range(len(weights))])
    shown = np.sort(np.argsort(-abs(weights).max(axis=1))[:MOST_COLUMNS])
    reach = abs(weights).max()
    image = ax.imshow(
        weights[shown], cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="none"
    )
    ax.figure.colorbar(image, ax=ax, label="weight")
    name_ticks(ax.xaxis, range(1, weights.shape[1] + 1))
    name_ticks(ax.yaxis, [names[place] for place in shown])
    rest = f", {len(shown)} of {len(weights):,} columns" if len(shown) < len(weights) else ""
    return finish(ax, f"Loadings{rest}", "component")


def embedding(points: Any, color: Any = None, ax: Any = None, title: str = "") -> Any:
    """Draw a map of 2 or 3 dimensions. `color` holds a class or an amount for each point.

    A map of 3 dimensions needs axes with `projection="3d"`.
    """
    points = np.asarray(points, float)
    if points.ndim != 2 or points.shape[1] not in (2, 3) or not len(points):
        raise ValueError(f"A map needs rows of 2 or 3 columns, got shape {points.shape}.")
    is_deep = points.shape[1] == 3
    ax = axes_or_new(ax, projection="3d" if is_deep else None)
    if is_deep != (ax.name == "3d"):
        raise ValueError("Use axes with projection='3d' for 3 columns, and plain ones for 2.")
    legend(ax, dots(ax, points, color))
    ax.set_aspect("equal", adjustable="datalim")
    return finish(ax, title, *"xyz"[: points.shape[1]])
