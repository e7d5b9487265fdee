"""Vector registers as a Numba type, so that kernels are written in ordinary arithmetic.

A vector is one or more registers of LANES float64 values. `+`, `-`, `*` and `/` work lane by
lane, and repeat a number or a single register as needed. Nothing here lets LLVM reorder or fuse
operations, which would destroy error-free arithmetic.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 8 if "+avx512f" in _FEATURES.split(",") else 4

Vector: TypeAlias = Any
"""In annotations: a vector or, in arithmetic that serves both, a number."""

Signed: TypeAlias = tuple[Any, Callable[..., Any]]

REGISTER = ir.VectorType(ir.DoubleType(), LANES)
_INDEX = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, registers: int) -> None:
        self.registers = registers
        super().__init__(f"Vector({registers})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.ArrayType(REGISTER, kind.registers))


def join(builder: Any, registers: Sequence[Any]) -> Any:
    return cgutils.pack_array(builder, registers)


def shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, LANES)(list(lanes)))


def splat(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INDEX(0))
    return shuffle(builder, single, single, [0] * LANES)


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _common_type(*kinds: Any) -> Any:
    counts = [kind.registers for kind in kinds if isinstance(kind, VectorType)]
    return VectorType(max(counts)) if counts else types.float64


def _lanewise(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Code that applies `operation(builder, *operands)` to numbers, or to each register."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if signature.return_type == types.float64:
            return operation(builder, *args)
        count = signature.return_type.registers

        def registers(kind: Any, value: Any) -> Any:
            if kind == types.float64:
                return [splat(builder, value)] * count
            return cgutils.unpack_tuple(builder, value) * (count // kind.registers)

        operands = zip(*map(registers, signature.args, args), strict=True)
        return join(builder, [operation(builder, *group) for group in operands])

    return emit


def _define_operator(symbol: Any, instruction: Callable[..., Any]) -> None:
    def result_type(left: Any, right: Any) -> Any:
        kind = _common_type(left, right)
        return kind if isinstance(kind, VectorType) else None

    type_callable(symbol)(lambda _: result_type)
    for kinds in (VectorType, VectorType), (VectorType, types.Float), (types.Float, VectorType):
        lower_builtin(symbol, *kinds)(_lanewise(instruction))


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)


def _fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    suffix = f"v{LANES}f64" if a.type == REGISTER else "f64"
    return call(builder, f"llvm.fma.{suffix}", a.type, a, b, c)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Signed:
    """a·b + c, rounded once."""
    return _common_type(a, b, c)(a, b, c), _lanewise(_fma)


@intrinsic
def fms(_: Any, a: Any, b: Any, c: Any) -> Signed:
    """a·b − c, rounded once."""
    emit = _lanewise(lambda builder, a, b, c: _fma(builder, a, b, builder.fneg(c)))
    return _common_type(a, b, c)(a, b, c), emit


@intrinsic
def smaller(_: Any, a: Any, b: Any) -> Signed:
    return _common_type(a, b)(a, b), _lanewise(_smaller)


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Signed:
    return _common_type(a, b)(a, b), _lanewise(_larger)


@intrinsic
def if_above(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Signed:
    """`then` where a > b, and `otherwise` elsewhere."""
    emit = _lanewise(lambda ops, a, b, *both: ops.select(ops.fcmp_ordered(">", a, b), *both))
    kinds = a, b, then, otherwise
    return _common_type(*kinds)(*kinds), emit


@intrinsic
def root(_: Any, vector: Any) -> Signed:
    emit = _lanewise(lambda builder, a: call(builder, f"llvm.sqrt.v{LANES}f64", REGISTER, a))
    return vector(vector), emit


@intrinsic(prefer_literal=True)
def full(_: Any, value: Any, registers: Any) -> Signed:
    """A vector of a constant number of registers, with `value` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return join(builder, [splat(builder, args[0])] * registers.literal_value)

    return VectorType(registers.literal_value)(types.float64, registers), emit


def _reduction(operation: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result, *rest = cgutils.unpack_tuple(builder, args[0])
        for register in rest:
            result = operation(builder, result, register)
        for step in range(1, LANES.bit_length()):
            partners = [lane ^ (LANES >> step) for lane in range(LANES)]
            result = operation(builder, result, shuffle(builder, result, result, partners))
        return builder.extract_element(result, _INDEX(0))

    return intrinsic(lambda _, vector: (types.float64(vector), emit))


total: Callable[[Vector], float] = _reduction(ir.IRBuilder.fadd)
lowest: Callable[[Vector], float] = _reduction(_smaller)
highest: Callable[[Vector], float] = _reduction(_larger)


def _deal(builder: Any, registers: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The even-numbered and the odd-numbered lanes of a run of registers."""
    pairs = list(zip(registers[::2], registers[1::2], strict=True))
    even, odd = (
        [shuffle(builder, a, b, range(start, 2 * LANES, 2)) for a, b in pairs] for start in (0, 1)
    )
    return even, odd


@intrinsic
def totals(_: Any, square: Any) -> Signed:
    """One register, whose lane k is the sum of register k of a square of LANES registers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        registers = cgutils.unpack_tuple(builder, args[0])
        while len(registers) > 1:
            registers = list(map(builder.fadd, *_deal(builder, registers)))
        return join(builder, registers)

    return VectorType(1)(square), emit


@intrinsic
def transposed(_: Any, square: Any) -> Signed:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        registers = cgutils.unpack_tuple(builder, args[0])
        for _stage in range(1, LANES.bit_length()):
            even, odd = _deal(builder, registers)
            registers = even + odd
        return join(builder, registers)

    return square(square), emit
