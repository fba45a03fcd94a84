"""What the pictures share: axes, colours, safe text, and dots that stay legible in any number."""

import functools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from matplotlib import colormaps, dates, font_manager
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from nearkin._runtime.jit import Array
from nearkin.models.targets import number_labels

INK, ACCENT, FAINT = "#1f2933", "#c2410c", "#b8c0cc"
# Ten colours, the first six of which people with colour blindness can tell apart.
PALETTE = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6a3d9a", "#8c6d31",
    "#b5bd00", "#222222",
)  # fmt: skip
CHINESE_FONTS = (
    "Noto Sans CJK SC", "Noto Sans CJK JP", "Noto Sans SC", "Source Han Sans SC", "PingFang SC",
    "Hiragino Sans GB", "Microsoft YaHei", "SimHei", "WenQuanYi Zen Hei", "WenQuanYi Micro Hei",
)  # fmt: skip
MOST_CHARACTERS = 32


@functools.cache
def fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return ["sans-serif", *(name for name in CHINESE_FONTS if name in installed)]


def axes_or_new(ax: Any, **options: Any) -> Any:
    if ax is None:
        from matplotlib import (
            pyplot,
        )  # chooses a backend, which a caller with axes may not want

        ax = pyplot.figure(layout="constrained").add_subplot(**options)
    return ax


def plain(text: object) -> str:
    """Shorten a user's text, and keep matplotlib from reading it as a formula."""
    shown = " ".join(str(text).split())
    if len(shown) > MOST_CHARACTERS:
        shown = shown[: MOST_CHARACTERS - 1] + "…"
    return shown.replace("$", r"\$")


def finish(ax: Any, title: str, *names: object) -> Any:
    ax.set_title(title, loc="left", fontfamily=fonts())
    for letter, name in zip("xyz", names, strict=False):
        getattr(ax, f"set_{letter}label")(plain(name), fontfamily=fonts())
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def name_ticks(axis: Any, names: Sequence[object], **options: Any) -> None:
    axis.set_ticks(range(len(names)), map(plain, names), fontfamily=fonts(), **options)


def class_colours(sizes: Array) -> Array:
    """Give the commonest classes a colour each, in the classes' order, and the others grey."""
    colours = np.repeat(to_rgba_array(FAINT), len(sizes), axis=0)
    named = np.sort(np.argsort(-sizes, kind="stable")[: len(PALETTE)])
    colours[named] = to_rgba_array(PALETTE)[: len(named)]
    return colours


def _scatter(ax: Any, points: Array, colours: Array, **options: Any) -> Any:
    count = len(points)
    # In shuffled order, no class buries the others by coming last.
    order = np.random.default_rng(0).permutation(count)
    return ax.scatter(
        *points[order].T,
        c=colours[order],
        s=float(np.clip(25_000 / count, 0.6, 22)),
        alpha=float(np.clip((3_000 / count) ** 0.2, 0.4, 0.85)),
        linewidths=0,
        rasterized=count > 2_000,
        **({"depthshade": False} if ax.name == "3d" else {}),
        **options,
    )


def dots(ax: Any, points: Array, color: Any = None) -> list[tuple[Any, str]]:
    """Scatter points, coloured by amounts or by classes. Return the entries for a legend."""
    if color is None:
        _scatter(ax, points, np.repeat(to_rgba_array(PALETTE[0]), len(points), axis=0))
        return []
    values = np.asarray(color)
    if values.shape != (len(points),):
        raise ValueError(f"color must hold one value for each of the {len(points)} points.")
    if values.dtype.kind in "iufM" and len(np.unique(values)) > len(PALETTE):
        are_dates, calendar = values.dtype.kind == "M", cast(Any, dates)  # which has no types
        values = calendar.date2num(values) if are_dates else values
        low, high = np.nanquantile(values, [0.01, 0.99])
        shades = colormaps["viridis"].with_extremes(bad=FAINT)
        drawn = _scatter(ax, points, values, cmap=shades, vmin=low, vmax=high, plotnonfinite=True)
        bar = ax.figure.colorbar(drawn, ax=ax, shrink=0.8, pad=0.12 if ax.name == "3d" else 0.03)
        bar.solids.set_alpha(1)
        if are_dates:
            bar.locator = calendar.AutoDateLocator()
            bar.formatter = calendar.AutoDateFormatter(bar.locator)
        return []
    named = ("(missing)" if _is_missing(value) else value for value in values.tolist())
    classes, codes = number_labels(np.fromiter(named, object))
    return class_dots(ax, points, codes, classes, np.bincount(codes))


def _is_missing(value: object) -> bool:
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT")


def class_dots(
    ax: Any, points: Array, codes: Array, classes: Array, sizes: Array
) -> list[tuple[Any, str]]:
    colours = class_colours(sizes)
    _scatter(ax, points, colours[codes])
    is_named = (colours != to_rgba_array(FAINT)).any(axis=1)
    names = [plain(f"{name:g}" if isinstance(name, float) else name) for name in classes[is_named]]
    entries = list(zip(map(marker, colours[is_named]), names, strict=True))
    if others := np.count_nonzero(~is_named):
        entries.append((marker(FAINT), f"{others:,} others"))
    return entries


def marker(colour: Any, shape: str = "o", **options: Any) -> Line2D:
    return Line2D([], [], linestyle="", marker=shape, color=colour, **options)


def legend(ax: Any, entries: Sequence[tuple[Any, str]]) -> None:
    if entries:
        place = {"loc": "upper left", "bbox_to_anchor": (1.12 if ax.name == "3d" else 1.01, 1)}
        font = {"family": fonts(), "size": "small"}
        ax.legend(*zip(*entries, strict=True), frameon=False, prop=font, **place)
