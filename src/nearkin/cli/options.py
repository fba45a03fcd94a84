"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from nearkin.files.read_options import ReadOptions


def _usable(device: str) -> str:
    """Refuse a device before the table is read."""
    if device != "cpu":
        from nearkin.search.planner import check_device

        check_device(device)
    return device


TableFile = Annotated[Path, typer.Argument(help="Delimited text, xlsx, Parquet, ARFF or npy.")]
ModelFile = Annotated[Path, typer.Argument(help="A .nk file from `nearkin fit`.")]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        help="A .csv, .tsv, .parquet or .xlsx file.",
        show_default="standard output",
    ),
]
Ignore = Annotated[list[str] | None, typer.Option(help="A column to leave out. May be repeated.")]
Keep = Annotated[
    list[str] | None, typer.Option(help="A column to use though it looks like an identifier.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
Device = Annotated[
    str, typer.Option(callback=_usable, help="Where to search: cpu, or cuda for an NVIDIA GPU.")
]
Scaling = Annotated[
    Literal["minmax", "standard", "robust", "none"],
    typer.Option(help="How numeric columns are scaled."),
]
Metric = Annotated[
    Literal["euclidean", "manhattan", "chebyshev"], typer.Option(help="The distance between rows.")
]


def choice(text: str, *flags: str) -> Any:
    """Declare an option that fixes one of the model's choices, or lists some to choose among."""
    panel = "Choices (by default, cross-validated; repeat to list several)"
    return typer.Option(*flags, help=text, rich_help_panel=panel, show_default=False)


READING: dict[str, tuple[Any, str, tuple[str, ...]]] = {
    "separator": (str, "Between the cells of a row: a character, tab, space or none.", ()),
    "header": (bool, "Whether the first row names the columns.", ()),
    "skip": (int, "The number of lines above the table.", ()),
    "decimal": (str, "The decimal mark: . or ,", ()),
    "day_first": (bool, "How to read 03/04/2026.", ("--day-first/--month-first",)),
    "encoding": (str, "Such as utf-8, gbk or cp1252.", ()),
    "quote": (str, "The quotation mark, or none.", ()),
    "sheet": (str, "The sheet of a workbook.", ()),
    "missing": (list[str], "Another word for a missing cell. May be repeated.", ()),
    "text": (list[str], "A column to read as categories. May be repeated.", ()),
    "ragged": (str, "For rows of the wrong length: refuse, skip or pad.", ()),
}


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `reading` parameter with an option for each field of `ReadOptions`."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in READING}
        settings: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in given.items()
            if value is not None
        }
        command(**arguments, reading=ReadOptions(**settings))

    own = inspect.signature(command).parameters.values()
    parameters = [each for each in own if each.name != "reading"]
    panel, keyword = "Reading (by default, detected)", inspect.Parameter.KEYWORD_ONLY
    for name, (kind, text, flags) in READING.items():
        option = typer.Option(*flags, help=text, show_default=False, rich_help_panel=panel)
        annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
        parameters.append(inspect.Parameter(name, keyword, default=None, annotation=annotation))
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapper


def check_paths(inputs: list[Path | None], outputs: list[Path | None]) -> None:
    """Refuse, before any work, files that are missing, or outputs that would destroy something."""
    taken = [path for path in inputs if path]
    for path in taken:
        path.stat()
    for output in filter(None, outputs):
        for other in taken:
            is_linked = output.exists() and other.exists() and output.samefile(other)
            if is_linked or output.resolve() == other.resolve():
                raise ValueError(f"Writing {output} would overwrite {other}. Choose another name.")
        if not output.resolve().parent.is_dir() or (output.exists() and not output.is_file()):
            raise ValueError(
                f"Cannot write {output}: its folder is missing, or it is not a plain file."
            )
        taken.append(output)
