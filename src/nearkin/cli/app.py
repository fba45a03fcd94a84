"""The `nearkin` command. Heavy imports wait until a command runs, so that --help is instant."""

import atexit
import gc
import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import nearkin
from nearkin.cli import console
from nearkin.cli.options import (
    Device,
    Ignore,
    Json,
    Keep,
    Metric,
    ModelFile,
    Output,
    Scaling,
    TableFile,
    check_paths,
    choice,
    reads_tables,
)
from nearkin.files.read_options import ReadOptions

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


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
    """Nearest-neighbour models, explanations and maps from tables."""


@app.command()
@reads_tables
def fit(
    table: TableFile,
    *,
    target: Annotated[
        str | None,
        typer.Option(
            help="The column to predict: its name, or its position from 1.", show_default="the last"
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the model to this .nk file.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(help="Write a page with pictures to this .html file.")
    ] = None,
    as_json: Json = False,
    task: Annotated[
        Literal["classification", "regression"] | None,
        typer.Option(help="By default, inferred from the target."),
    ] = None,
    ignore: Ignore = None,
    keep: Keep = None,
    group: Annotated[
        str | None, typer.Option(help="A column whose equal rows stay together in every split.")
    ] = None,
    scoring: Annotated[
        str | None, typer.Option(help="A scikit-learn scorer, such as f1_macro.")
    ] = None,
    cv: Annotated[int, typer.Option(help="The number of folds.")] = 5,
    seed: Annotated[int, typer.Option(help="Seeds the folds.")] = 0,
    n_neighbors: Annotated[
        list[int] | None, choice("The number of neighbours.", "-k", "--neighbors")
    ] = None,
    weights: Annotated[
        list[str] | None, choice("uniform, distance, triangular, epanechnikov or gaussian.")
    ] = None,
    metric: Annotated[list[str] | None, choice("euclidean, manhattan or chebyshev.")] = None,
    scaling: Annotated[list[str] | None, choice("minmax, standard, robust or none.")] = None,
    projection: Annotated[list[str] | None, choice("none, pca or lda.")] = None,
    class_weight: Annotated[list[str] | None, choice("none or balanced.")] = None,
    device: Device = "cpu",
    reading: ReadOptions,
) -> None:
    """Choose a model for a table by cross-validation, and say how well it predicts new rows."""
    check_paths([table], [output, report])
    from nearkin.cli.fitting import Request, fit_table

    choices: dict[str, Any] = {
        "n_neighbors": n_neighbors,
        "weights": weights,
        "metric": metric,
        "scaling": scaling,
        "projection": projection,
        "class_weight": [None if rule == "none" else rule for rule in class_weight or []],
        "scoring": scoring,
    }
    params = {name: value for name, value in choices.items() if value}
    params |= {"cv": cv, "random_state": seed, "device": device}
    request = Request(target, task, ignore or [], keep or [], group, params)
    fit_table(table, reading, request, output, report, as_json)


@app.command()
@reads_tables
def predict(
    model: ModelFile,
    table: TableFile,
    *,
    output: Output = None,
    probabilities: Annotated[
        bool,
        typer.Option("--probabilities", "--proba", help="Add each class's share of the votes."),
    ] = False,
    interval: Annotated[
        float | None,
        typer.Option(help="Add bounds that hold this share of true values, such as 0.9."),
    ] = None,
    device: Device = "cpu",
    reading: ReadOptions,
) -> None:
    """Write the table's rows, in order, with a `prediction` column."""
    check_paths([model, table], [output])
    from nearkin.cli.predicting import predict_table
    from nearkin.cli.saved import load_model

    predict_table(*load_model(model, reading, device), table, output, probabilities, interval)


@app.command()
@reads_tables
def evaluate(
    model: ModelFile,
    table: TableFile,
    *,
    target: Annotated[
        str | None, typer.Option(help="The column of true values.", show_default="as in training")
    ] = None,
    as_json: Json = False,
    device: Device = "cpu",
    reading: ReadOptions,
) -> None:
    """Score a model on a table whose true values are known."""
    check_paths([model, table], [])
    from nearkin.cli.evaluating import evaluate_table
    from nearkin.cli.saved import load_model

    evaluate_table(*load_model(model, reading, device), table, target, as_json)


@app.command()
@reads_tables
def explain(
    model: ModelFile,
    table: TableFile,
    *,
    row: Annotated[
        int, typer.Option(min=1, help="The row to explain, counting from 1 below the header.")
    ] = 1,
    device: Device = "cpu",
    reading: ReadOptions,
) -> None:
    """Show the training rows that voted on one row, and what made them near."""
    check_paths([model, table], [])
    from nearkin.cli.explaining import explain_row
    from nearkin.cli.saved import load_model

    explain_row(*load_model(model, reading, device), table, row)


@app.command()
@reads_tables
def neighbors(
    table: TableFile,
    queries: Annotated[
        Path | None, typer.Argument(help="Rows to look up.", show_default="the table's own")
    ] = None,
    *,
    k: Annotated[
        int, typer.Option("-k", "--neighbors", min=1, help="The number of neighbours.")
    ] = 5,
    output: Output = None,
    ignore: Ignore = None,
    keep: Keep = None,
    scaling: Scaling = "minmax",
    metric: Metric = "euclidean",
    device: Device = "cpu",
    reading: ReadOptions,
) -> None:
    """List the nearest rows of a table for each query. Rows count from 1."""
    check_paths([table, queries], [output])
    from nearkin.cli.cloud import Cloud
    from nearkin.cli.neighbors import list_neighbors

    cloud = Cloud.read(table, reading, ignore or [], keep or [], scaling, metric)
    list_neighbors(cloud, queries, reading, k, device, output)


@app.command()
@reads_tables
def embed(
    table: TableFile,
    *,
    method: Annotated[Literal["pca", "tsne"], typer.Option(help="How to make the map.")] = "tsne",
    dims: Annotated[int, typer.Option(min=2, max=3, help="The map's dimensions.")] = 2,
    color: Annotated[
        str | None,
        typer.Option(help="A column that colours the points, and has no say in the map."),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the map in this .png, .svg or .pdf file.")
    ] = None,
    output: Output = None,
    ignore: Ignore = None,
    keep: Keep = None,
    scaling: Scaling = "minmax",
    perplexity: Annotated[
        float | None, typer.Option(help="For t-SNE.", show_default="30, or less for few rows")
    ] = None,
    seed: Annotated[int, typer.Option(help="For t-SNE.")] = 0,
    device: Device = "cpu",
    reading: ReadOptions,
) -> None:
    """Map the rows to 2 or 3 dimensions. With --plot alone, no table is written."""
    check_paths([table], [output, plot])
    from nearkin.cli.cloud import Cloud
    from nearkin.cli.mapping import check_formats, draw_map, make_map, write_map

    check_formats(output, plot)
    left_out = [*(ignore or []), *([color] if color else [])]
    cloud = Cloud.read(table, reading, left_out, keep or [], scaling, "euclidean")
    points, title = make_map(cloud, method, dims, perplexity, seed, device)
    if output or not plot:
        write_map(cloud.table, points, output)
    if plot:
        draw_map(cloud.table, points, title, color, plot)


def main() -> None:
    gc.set_threshold(200_000)  # looking for cycles would take a fifth of importing and compiling
    atexit.register(gc.freeze)  # and most of the time to exit
    try:
        with console.notices():
            sys.exit(app(standalone_mode=False) or 0)
    except typer.Abort:
        sys.exit(130)
    except BrokenPipeError:  # the reader, such as `head`, has what it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        sys.exit(f"Error: {cause}")
    except (ValueError, typer.TyperException) as error:
        message = error.format_message() if isinstance(error, typer.TyperException) else str(error)
        sys.exit(f"Error: {' '.join(message.split())}" if message else 2)
