"""A disk cache for compiled kernels that is never stale and never fatal.

Numba's own cache misses edits to helpers in other files, fails where it cannot write or finds a
truncated entry, and shares one index file between processes that compile at the same time. Here
an entry is one checksummed file, named after everything that its machine code depends on.
"""

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

PACKAGE = Path(__file__).parent.parent
SHARED_HELPERS = (PACKAGE / "_runtime", PACKAGE / "metrics", PACKAGE / "search")
CHECKSUM_BYTES = hashlib.sha256().digest_size


def source_digest(folder: Path) -> str:
    sources = b"".join(path.read_bytes() for path in sorted(folder.rglob("*.py")))
    return hashlib.sha256(sources).hexdigest()


_digest_at_import = functools.cache(source_digest)


def cache_folder() -> Path:
    return Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_dir("nearkin", appauthor=False))


class KernelCache(NullCache):  # type: ignore[misc]
    """The entries of one kernel, whose helpers are in its own folder or a shared one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"{function.__module__}.{function.__qualname__}"
        self.sources = (*SHARED_HELPERS, Path(function.__code__.co_filename).parent)
        self.digests = list(map(_digest_at_import, self.sources))

    def entry(self, signature: Any, context: Any) -> Path:
        ingredients = (
            self.digests,
            [str(argument) for argument in signature],
            context.codegen().magic_tuple(),
            (sys.version, numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK),
        )
        digest = hashlib.sha256(repr(ingredients).encode()).hexdigest()
        return cache_folder() / f"{self.name}-{digest[:32]}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        stored = b""
        with contextlib.suppress(OSError):
            stored = self.entry(signature, context).read_bytes()
        checksum, payload = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
        if hashlib.sha256(payload).digest() != checksum:
            logging.getLogger("nearkin.compiling").info("Compiling %s", self.name)
            return None
        # Numba's cache would first load all that its compiler knows, for a third of a second. Only
        # code that allocates needs any of it, and kernels do not.
        return CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        path = self.entry(signature, compiled.target_context)
        payload = dumps(compiled._reduce())
        with contextlib.suppress(OSError):  # without a cache, the next process compiles again
            if self.digests != list(map(source_digest, self.sources)):  # an upgrade came between
                return
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
                draft.write(hashlib.sha256(payload).digest() + payload)
            os.replace(draft.name, path)
