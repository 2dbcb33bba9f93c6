"""What lets one skeleton serve every fold: a state is a tuple of any length and types.

`fold` is a string known at compile time. A plug-in passed as a function could not be cached on
disk. Nothing here checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sparkml_gpu.devices.cpu.reductions.folds import PLUG_INS

MAX_LANES = 4096

_INT64 = ir.IntType(64)


def _plugged(typing: Any, function: Any, given: Any, wanted: Any) -> Any:
    """Calls `function` on all but the first of `given`, cast to `wanted`, for a new state."""
    callee = types.Dispatcher(function)
    inner = callee.get_call_type(typing, wanted, {})

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        casts = zip(args[1:], given[1:], inner.args, strict=True)
        values = [context.cast(builder, *cast) for cast in casts]
        result = context.get_function(callee, inner)(builder, values)
        return context.cast(builder, result, inner.return_type, given[1])

    return given[1](*given), generate


def _step(typing: Any, fold: Any, state: Any, x: Any, y: Any, place: Any) -> Any:
    wanted = (state, state[0], state[0], types.int64)
    return _plugged(typing, PLUG_INS[fold.literal_value][0], (fold, state, x, y, place), wanted)


def _merge(typing: Any, fold: Any, a: Any, b: Any) -> Any:
    return _plugged(typing, PLUG_INS[fold.literal_value][1], (fold, a, b), (a, a))


def _new_lanes(typing: Any, like: Any) -> Any:
    """Room for MAX_LANES states on the stack, where LLVM knows that no array overlaps them."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        room = cgutils.alloca_once(builder, _INT64, size=len(like) * MAX_LANES)
        room.align = 64
        return builder.bitcast(room, cgutils.voidptr_t)

    return types.voidptr(like), generate


def _slots(context: Any, builder: Any, holder: Any, like: Any, value: Any, index: Any) -> Any:
    """The address and stored type of each slot, in lanes or in a (slots, outputs) array."""
    for slot, kind in enumerate(like):
        if holder == types.voidptr:
            start = builder.gep(value, [_INT64(slot * MAX_LANES * 8)], inbounds=True)
            start = builder.bitcast(start, context.get_data_type(kind).as_pointer())
            yield builder.gep(start, [index], inbounds=True), kind
        else:
            array = context.make_array(holder)(context, builder, value)
            where = [_INT64(slot), index]
            yield cgutils.get_item_pointer(context, builder, holder, array, where), holder.dtype


def _load(typing: Any, holder: Any, index: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        slots = _slots(context, builder, holder, like, args[0], args[1])
        values = [
            context.cast(builder, builder.load(address), stored, kind)
            for (address, stored), kind in zip(slots, like, strict=True)
        ]
        return context.make_tuple(builder, like, values)

    return like(holder, types.int64, like), generate


def _store(typing: Any, holder: Any, index: Any, state: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        slots = _slots(context, builder, holder, state, args[0], args[1])
        for slot, (address, stored) in enumerate(slots):
            value = builder.extract_value(args[2], slot)
            builder.store(context.cast(builder, value, state[slot], stored), address)

    return types.void(holder, types.int64, state), generate


def _pointer(typing: Any, array: Any, index: Any) -> Any:
    """The address of an item, to read on from there as if the array were contiguous."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = context.make_array(array)(context, builder, args[0])
        where = cgutils.unpack_tuple(builder, args[1])
        return cgutils.get_item_pointer(context, builder, array, value, where)

    return types.CPointer(array.dtype)(array, types.UniTuple(types.int64, array.ndim)), generate


step = intrinsic(prefer_literal=True)(_step)
merge = intrinsic(prefer_literal=True)(_merge)
new_lanes = intrinsic(_new_lanes)
load = intrinsic(_load)
store = intrinsic(_store)
pointer = intrinsic(_pointer)
