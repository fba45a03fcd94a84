"""Plain data to JSON and tensors, and back. Anything but a JSON scalar or list gets a tag."""

import datetime
import decimal
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from nearkin._runtime.jit import Array

# Types that their own text spells out in full. A datetime is also a date, so it comes first.
SPELT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
}


def encode(value: Any, tensors: dict[str, Array]) -> Any:
    """Return JSON for a value, and add its numeric arrays to `tensors`."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return [encode(item, tensors) for item in value]
    if isinstance(value, np.generic):
        return (
            {"scalar": encode(np.array([value]), tensors)}
            if value.dtype.kind in "Mm"
            else encode(value.item(), tensors)
        )
    if issparse(value):
        return {"csr": encode([value.data, value.indices, value.indptr, *value.shape], tensors)}
    if hasattr(value, "__array__"):
        return _encode_array(np.asarray(value), tensors)
    if isinstance(value, tuple | range | set | frozenset):
        return {"tuple": encode(list(value), tensors)}
    if isinstance(value, Mapping):
        return {"dict": [encode(list(pair), tensors) for pair in value.items()]}
    for tag, (kind, spell, _) in SPELT.items():
        if isinstance(value, kind):
            return {tag: spell(value)}
    raise ValueError(
        f"A model file holds only data, and {value!r} is not data. Use pickle for this model."
    )


def _encode_array(array: Array, tensors: dict[str, Array]) -> Any:
    if array.dtype.kind in "biuf":
        name = str(len(tensors))
        tensors[name] = np.array(array, order="C", copy=None)  # safetensors ignores strides
        return {"tensor": name}
    if array.dtype.kind in "Mm":
        return {"times": [array.dtype.str, _encode_array(array.view(np.int64), tensors)]}
    tag = "texts" if array.dtype.kind in "SU" else "objects"
    return {tag: [list(array.shape), encode(array.ravel().tolist(), tensors)]}


def decode(node: Any, tensors: dict[str, Array]) -> Any:
    if isinstance(node, list):
        return [decode(item, tensors) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, content),) = node.items()
    content = decode(content, tensors)
    match tag:
        case "tensor":
            return tensors[content]
        case "scalar":
            return content[0]
        case "times":
            return content[1].view(content[0])
        case "texts":
            return np.array(content[1]).reshape(content[0])
        case "objects":
            return np.fromiter(content[1], object).reshape(content[0])
        case "csr":
            matrix = csr_array(tuple(content[:3]), shape=tuple(content[3:]))
            matrix.check_format(full_check=True)
            return matrix
        case "tuple":
            return tuple(content)
        case "dict":
            return dict(content)
    return SPELT[tag][2](content)
