"""Compilation settings, and short vectors for the loops that LLVM does not vectorise by itself.

Vectors are plain LLVM types, so they compile for any processor. `load` and `store` check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic, models, overload, register_model

LANES = 16  # 32-bit values in a cache line

_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "nsz"}, "error_model": "numpy", "nogil": True}


def kernel(function: Callable[..., Any], parallel: bool = False) -> Any:
    try:
        return numba.njit(cache=True, parallel=parallel, **_OPTIONS)(function)
    except RuntimeError:
        # Neither the package nor the user's cache folder is writable: compile in each process.
        return numba.njit(parallel=parallel, **_OPTIONS)(function)


def helper(function: Callable[..., Any]) -> Any:
    options: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, **_OPTIONS}
    return numba.njit(**options)(function)


@helper
def aligned_zeros(size: int, dtype: Any) -> np.ndarray:
    room = np.zeros(size + LANES, dtype)
    skip = -np.int64(room.ctypes.data) // 4 % LANES
    return room[skip : skip + size]


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _pointer(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), context.get_value_type(vector).as_pointer())


def _load(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    """`lanes` elements of a contiguous array, from a flat index."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(array.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, signature, args, vector)
        return builder.load(pointer, align=4, typ=context.get_value_type(vector))

    return vector(array, types.intp, lanes), generate


def _store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, signature, args, vector), align=4)

    return types.void(array, types.intp, vector), generate


def _rotate(_: Any, vector: Any, by: Any) -> Any:
    """Move lane `by` to the front."""
    if not isinstance(by, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        order = [(lane + by.literal_value) % vector.lanes for lane in range(vector.lanes)]
        return builder.shuffle_vector(args[0], args[0], ir.VectorType(ir.IntType(32), vector.lanes)(order))

    return vector(vector, by), generate


rotate: Any = intrinsic(prefer_literal=True)(_rotate)
load: Any = intrinsic(prefer_literal=True)(_load)
store: Any = intrinsic(_store)


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))


def _define(operation: Any, on_integers: str, on_floats: str) -> None:
    """Overload an operator for a vector with a vector or a scalar."""

    def typed(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            a, b = args
            if not isinstance(right, Vector):
                b = broadcast(builder, b, left.lanes)
            if isinstance(left.dtype, types.Integer):
                return getattr(builder, on_integers)(a, b)
            return getattr(builder, on_floats)(a, b, flags=("contract",))

        return left(left, left if isinstance(right, Vector) else left.dtype), generate

    apply: Any = intrinsic(typed)

    @overload(operation)
    def _(left, right):  # type: ignore[no-untyped-def]  # numba compares the two signatures, annotations included
        return (lambda left, right: apply(left, right)) if isinstance(left, Vector) else None


_define(operator.add, "add", "fadd")
_define(operator.sub, "sub", "fsub")
_define(operator.mul, "mul", "fmul")
_define(operator.xor, "xor", "")
