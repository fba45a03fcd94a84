"""`nearkin explain`."""

from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nearkin.cli.saved import Source, model_features
from nearkin.files.batches import read_batches
from nearkin.files.reading import ReadOptions
from nearkin.tables.explanation import Explanation
from nearkin.tables.model import TableModel

MOST_COLUMNS_SHOWN = 6


def explain_row(model: TableModel, reading: ReadOptions, path: Path, row: int) -> None:
    before = 0
    for table, _ in read_batches(path, reading):
        if row <= before + table.cells.height:
            (explanation,) = model.explain(model_features(model, table).slice(row - before - 1, 1))
            break
        before += table.cells.height
    else:
        raise ValueError(f"--row {row} is past the table's {before:,} rows.")
    print(f"Row {row}: {explanation.headline()}\n")
    Console(width=250, highlight=False).print(_grid(explanation, Source.of(model)))
    offsets = "; negative ones offset others" * bool((explanation._part_shares() < -0.005).any())
    print(f"\nIn brackets: the column's part of the distance{offsets}.", end=" ")
    print("= marks rows tied for the last seats." if explanation.voters["tied"].any() else "")
    if explanation.unlisted:
        print(f"{explanation.unlisted:,} more tied rows are not listed.")


def _grid(explanation: Explanation, source: Source) -> Table:
    # Number the training rows as their file does, those without a target included.
    skipped = source.skipped
    rows = explanation.voters["row"].to_numpy()
    numbers = rows + np.searchsorted(skipped - np.arange(len(skipped)), rows, "right") + 1
    parts = explanation._part_shares()
    widest = np.sort(np.argsort(-abs(parts).sum(axis=0), kind="stable")[:MOST_COLUMNS_SHOWN])
    names = [explanation.parts.columns[place] for place in widest]
    grid = Table(box=None, pad_edge=False)
    for name in ("row", "target", "vote", "distance", *names):
        grid.add_column(Text(name), no_wrap=True)
    grid.add_row("query", "", "", "", *(Text(_cell(explanation.query[name][0])) for name in names))
    for place, (_, distance, share, target, is_tied) in enumerate(explanation.voters.iter_rows()):
        cells = (
            _cell(explanation.values[name][place])
            + (f" ({part:.0%})" if distance and abs(part) > 0.005 else "")
            for name, part in zip(names, parts[place, widest], strict=True)
        )
        number = f"{numbers[place]}{'=' * is_tied}"
        texts = number, _cell(target), f"{share:.1%}", f"{distance:.3g}", *cells
        grid.add_row(*map(Text, texts))
    return grid


def _cell(value: Any) -> str:
    if value is None:
        return "(missing)"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
