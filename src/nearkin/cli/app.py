"""The `nearkin` command. Heavy imports wait until a command runs, so that --help is instant."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import nearkin

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


class Task(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"


class Ragged(StrEnum):
    REFUSE = "refuse"
    SKIP = "skip"
    PAD = "pad"


def _reading(text: str, *flags: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        *flags,
        help=text,
        rich_help_panel="Reading the file (detected by default)",
        show_default=False,
    )
    return option


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"nearkin {nearkin.__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Nearest-neighbour models from tables."""


@app.command()
def fit(
    table: Annotated[
        Path, typer.Argument(help="CSV or other delimited text, xlsx, Parquet, ARFF or npy.")
    ],
    target: Annotated[
        str | None,
        typer.Option(
            help="The column to predict: its name, or its position from 1.", show_default="the last"
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the model to this .nk file.")
    ] = None,
    task: Annotated[Task | None, typer.Option(help="By default, inferred from the target.")] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(help="A column to leave out. May be repeated.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(help="A column whose equal rows stay together in every split.")
    ] = None,
    scaling: Annotated[
        str, typer.Option(help="minmax, standard, robust, none, or auto to try them all.")
    ] = "auto",
    separator: Annotated[str | None, _reading("Between the cells of a row.")] = None,
    header: Annotated[bool | None, _reading("Whether the first row names the columns.")] = None,
    skip: Annotated[int | None, _reading("The number of lines above the table.")] = None,
    decimal: Annotated[str | None, _reading("The decimal mark: . or ,")] = None,
    day_first: Annotated[
        bool | None, _reading("How to read 03/04/2026.", "--day-first/--month-first")
    ] = None,
    encoding: Annotated[str | None, _reading("Such as utf-8, gbk or cp1252.")] = None,
    quote: Annotated[str | None, _reading("The quotation mark.")] = None,
    sheet: Annotated[str | None, _reading("The sheet of a workbook.")] = None,
    missing: Annotated[
        list[str] | None, _reading("Another word for a missing cell. May be repeated.")
    ] = None,
    text: Annotated[
        list[str] | None, _reading("A column to read as categories. May be repeated.")
    ] = None,
    ragged: Annotated[
        Ragged, _reading("What to do with rows of the wrong length.")
    ] = Ragged.REFUSE,
) -> None:
    """Choose a model for a table by cross-validation, and say how well it predicts new rows."""
    from nearkin.cli.fitting import fit_table
    from nearkin.files.reading import ReadOptions, read_table

    if output and output.exists() and output.samefile(table):
        raise ValueError(f"The model would overwrite the table {table}. Choose another --output.")
    options = ReadOptions(
        separator=separator,
        header=header,
        skip=skip,
        decimal=decimal,
        day_first=day_first,
        encoding=encoding,
        quote=quote,
        sheet=sheet,
        missing=tuple(missing or ()),
        text=tuple(text or ()),
        ragged=ragged.value,
    )
    model, report = fit_table(
        read_table(table, options), target, task, ignore or [], group, scaling
    )
    print(report)
    if output:
        nearkin.save(model, output)
        print(f"{'Saved':10}{output}")


def main() -> None:
    try:
        app()
    except OSError as error:
        sys.exit(
            f"Error: {error.filename}: {error.strerror}" if error.filename else f"Error: {error}"
        )
    except ValueError as error:
        sys.exit(f"Error: {error}")
