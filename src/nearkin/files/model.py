"""The .nk file: safetensors, with a JSON description of the model and a checksum in its header."""

import hashlib
import json
import os
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as serialise

from nearkin._runtime.jit import Array
from nearkin.files.atomic import replacing
from nearkin.files.model_states import restore, state_of
from nearkin.files.model_values import decode, encode
from nearkin.search.planner import check_device

FORMAT = "nearkin"
VERSION = 1


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted nearkin object to one file, which holds only data.

    The file contains the training rows, so share it only as you would share those. An existing
    file is replaced only once the new one is complete.

    Raises
    ------
    ValueError
        If the model is not fitted, or needs a function (a callable metric or weights) to predict.
    """
    tensors: dict[str, Array] = {}
    description = json.dumps(encode(state_of(model), tensors))
    header = {"format": FORMAT, "version": str(VERSION), "model": description}
    try:
        contents = serialise(tensors, {**header, "checksum": checksum(header, tensors)})
    except SafetensorError as error:
        raise ValueError(
            f"A model file holds at most 100 MB of labels and names: {error}"
        ) from error
    with replacing(path) as file:
        file.write(contents)


def load(path: str | os.PathLike[str], *, device: str = "cpu") -> Any:
    """Read a model that `save` wrote. Nothing in the file is run.

    A file names no device, so that it opens anywhere. `device` is as for `Index`.

    Raises
    ------
    ValueError
        If the file is truncated, altered, not a nearkin model, or from a newer release.
    """
    check_device(device)
    name = os.fspath(path)
    open(name, "rb").close()  # so that a missing file gets Python's usual error
    try:
        with safe_open(name, "numpy") as file:
            header = dict(file.metadata() or {})
            _check_format(header, name)
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except (SafetensorError, TypeError, AttributeError) as error:
        raise ValueError(f"{name} is not a nearkin model, or is truncated: {error}") from error
    if header.pop("checksum", None) != checksum(header, tensors):
        raise ValueError(f"{name} is damaged: its checksum does not match its contents.")
    try:
        return restore(decode(json.loads(header["model"]), tensors), device)
    except Exception as error:  # whatever a forged description trips over, it is a bad file
        raise ValueError(f"{name} does not describe a valid model: {error!r}") from error


def _check_format(header: dict[str, str], name: str) -> None:
    version = header.get("version", "")
    if header.get("format") != FORMAT or not version.isdecimal():
        raise ValueError(f"{name} is not a nearkin model.")
    if int(version) > VERSION:
        raise ValueError(
            f"{name} has format version {version}, and this nearkin reads up to {VERSION}. "
            "Upgrade to a newer nearkin."
        )


def checksum(header: dict[str, str], tensors: dict[str, Array]) -> str:
    layout = {name: (tensor.dtype.name, tensor.shape) for name, tensor in tensors.items()}
    digest = hashlib.sha256(json.dumps([header, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].astype(tensors[name].dtype.newbyteorder("<"), copy=False).data)
    return digest.hexdigest()
