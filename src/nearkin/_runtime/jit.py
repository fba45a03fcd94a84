"""The decorators that compile: `kernel` for entry points, `helper` and `methods` for their parts.

Compiled code neither allocates nor counts references, so handing an array to a helper is free.
Nothing is compiled with fast-math: arithmetic gives the same bits on every processor.
"""

import contextlib
import ctypes
import functools
import gc
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.extending import overload_method, register_jitable
from numpy.typing import NDArray

from nearkin._runtime.cache import KernelCache

Array: TypeAlias = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

OPTIONS = {"_nrt": False, "fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True}
INLINED = {**OPTIONS, "forceinline": True}

# Indexing with an unsigned integer spares the test for a negative one. A signed variable that
# starts as a plain 0 would make Numba compile its helpers twice, once for the literal.
unsigned: Callable[[Any], int] = cast(Any, np.uintp)
signed: Callable[[Any], int] = cast(Any, np.intp)

_method_names: set[str] = set()


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Looking for cycles among the compiler's objects would take a tenth of its time."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def kernel(function: Function) -> Function:
    """Compile a function on first use, keep it on disk, and run it without the GIL."""
    dispatcher = numba.njit(nogil=True, **OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    dispatcher.compile = _without_collecting()(dispatcher.compile)
    return cast(Function, dispatcher)


def bind(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    """Fix a kernel's arguments. The call then skips finding their types, most of a short one."""
    types = tuple(map(numba.typeof, arguments))
    return functools.partial(cast(Any, function).compile(types), *arguments)


def helper(function: Function) -> Function:
    """Let kernels call a function, inlined."""
    return cast(Function, register_jitable(**INLINED)(function))


def subroutine(function: Function) -> Function:
    """Let kernels call a function that is too long or too rare to inline."""
    return cast(Function, register_jitable(**OPTIONS)(function))


def methods(cls: Class) -> Class:
    """Let kernels call the methods of a named tuple, inlined.

    The tuple's class is part of a kernel's signature, so one kernel serves every metric, screen or
    collector at no cost in the loop. Methods of one name need the same parameters in all classes,
    no field of any tuple may have a method's name, and a class needs a name of its own and a field.
    """
    for name, function in vars(cls).items():
        if inspect.isfunction(function) and not name.startswith("_") and name not in _method_names:
            _method_names.add(name)
            _register_method(name, function)
    return cls


def _register_method(name: str, model: Callable[..., Any]) -> None:
    @functools.wraps(model)
    def find(owner: Any, *_: Any) -> Any:
        return getattr(owner.instance_class, name, None)

    overload_method(numba.types.BaseNamedTuple, name, jit_options=INLINED)(find)


def frozen(array: Array) -> Array:
    """Return a read-only view, so that writable and read-only input share one compiled kernel."""
    if not array.flags.writeable:
        return array
    view = array.view()
    view.setflags(write=False)
    return view


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """Allocate from the start of a cache line, so that no vector access straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= 4096:  # finding the address would cost more than it saves
        return np.empty(shape, dtype)
    spare = np.empty(size + 64, np.uint8)
    return np.ndarray(
        shape, dtype, spare, -ctypes.addressof(ctypes.c_char.from_buffer(spare.data)) % 64
    )
