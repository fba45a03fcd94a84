"""The Numba type of a vector, and what its operations share.

A vector may be wider than a register. LLVM splits it, so one kernel serves every processor.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import RequireLiteralValue
from numba.extending import intrinsic, models, register_model

Lanes: TypeAlias = Any
"""In a kernel's annotations: a vector, or a scalar where the operation takes either."""

I1, I8, I16, I32, I64 = (ir.IntType(width) for width in (1, 8, 16, 32, 64))


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = types.unliteral(dtype), lanes
        super().__init__(f"Vector({self.dtype} x {lanes})")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def operation(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Declare an intrinsic whose lane counts are compile-time constants."""
    declared: Callable[..., Any] = intrinsic(prefer_literal=True)(typer)
    return declared


def constant(kind: Any) -> int:
    if not isinstance(kind, types.IntegerLiteral):
        raise RequireLiteralValue("A count of lanes must be a constant.")
    return int(kind.literal_value)


def lane_type(kind: Any) -> Any:
    return kind.dtype if isinstance(kind, Vector) else types.unliteral(kind)


def with_lane_type(kind: Any, dtype: Any) -> Any:
    return Vector(dtype, kind.lanes) if isinstance(kind, Vector) else dtype


def common_type(*kinds: Any) -> Any:
    """Return the type in which operands meet: scalars take on the type of a vector."""
    return next((kind for kind in kinds if isinstance(kind, Vector)), types.unliteral(kinds[0]))


def coerce(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    if isinstance(source, Vector):
        if source != target:
            raise TypeError(f"{source} and {target} do not mix")
        return value
    scalar = context.cast(builder, value, source, lane_type(target))
    return repeat(builder, scalar, target.lanes) if isinstance(target, Vector) else scalar


def repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    return pick(builder, builder.insert_element(empty, scalar, I32(0)), [0] * lanes)


def pick(builder: Any, value: Any, lanes: Iterable[int], second: Any = None) -> Any:
    chosen = list(lanes)
    pattern = ir.Constant(ir.VectorType(I32, len(chosen)), chosen)
    return builder.shuffle_vector(value, value if second is None else second, pattern)


def join(builder: Any, parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    left, right = join(builder, parts[: len(parts) // 2]), join(builder, parts[len(parts) // 2 :])
    return pick(builder, left, range(2 * left.type.count), right)


def call(builder: Any, name: str, result: Any, arguments: Sequence[Any]) -> Any:
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), arguments)


def suffix(kind: Any) -> str:
    """Spell an LLVM type as the names of overloaded intrinsics do."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return str(kind.intrinsic_name)


def call_generic(builder: Any, name: str, *arguments: Any) -> Any:
    kind = arguments[0].type
    return call(builder, f"llvm.{name}.{suffix(kind)}", kind, arguments)
