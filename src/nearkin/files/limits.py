"""The largest tables that are read."""

MAX_ROWS = 100_000_000
MAX_COLUMNS = 100_000
MAX_CELLS = 1_000_000_000
MAX_BYTES = 4 << 30


def check_shape(rows: int, columns: int) -> None:
    """Refuse a table past the limits on rows, columns or cells."""
    for count, limit, things in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise ValueError(f"it has {count:,} {things}, and the limit is {limit:,}")


def check_size(unpacked_bytes: int) -> None:
    """Refuse a file past the limit on unpacked size."""
    if unpacked_bytes > MAX_BYTES:
        raise ValueError(f"its unpacked size is over the limit of {MAX_BYTES / (1 << 30):g} GiB")
