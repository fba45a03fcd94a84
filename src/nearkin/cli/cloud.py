"""A table as points, for the commands that need no target."""

from pathlib import Path
from typing import NamedTuple

from nearkin._runtime.jit import Array
from nearkin.cli import console
from nearkin.cli.columns import features_of
from nearkin.files.reading import ReadOptions, read_table
from nearkin.files.table import Table
from nearkin.metrics.names import POWERS
from nearkin.tables.encoding import Encoder
from nearkin.tables.frames import as_columns
from nearkin.tables.schema import Schema
from nearkin.tables.wording import titled


class Cloud(NamedTuple):
    """A table, and its rows as points."""

    table: Table
    schema: Schema
    encoder: Encoder
    points: Array
    metric: str

    @staticmethod
    def read(
        path: Path,
        reading: ReadOptions,
        ignore: list[str],
        keep: list[str],
        scaling: str,
        metric: str,
    ) -> "Cloud":
        table = read_table(path, reading)
        features = as_columns(features_of(table, ignore))
        schema, values = Schema.learn(features, (), (), [*map(table.column_name, keep)])
        encoder = Encoder.learn(values, scaling, POWERS[metric])
        console.say(titled([("File", table.description), *schema.lines(), ("Scaling", scaling)]))
        return Cloud(table, schema.respelt(table.spelling), encoder, encoder.points(values), metric)
