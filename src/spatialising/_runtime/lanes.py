"""`Lanes`: eight floats that a kernel holds in one SIMD register.

The solver fits eight models at once, one a lane, for about the price of one. numba vectorises
neither short loops nor ``exp``, so this module teaches it the type. Lanes take arithmetic and a
few NumPy functions, which lets one formula serve both arrays and kernels.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
_EACH_LANE = np.arange(LANES)

_operation: Any = intrinsic(prefer_literal=True)  # kernels call these without the first argument


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int = LANES) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line: stores that straddle two take half as long again."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    first = -memory.ctypes.data % 64
    return np.ndarray(shape, dtype, memory, first)


def fill_lanes(columns: np.ndarray) -> np.ndarray:
    """Up to `LANES` entries along the last axis, with the last one repeated in the spare lanes."""
    return columns.take(_EACH_LANE, axis=-1, mode="clip")


@_operation
def zeros(_: Any, array: Any, count: Any) -> Any:
    """`count` lanes of zeros in the precision of `array`; `count` is a constant."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant_null(signature.return_type)

    return Lanes(array.dtype, count.literal_value)(array, count), build


@_operation
def load(_: Any, array: Any, row: Any, count: Any) -> Any:
    """Row `row` of a C-contiguous array seen as rows of `count` numbers; `count` is a constant."""
    lanes = Lanes(array.dtype, count.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, lanes, args), align=4)

    return (lanes(array, types.uint64, count), build) if array.layout == "C" else None


@_operation
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    """The reverse of `load`, rounding to the array's precision."""
    lanes = Lanes(array.dtype, value.count)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rounded = _convert(context, builder, args[2], value, lanes)
        builder.store(rounded, _address(context, builder, array, lanes, args), align=4)

    return (types.void(array, types.uint64, value), build) if array.layout == "C" else None


