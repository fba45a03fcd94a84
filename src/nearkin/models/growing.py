"""Appending to an array in time that does not grow with its earlier rows."""

from typing import Any

import numpy as np

from nearkin._runtime.jit import Array
from nearkin.search.mapping import root_of


class _Room(np.ndarray[Any, Any]):
    """Memory of which the first `used` rows belong to arrays that were handed out."""

    used = 0


def appended(earlier: Array, later: Array) -> Array:
    """Do `np.concatenate`. Where `earlier` came from here, its memory has room for more."""
    room, size = root_of(earlier), len(earlier) + len(later)
    # A shallow copy of the model may have taken the room first.
    if not (type(room) is _Room and room.used == len(earlier) and size <= len(room)):
        room = _Room((size + size // 4, *earlier.shape[1:]), earlier.dtype)
        room[: len(earlier)] = earlier
    room[len(earlier) : size], room.used = later, size
    return np.asarray(room)[:size]
