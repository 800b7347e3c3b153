"""A kernel's loop, shared out over numba's threads.

`numba.prange` does the same, but compiles a kernel three times over, which took most of a first command.
Here a kernel is compiled once, and the threads call it again, each for its own turns of the loop.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

_WORD, _BYTES = ir.IntType(64), ir.IntType(8).as_pointer()


@intrinsic
def turns(_typing: Any, count: Any, share: Any) -> Any:
    """This thread's part of `range(count)`. It may occur once in a kernel, and all work must be in its loop.

    `share` is the kernel's last argument. Its caller gives minus the number of threads, and each thread is
    given `first << 32 | end`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        count, share = context.cast(builder, arguments[0], signature.args[0], types.int64), arguments[1]
        with builder.if_then(builder.icmp_signed("<", share, _WORD(-1))):
            _call_in_threads(builder, count, builder.neg(share))
            context.call_conv.return_value(builder, context.get_dummy_value())
        alone, own = (
            builder.icmp_signed("<", share, _WORD(0)),
            context.make_helper(builder, signature.return_type),
        )
        own.start = builder.select(alone, _WORD(0), builder.lshr(share, _WORD(32)))
        own.stop = builder.select(alone, count, builder.and_(share, _WORD(2**32 - 1)))
        own.step = _WORD(1)
        return own._getvalue()

    return types.range_state64_type(count, types.int64), generate


def _call_in_threads(builder: Any, count: Any, threads: Any) -> None:
    """Have numba's threading layer call the function that is being built, as it would a ufunc's loop."""

    def address(value: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, value), _BYTES)

    kernel = builder.function  # Its first two arguments are for its result and its exception.
    given = cgutils.make_anonymous_struct(builder, [count, threads, *kernel.args[2:-1]])
    kind = ir.FunctionType(ir.VoidType(), [_BYTES] * 5 + [_WORD] * 3)
    parallel_for = cgutils.get_or_insert_function(builder.module, kind, "numba_parallel_for")
    # One array with an item for each thread, at address 0 and with a stride of 1: an address is a number.
    array = map(address, (_WORD(0), threads, _WORD(1)))
    loop = builder.bitcast(_loop_of(kernel, given.type), _BYTES)
    builder.call(parallel_for, [loop, *array, address(given), _WORD(0), _WORD(1), threads])


def _loop_of(kernel: Any, given: Any) -> Any:
    """`loop(addresses, sizes, strides, given)`, which calls `kernel` for its share of the turns."""
    kind = ir.FunctionType(ir.VoidType(), [_WORD.as_pointer()] * 3 + [given.as_pointer()])
    loop = ir.Function(kernel.module, kind, f"{kernel.name}.loop")
    loop.linkage = "internal"
    builder = ir.IRBuilder(loop.append_basic_block())
    thread, size, _, packed = map(builder.load, loop.args)
    count, threads, *arguments = cgutils.unpack_tuple(builder, packed)
    first, end = (
        builder.sdiv(builder.mul(own, count), threads) for own in (thread, builder.add(thread, size))
    )
    unused = [builder.alloca(pointer.type.pointee) for pointer in kernel.args[:2]]
    builder.call(kernel, [*unused, *arguments, builder.or_(builder.shl(first, _WORD(32)), end)])
    builder.ret_void()
    return loop


@intrinsic(prefer_literal=True)
def scratch(_typing: Any, size: Any) -> Any:
    """An array of so many unset uint64, on the thread's own stack. A shared kernel cannot allocate."""
    if not isinstance(size, types.IntegerLiteral):
        return None
    kind = types.Array(types.uint64, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, items = context.make_array(kind)(context, builder), size.literal_value
        room = cgutils.alloca_once(builder, _WORD, items)
        layout = {"shape": [_WORD(items)], "strides": [_WORD(8)], "itemsize": _WORD(8)}
        context.populate_array(array, data=room, meminfo=None, **layout)
        return array._getvalue()

    return kind(size), generate
