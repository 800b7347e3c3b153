"""A row of float32 as one value inside numba kernels, and telling the processor which row comes next.

Loops over rows of 20 to 100 numbers spend most of their time in the scalar tail that the compiler leaves.
A `Lanes` is a row held as LLVM vectors (100 numbers are six of 16 and one of 4), which LLVM maps to whatever
registers the machine has. Widths must be compile-time constants, so kernels are built for each size.
Nothing here checks bounds.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from tkgrl._utils.arrays import Floats

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FUSE = ("contract",)  # Allows fused multiply-adds and nothing else, so NaN still spreads.
_WIDEST = 16
SCANNED = 16  # Whole numbers that `count_below` compares at once.


class Lanes(types.Type):
    def __init__(self, width: int) -> None:
        # Powers of two only: LLVM takes any other vector apart whenever it crosses a branch.
        sizes = [_WIDEST] * (width // _WIDEST) + [size for size in (8, 4, 2, 1) if width & size]
        self.storage = ir.LiteralStructType([ir.VectorType(_FLOAT, size) for size in sizes])
        super().__init__(f"Lanes({width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, kind.storage)


def _unpack(builder: Any, lanes: Any) -> list[Any]:
    return [builder.extract_value(lanes, i) for i in range(len(lanes.type.elements))]


def _pack(builder: Any, vectors: Iterable[Any]) -> Any:
    return cgutils.make_anonymous_struct(builder, list(vectors))


def _constant(like: Any, element: Any, value: float) -> Any:
    if isinstance(like.type, ir.VectorType):
        return ir.VectorType(element, like.type.count)([element(value)] * like.type.count)
    return element(value)


def _repeated(builder: Any, vector: Any, number: Any) -> Any:
    """A `vector` with `number` in every lane."""
    blank = vector(ir.Undefined)
    first = builder.insert_element(blank, number, _INT(0))
    return builder.shuffle_vector(first, blank, _constant(blank, _INT, 0))


def _is_table(kind: Any) -> bool:
    return isinstance(kind, types.Array) and (kind.dtype, kind.ndim, kind.layout) == (types.float32, 2, "C")


def _addresses(context: Any, builder: Any, signature: Any, arguments: Any, lanes: Lanes) -> list[Any]:
    """Where each vector of `lanes` lies, for arguments that begin with a table, a row and a column."""
    table = context.make_array(signature.args[0])(context, builder, arguments[0])
    where = [context.cast(builder, arguments[i], signature.args[i], types.intp) for i in (1, 2)]
    start, addresses = cgutils.get_item_pointer(context, builder, signature.args[0], table, where), []
    for vector in lanes.storage.elements:
        addresses.append(builder.bitcast(start, vector.as_pointer()))
        start = builder.gep(start, [_INT(vector.count)])
    return addresses


@intrinsic(prefer_literal=True)
def load(_typing: Any, table: Any, row: Any, column: Any, width: Any) -> Any:
    """`table[row, column : column + width]`."""
    if not _is_table(table) or not isinstance(width, types.IntegerLiteral):
        return None
    lanes = Lanes(width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = _addresses(context, builder, signature, arguments, lanes)
        return _pack(builder, (builder.load(address, align=4) for address in addresses))

    return lanes(table, row, column, width), generate


def _writer(add: bool) -> Any:
    @intrinsic
    def write(_typing: Any, table: Any, row: Any, column: Any, value: Any) -> Any:
        if not _is_table(table) or not isinstance(value, Lanes):
            return None

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            addresses = _addresses(context, builder, signature, arguments, value)
            for address, vector in zip(addresses, _unpack(builder, arguments[3]), strict=True):
                new = builder.fadd(builder.load(address, align=4), vector, flags=_FUSE) if add else vector
                builder.store(new, address, align=4)

        return types.void(table, row, column, value), generate

    return write


store = _writer(add=False)  # store(table, row, column, lanes)


add_to = _writer(add=True)


@intrinsic
def total(_typing: Any, value: Any) -> Any:
    """The sum of the lanes, or of a tuple of them."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def halved(vector: Any) -> Any:
            size = vector.type.count // 2
            masks = (ir.VectorType(_INT, size)([_INT(first + i) for i in range(size)]) for first in (0, size))
            return builder.fadd(*(builder.shuffle_vector(vector, vector, mask) for mask in masks))

        rows = arguments if isinstance(value, Lanes) else cgutils.unpack_tuple(builder, arguments[0])
        vectors = [vector for row in rows for vector in _unpack(builder, row)]
        running, *others = sorted(vectors, key=lambda vector: -vector.type.count)
        for vector in others:
            while running.type.count > vector.type.count:
                running = halved(running)
            running = builder.fadd(running, vector, flags=_FUSE)
        while running.type.count > 1:
            running = halved(running)
        return builder.extract_element(running, _INT(0))

    return types.float32(value), generate


