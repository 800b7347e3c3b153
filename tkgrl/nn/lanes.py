"""A row of float32 as one value inside numba kernels.

Loops over rows of 20 to 100 numbers spend most of their time in the scalar tail that the compiler leaves.
A `Lanes` is an LLVM vector of exactly the row's width, which LLVM splits into whatever registers the
machine has. Widths must be compile-time constants, so kernels are built by a factory for each size.
Nothing here checks bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FUSE = ("contract",)  # Allows fused multiply-adds and nothing else, so NaN still spreads.


class Lanes(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Lanes({width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(_FLOAT, kind.width))


def _is_table(kind: Any) -> bool:
    return isinstance(kind, types.Array) and (kind.dtype, kind.ndim, kind.layout) == (types.float32, 2, "C")


def _address(context: Any, builder: Any, signature: Any, arguments: Any, width: int) -> Any:
    table = context.make_array(signature.args[0])(context, builder, arguments[0])
    where = [context.cast(builder, arguments[i], signature.args[i], types.intp) for i in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, signature.args[0], table, where)
    return builder.bitcast(pointer, ir.VectorType(_FLOAT, width).as_pointer())


@intrinsic(prefer_literal=True)
def load(_typing: Any, table: Any, row: Any, column: Any, width: Any) -> Any:
    """`table[row, column : column + width]`."""
    if not _is_table(table) or not isinstance(width, types.IntegerLiteral):
        return None
    lanes = Lanes(width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, lanes.width)
        return builder.load(address, align=4, typ=ir.VectorType(_FLOAT, lanes.width))

    return lanes(table, row, column, width), generate


@intrinsic
def store(_typing: Any, table: Any, row: Any, column: Any, value: Any) -> Any:
    """`table[row, column : column + width] = value`."""
    if not _is_table(table) or not isinstance(value, Lanes):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments, value.width), align=4)

    return types.void(table, row, column, value), generate


@intrinsic
def add_to(_typing: Any, table: Any, row: Any, column: Any, value: Any) -> Any:
    """`table[row, column : column + width] += value`."""
    if not _is_table(table) or not isinstance(value, Lanes):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, value.width)
        old = builder.load(address, align=4, typ=arguments[3].type)
        builder.store(builder.fadd(old, arguments[3], flags=_FUSE), address, align=4)

    return types.void(table, row, column, value), generate


@intrinsic
def total(_typing: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_FLOAT, [_FLOAT, arguments[0].type])
        name = f"llvm.vector.reduce.fadd.v{value.width}f32"
        reduce = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(reduce, [_FLOAT(-0.0), arguments[0]], fastmath=("reassoc", *_FUSE))

    return types.float32(value), generate


def _constant(like: Any, element: Any, value: float) -> Any:
    if isinstance(like.type, ir.VectorType):
        return ir.VectorType(element, like.type.count)([element(value)] * like.type.count)
    return element(value)


def _exp(builder: Any, x: Any) -> Any:
    """e ** x to float32 precision as 2 ** n times a Taylor series, without a call, for x clamped to +-87."""
    for comparison, bound in ((">", 87.0), ("<", -87.0)):
        limit = _constant(x, _FLOAT, bound)
        x = builder.select(builder.fcmp_ordered(comparison, x, limit), limit, x)
    # Adding 1.5 * 2 ** 23 rounds to a whole number, and leaves it in the low bits.
    shift = _constant(x, _FLOAT, 1.5 * 2**23)
    shifted = builder.fadd(builder.fmul(x, _constant(x, _FLOAT, 1 / math.log(2)), flags=_FUSE), shift, flags=_FUSE)
    whole = builder.fmul(builder.fsub(shifted, shift), _constant(x, _FLOAT, math.log(2)), flags=_FUSE)
    rest = builder.fsub(x, whole, flags=_FUSE)
    series = _constant(x, _FLOAT, 1 / math.factorial(6))
    for power in range(5, -1, -1):
        term = _constant(x, _FLOAT, 1 / math.factorial(power))
        series = builder.fadd(builder.fmul(series, rest, flags=_FUSE), term, flags=_FUSE)
    bias = _constant(x, _INT, 127)
    exponent = builder.shl(builder.add(builder.bitcast(shifted, bias.type), bias), _constant(x, _INT, 23))
    return builder.fmul(series, builder.bitcast(exponent, x.type))


@intrinsic
def exp(_typing: Any, value: Any) -> Any:
    """The exponential of lanes or of one float32."""
    if not isinstance(value, Lanes) and value != types.float32:
        return None
    return value(value), lambda context, builder, signature, arguments: _exp(builder, arguments[0])


@intrinsic
def sigmoid(_typing: Any, value: Any) -> Any:
    """The logistic function of lanes or of one float32."""
    if not isinstance(value, Lanes) and value != types.float32:
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        one = _constant(arguments[0], _FLOAT, 1.0)
        return builder.fdiv(one, builder.fadd(one, _exp(builder, builder.fneg(arguments[0]))))

    return value(value), generate


def _define(function: Callable[..., Any], instruction: str) -> None:
    """Make an operator work between lanes of one width, and between lanes and a number."""

    def result(left: Any, right: Any) -> Any:
        kinds = {kind for kind in (left, right) if not isinstance(kind, types.Number)}
        return kinds.pop() if len(kinds) == 1 and Lanes in (type(left), type(right)) else None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        blank = ir.VectorType(_FLOAT, signature.return_type.width)(ir.Undefined)
        operands = []
        for kind, value in zip(signature.args, arguments, strict=True):
            if not isinstance(kind, Lanes):
                first = builder.insert_element(blank, context.cast(builder, value, kind, types.float32), _INT(0))
                value = builder.shuffle_vector(first, blank, _constant(blank, _INT, 0))
            operands.append(value)
        return getattr(builder, instruction)(*operands, flags=_FUSE)

    type_callable(function)(lambda context: result)
    for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *operands)(generate)


for _function, _instruction in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _define(_function, _instruction)
