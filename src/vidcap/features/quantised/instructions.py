"""The vector instructions that the integer kernels need beyond arithmetic. Those that multiply are AVX2's."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from vidcap.features.cpu_jit import LANES, Vector, broadcast

_FLOATS, _INTEGERS = Vector(types.float32, LANES), Vector(types.int32, LANES)
_BYTE, _SHORT, _INT, _FLOAT = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.FloatType()


def _call(builder: Any, name: str, result: Any, *args: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in args])
    return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, kind, name), args, **options)


def _as(builder: Any, vector: Any, element: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(element, LANES * 32 // element.width))


def _avx2(builder: Any, name: str, element: Any, *args: Any) -> Any:
    """One of AVX2's instructions, on each half of the vectors."""

    def lanes(start: int, count: int) -> Any:
        return ir.VectorType(_INT, count)(list(range(start, start + count)))

    count, result = args[0].type.count // 2, ir.VectorType(element, 256 // element.width)
    halves = [[builder.shuffle_vector(each, each, lanes(at, count)) for each in args] for at in (0, count)]
    low, high = (_call(builder, f"llvm.x86.avx2.{name}", result, *half) for half in halves)
    return builder.shuffle_vector(low, high, lanes(0, 2 * result.count))


def _add_byte_products(_: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Multiply an integer's four bytes with those of each lane. Two products go to each half of the lane's sum."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        factors = (_as(builder, each, _BYTE) for each in (broadcast(builder, args[1], LANES), args[2]))
        pairs = _avx2(builder, "pmadd.ub.sw", _SHORT, *factors)
        return _as(builder, builder.add(_as(builder, args[0], _SHORT), pairs), _INT)

    return _INTEGERS(_INTEGERS, types.int32, _INTEGERS), generate


def _add_short_products(_: Any, sums: Any, left: Any, right: Any) -> Any:
    """Multiply an integer's two halves with those of each lane, and add both products to the lane's sum."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        factors = (_as(builder, each, _SHORT) for each in (broadcast(builder, args[1], LANES), args[2]))
        return builder.add(args[0], _avx2(builder, "pmadd.wd", _INT, *factors))

    return _INTEGERS(_INTEGERS, types.int32, _INTEGERS), generate


def _to_floats(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(args[0], context.get_value_type(_FLOATS))

    return _FLOATS(_INTEGERS), generate


def _truncate(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fptosi(args[0], context.get_value_type(_INTEGERS))

    return _INTEGERS(_FLOATS), generate


def _larger(_: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), *args)

    return _FLOATS(_FLOATS, _FLOATS), generate


def _total(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{LANES}f32"
        return _call(builder, name, _FLOAT, _FLOAT(0), args[0], fastmath=("reassoc", "nsz"))

    return types.float32(_FLOATS), generate


def _largest(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.vector.reduce.fmax.v{LANES}f32", _FLOAT, args[0], fastmath=("nnan", "nsz"))

    return types.float32(_FLOATS), generate


def _filled(_: Any, scalar: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return broadcast(builder, args[0], LANES)

    return Vector(scalar, LANES)(scalar), generate


filled: Any = intrinsic(_filled)
add_byte_products: Any = intrinsic(_add_byte_products)
add_short_products: Any = intrinsic(_add_short_products)
to_floats: Any = intrinsic(_to_floats)
truncate: Any = intrinsic(_truncate)
larger: Any = intrinsic(_larger)
total: Any = intrinsic(_total)
largest: Any = intrinsic(_largest)