def _exp(builder: Any, x: Any) -> Any:
    """e ** x to float32 precision as 2 ** n times a Taylor series, without a call, for x clamped to +-87."""

    def times_plus(left: Any, right: Any, constant: float) -> Any:
        return builder.fadd(
            builder.fmul(left, right, flags=_FUSE), _constant(x, _FLOAT, constant), flags=_FUSE
        )

    for comparison, bound in ((">", 87.0), ("<", -87.0)):
        limit = _constant(x, _FLOAT, bound)
        x = builder.select(builder.fcmp_ordered(comparison, x, limit), limit, x)
    shift = 1.5 * 2**23  # Adding it rounds to a whole number, and leaves that in the low bits.
    shifted = times_plus(x, _constant(x, _FLOAT, 1 / math.log(2)), shift)
    whole = builder.fsub(shifted, _constant(x, _FLOAT, shift))
    rest = builder.fsub(x, builder.fmul(whole, _constant(x, _FLOAT, math.log(2)), flags=_FUSE), flags=_FUSE)
    series = _constant(x, _FLOAT, 1 / math.factorial(6))
    for power in range(5, -1, -1):
        series = times_plus(series, rest, 1 / math.factorial(power))
    bias = _constant(x, _INT, 127)
    exponent = builder.shl(builder.add(builder.bitcast(shifted, bias.type), bias), _constant(x, _INT, 23))
    return builder.fmul(series, builder.bitcast(exponent, x.type))


def _sigmoid(builder: Any, x: Any) -> Any:
    one = _constant(x, _FLOAT, 1.0)
    return builder.fdiv(one, builder.fadd(one, _exp(builder, builder.fneg(x))))


def _rough_log2(builder: Any, x: Any) -> Any:
    """log2(x) for x from 1, exact at powers of two and straight between them: its bits, read as a number."""
    one = _constant(x, _INT, 127 << 23)
    bits = builder.sitofp(builder.sub(builder.bitcast(x, one.type), one), x.type)
    return builder.fmul(bits, _constant(x, _FLOAT, 2**-23))


def _elementwise(emit: Callable[[Any, Any], Any]) -> Any:
    """A function of lanes, or of one float32."""

    @intrinsic
    def apply(_typing: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            if value == types.float32:
                return emit(builder, arguments[0])
            return _pack(builder, (emit(builder, vector) for vector in _unpack(builder, arguments[0])))

        return (value(value), generate) if isinstance(value, Lanes) or value == types.float32 else None

    return apply


exp = _elementwise(_exp)


sigmoid = _elementwise(_sigmoid)


rough_log2 = _elementwise(_rough_log2)


def _define(function: Callable[..., Any], instruction: str) -> None:
    """Make an operator work between lanes of one width, and between lanes and a number."""

    def result(left: Any, right: Any) -> Any:
        kinds = {kind for kind in (left, right) if not isinstance(kind, types.Number)}
        return kinds.pop() if len(kinds) == 1 and Lanes in (type(left), type(right)) else None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def vectors(kind: Any, value: Any) -> list[Any]:
            if isinstance(kind, Lanes):
                return _unpack(builder, value)
            number = context.cast(builder, value, kind, types.float32)
            return [_repeated(builder, vector, number) for vector in signature.return_type.storage.elements]

        pairs = zip(*map(vectors, signature.args, arguments), strict=True)
        return _pack(builder, (getattr(builder, instruction)(*pair, flags=_FUSE) for pair in pairs))

    type_callable(function)(lambda context: result)
    for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *operands)(generate)


_define(operator.add, "fadd")


_define(operator.sub, "fsub")


_define(operator.mul, "fmul")


def plain_exp(x: Floats) -> Floats:
    """`exp` in NumPy."""
    return np.exp(np.clip(x, -87, 87))


def plain_rough_log2(x: Floats) -> Floats:
    """`rough_log2` in NumPy."""
    fraction, exponent = np.frexp(x)
    return exponent - 2 + 2 * fraction


@intrinsic
def count_below(_typing: Any, array: Any, first: Any, size: Any, bound: Any) -> Any:
    """How many of `array[first : first + size]`, int32, are below `bound`. It reads `SCANNED` of them."""
    if array.dtype != types.int32:
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        size, bound = (context.cast(builder, arguments[i], signature.args[i], types.int32) for i in (2, 3))
        vector = ir.VectorType(_INT, SCANNED)
        items = builder.load(builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer()), align=4)
        bounds = _repeated(builder, vector, bound)
        are_below = builder.bitcast(builder.icmp_signed("<", items, bounds), ir.IntType(SCANNED))
        in_range = builder.sub(builder.shl(_INT(1), size), _INT(1))
        return builder.ctpop(builder.and_(builder.zext(are_below, _INT), in_range))

    return types.int32(array, first, size, bound), generate


@intrinsic
def prefetch(_typing: Any, array: Any, item: Any) -> Any:
    """Ask for `array[item]` to be brought into the cache. It may lie past the end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])  # To read, into every level, as data.
        return context.get_dummy_value()

    return types.void(array, item), generate