@_operation
def largest(_: Any, lanes: Any) -> Any:
    """The largest of the lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "vector.reduce.fmax", args[0], returns=args[0].type.element)

    return lanes.dtype(lanes), build


@_operation
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring ``array[index]`` into the cache. An index out of range does no harm."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        hints = [cgutils.int32_t(hint) for hint in (0, 3, 1)]  # to read, to keep, as data
        kind = ir.FunctionType(ir.VoidType(), [address.type, *(hint.type for hint in hints)])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *hints])

    return types.void(array, types.uint64), build


def _address(context: Any, builder: Any, array: Any, lanes: Lanes, args: Any) -> Any:
    data = context.make_array(array)(context, builder, args[0]).data
    vector = context.get_value_type(lanes)
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [args[1]], source_etype=vector)


def _convert(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    """`value` as `lanes`: a plain number fills them all, and masks stay as they are."""
    empty = ir.Constant(context.get_value_type(lanes), None)
    if not isinstance(kind, Lanes):
        value = context.cast(builder, value, kind, lanes.dtype)
        value = builder.insert_element(empty, value, ir.IntType(32)(0))
        return builder.shuffle_vector(value, empty, _integers(empty)(None))
    if kind.dtype in (lanes.dtype, types.boolean):
        return value
    return (builder.fpext if lanes.dtype == types.float64 else builder.fptrunc)(value, empty.type)


def _integers(x: Any) -> Any:
    return ir.VectorType(ir.IntType(32), x.type.count)


def _call(builder: Any, name: str, *args: Any, returns: Any = None) -> Any:
    bits = 32 if isinstance(args[0].type.element, ir.FloatType) else 64
    kind = ir.FunctionType(returns or args[0].type, [arg.type for arg in args])
    name = f"llvm.{name}.v{args[0].type.count}f{bits}"
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, args, fastmath=("nnan",))


def _define(function: Any, arity: int, build: Callable[..., Any], compares: bool = False) -> None:
    """Make `function` work on lanes, in the higher precision of those it is given."""

    def common(operands: Sequence[Any]) -> Any:
        floats = [x for x in operands if isinstance(x, Lanes) and x.dtype != types.boolean]
        return max(floats, key=lambda lanes: lanes.dtype.bitwidth, default=None)

    def result(*operands: Any) -> Lanes | None:
        lanes = common(operands)
        return Lanes(types.boolean, lanes.count) if lanes and compares else lanes

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes, pairs = common(signature.args), zip(args, signature.args, strict=True)
        return build(builder, *(_convert(context, builder, *pair, lanes) for pair in pairs))

    # numba reads a typer's parameters, so it cannot take *args.
    typers: list[Any] = [
        lambda a: result(a),
        lambda a, b: result(a, b),
        lambda a, b, c: result(a, b, c),
    ]
    type_callable(function)(lambda context: typers[arity - 1])
    operands = [types.Number, Lanes]
    for kinds in np.ndindex((2,) * arity):
        if any(kinds):
            lower_builtin(function, *(operands[kind] for kind in kinds))(lower)


def _polynomial(builder: Any, x: Any, coefficients: Sequence[float]) -> Any:
    value = x.type(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = _call(builder, "fmuladd", value, x, x.type(coefficient))
    return value


def _exp(builder: Any, x: Any, minus: float = 0.0) -> Any:
    """exp(x) − `minus`, for x ≤ 0. Single precision stops at e⁻⁶⁰, short of slow subnormals."""
    constant, integers = x.type, _integers(x)
    if isinstance(x.type.element, ir.DoubleType):
        return _each(builder, "expm1" if minus else "exp", x)
    x = builder.fmul(_maximum(builder, x, constant(-60.0)), constant(1 / math.log(2)))
    whole = _call(builder, "rint", x)
    series = [0.0] + [math.log(2) ** n / math.factorial(n) for n in range(1, 8)]
    fraction = _polynomial(builder, builder.fsub(x, whole), series)
    exponent = builder.add(builder.fptosi(whole, integers), integers(127))
    scale = builder.bitcast(builder.shl(exponent, integers(23)), x.type)
    return _call(builder, "fmuladd", scale, fraction, builder.fsub(scale, constant(minus)))


def _log1p(builder: Any, x: Any) -> Any:
    """log(1 + x), for x ≥ 0."""
    constant, integers = x.type, _integers(x)
    if isinstance(x.type.element, ir.DoubleType):
        return _each(builder, "log1p", x)
    # 1 + x = 2^exponent · m with m within √2 of 1, and log m = 2 atanh((m − 1) / (m + 1)).
    bits = builder.bitcast(builder.fadd(x, constant(1.0)), integers)
    root_half = integers(int(np.float32(0.5**0.5).view(np.int32)))
    exponent = builder.ashr(builder.sub(bits, root_half), integers(23))
    m = builder.bitcast(builder.sub(bits, builder.shl(exponent, integers(23))), x.type)
    is_small = builder.icmp_signed("==", exponent, integers(0))  # then m − 1 is x, unrounded
    excess = builder.select(is_small, x, builder.fsub(m, constant(1.0)))
    ratio = builder.fdiv(excess, builder.fadd(excess, constant(2.0)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / n for n in (1, 3, 5, 7)])
    whole = builder.fmul(builder.sitofp(exponent, x.type), constant(math.log(2)))
    return _call(builder, "fmuladd", ratio, series, whole)


def _each(builder: Any, name: str, x: Any) -> Any:
    """The C library's function of that name, lane by lane."""
    kind = ir.FunctionType(x.type.element, [x.type.element])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    for lane in map(ir.IntType(32), range(x.type.count)):
        value = builder.call(function, [builder.extract_element(x, lane)])
        x = builder.insert_element(x, value, lane)
    return x


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


_define(operator.add, 2, lambda builder, a, b: builder.fadd(a, b))
_define(operator.sub, 2, lambda builder, a, b: builder.fsub(a, b))
_define(operator.mul, 2, lambda builder, a, b: builder.fmul(a, b))
_define(operator.truediv, 2, lambda builder, a, b: builder.fdiv(a, b))
_define(operator.neg, 1, lambda builder, a: builder.fneg(a))
_define(operator.gt, 2, lambda builder, a, b: builder.fcmp_ordered(">", a, b), compares=True)
_define(abs, 1, lambda builder, a: _call(builder, "fabs", a))
_define(np.sqrt, 1, lambda builder, a: _call(builder, "sqrt", a))
_define(np.where, 3, lambda builder, mask, a, b: builder.select(mask, a, b))
_define(np.maximum, 2, _maximum)
_define(np.minimum, 2, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define(np.exp, 1, _exp)
_define(np.expm1, 1, lambda builder, a: _exp(builder, a, minus=1.0))
_define(np.log1p, 1, _log1p)
