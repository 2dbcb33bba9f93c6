"""Single machine instructions that Numba has no name for. None checks bounds."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_PAIR = ir.VectorType(_INT64, 2)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _add_pair(typing: Any, sums: Any, pair_index: Any, first: Any, second: Any) -> Any:
    """Adds two int64 to a pair of a contiguous int64 array, as one vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        index = builder.shl(args[1], _INT64(1))
        address = _address(context, builder, signature.args[0], args[0], index)
        address = builder.bitcast(address, _PAIR.as_pointer())
        pair = builder.insert_element(ir.Constant(_PAIR, None), args[2], _INT32(0))
        pair = builder.insert_element(pair, args[3], _INT32(1))
        builder.store(builder.add(builder.load(address, align=8), pair), address, align=8)

    return types.void(sums, types.uint64, types.int64, types.int64), generate


def _prefetch(typing: Any, array: Any, flat_index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature.args[0], *args)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, keep_close, data = _INT32(0), _INT32(3), _INT32(1)
        builder.call(
            function, [builder.bitcast(address, cgutils.voidptr_t), read, keep_close, data]
        )

    return types.void(array, types.uint64), generate


def _bits_of(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], _INT64)

    return types.int64(types.float64), generate


def _float_of(typing: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.DoubleType())

    return types.float64(types.int64), generate


def _trailing_zeros(typing: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


def _pick(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A conditional move. LLVM would turn a plain one that waits for a load into a branch."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        picked = builder.select(*args)
        picked.set_metadata("unpredictable", builder.module.add_metadata([]))
        return picked

    return types.int64(types.boolean, types.int64, types.int64), generate


add_pair = intrinsic(_add_pair)
prefetch = intrinsic(_prefetch)
bits_of = intrinsic(_bits_of)
float_of = intrinsic(_float_of)
trailing_zeros = intrinsic(_trailing_zeros)
pick = intrinsic(_pick)
