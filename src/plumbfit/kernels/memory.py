"""Moving vectors between memory and registers. Nothing here checks bounds."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from plumbfit.kernels.simd import LANES, REGISTER, Signed, VectorType, call, join, splat

DTYPES = tuple(map(np.dtype, ("f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1")))
"""What kernels read in place. A position here is a `kind`."""

_WORD, _INT = ir.IntType(64), ir.IntType(32)


def _pointer(builder: Any, address: Any, kind: Any) -> Any:
    return builder.inttoptr(address, kind.as_pointer())


def _stepped(builder: Any, address: Any, step: Any, multiples: Sequence[int]) -> Iterator[Any]:
    return (builder.add(address, builder.mul(step, _WORD(k))) for k in multiples)


def _first_lanes(builder: Any, count: Any) -> Any:
    lanes = ir.VectorType(_WORD, LANES)(list(range(LANES)))
    return builder.icmp_signed("<", lanes, splat(builder, count))


def _load_masked(builder: Any, address: Any, mask: Any, dtype: np.dtype[Any]) -> Any:
    bits = 8 * dtype.itemsize
    is_float = dtype.kind == "f"
    element = {32: ir.FloatType(), 64: ir.DoubleType()}[bits] if is_float else ir.IntType(bits)
    stored = ir.VectorType(element, LANES)
    name = f"llvm.masked.load.v{LANES}{'f' if is_float else 'i'}{bits}.p0"
    pointer = _pointer(builder, address, stored)
    value = call(builder, name, stored, pointer, _INT(1), mask, stored(None))
    widen = {"f": builder.fpext, "i": builder.sitofp, "u": builder.uitofp}[dtype.kind]
    return widen(value, REGISTER)


@intrinsic
def at(_: Any, array: Any, index: Any) -> Signed:
    """The address of `array[index]`. Numba's bounds checks cover it, when they are on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(array)(context, builder, args[0])
        indices = cgutils.unpack_tuple(builder, args[1]) if array.ndim > 1 else [args[1]]
        checked = context.enable_boundscheck
        pointer = cgutils.get_item_pointer(
            context, builder, array, view, indices, boundscheck=checked
        )
        return builder.ptrtoint(pointer, _WORD)

    position = types.UniTuple(types.intp, array.ndim) if array.ndim > 1 else types.intp
    return types.intp(array, position), emit


def loader(multiples: Sequence[int]) -> Any:
    """A function `(address, step)` that loads one register from each `address + k·step`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = _stepped(builder, args[0], args[1], multiples)
        loads = [builder.load(_pointer(builder, a, REGISTER), align=1) for a in addresses]
        return join(builder, loads)

    signature = VectorType(len(multiples))(types.intp, types.intp)
    return intrinsic(lambda _, address, step: (signature, emit))


@intrinsic(prefer_literal=True)
def load(_: Any, address: Any, registers: Any) -> Signed:
    """A constant number of consecutive registers."""
    stored = ir.ArrayType(REGISTER, registers.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(builder, args[0], stored), align=1)

    return VectorType(registers.literal_value)(types.intp, registers), emit


@intrinsic
def load_word(_: Any, address: Any) -> Signed:
    """Eight bytes, as an integer."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(builder, args[0], _WORD), align=1)

    return types.int64(types.intp), emit


@intrinsic
def store(_: Any, address: Any, vector: Any) -> Signed:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], _pointer(builder, args[0], args[1].type), align=1)

    return types.void(types.intp, vector), emit


@intrinsic
def load_first(_: Any, address: Any, count: Any) -> Signed:
    """One register with at most `count` values, then zeros."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = _first_lanes(builder, args[1])
        return join(builder, [_load_masked(builder, args[0], mask, DTYPES[0])])

    return VectorType(1)(types.intp, types.intp), emit


@intrinsic
def store_first(_: Any, address: Any, vector: Any, count: Any) -> Signed:
    """Store at most `count` values of one register."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value, pointer = builder.extract_value(args[1], 0), _pointer(builder, args[0], REGISTER)
        name, mask = f"llvm.masked.store.v{LANES}f64.p0", _first_lanes(builder, args[2])
        call(builder, name, ir.VoidType(), value, pointer, _INT(1), mask)

    return types.void(types.intp, vector, types.intp), emit


@intrinsic
def gather(_: Any, address: Any, step: Any) -> Signed:
    """One register of values that lie `step` bytes apart."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        register = REGISTER(None)
        for lane, address in enumerate(_stepped(builder, args[0], args[1], range(LANES))):
            value = builder.load(_pointer(builder, address, ir.DoubleType()), align=1)
            register = builder.insert_element(register, value, _INT(lane))
        return join(builder, [register])

    return VectorType(1)(types.intp, types.intp), emit


@intrinsic
def repeated(_: Any, address: Any, step: Any) -> Signed:
    """LANES registers, each filled with one of the values that lie `step` bytes apart."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = _stepped(builder, args[0], args[1], range(LANES))
        values = (builder.load(_pointer(builder, a, ir.DoubleType()), align=1) for a in addresses)
        return join(builder, [splat(builder, value) for value in values])

    return VectorType(LANES)(types.intp, types.intp), emit


@intrinsic
def scatter(_: Any, address: Any, step: Any, vector: Any, count: Any) -> Signed:
    """Store at most `count` registers, `step` bytes apart."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for k, address in enumerate(_stepped(builder, args[0], args[1], range(vector.registers))):
            with builder.if_then(builder.icmp_signed("<", _WORD(k), args[3])):
                pointer = _pointer(builder, address, REGISTER)
                builder.store(builder.extract_value(args[2], k), pointer, align=1)

    return types.void(types.intp, types.intp, vector, types.intp), emit


@intrinsic(prefer_literal=True)
def convert(_: Any, address: Any, step: Any, kind: Any, count: Any, registers: Any) -> Signed:
    """Registers `step` bytes apart, each of at most `count` values of type `DTYPES[kind]`."""
    multiples = range(registers.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = list(_stepped(builder, args[0], args[1], multiples))
        mask = _first_lanes(builder, args[3])
        result = cgutils.alloca_once(builder, ir.ArrayType(REGISTER, len(multiples)))
        cases = [builder.append_basic_block() for _dtype in DTYPES]
        done = builder.append_basic_block()
        switch = builder.switch(args[2], cases[0])
        for position, (dtype, case) in enumerate(zip(DTYPES, cases, strict=True)):
            switch.add_case(position, case)
            builder.position_at_end(case)
            loads = [_load_masked(builder, address, mask, dtype) for address in addresses]
            builder.store(join(builder, loads), result)
            builder.branch(done)
        builder.position_at_end(done)
        return builder.load(result)

    return VectorType(len(multiples))(*[types.intp] * 4, registers), emit


@intrinsic
def prefetch(_: Any, address: Any) -> Signed:
    """Start bringing a cache line in. Any address is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _pointer(builder, args[0], ir.IntType(8))
        for_reading, into_level_two, data = _INT(0), _INT(2), _INT(1)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, into_level_two, data)

    return types.void(types.intp), emit
