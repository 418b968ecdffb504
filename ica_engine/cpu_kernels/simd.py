"""A SIMD vector type for Numba, which cannot vectorize a matrix product or a table lookup itself.

Arithmetic on a vector broadcasts a scalar operand in the vector's dtype. Products may contract to
fused multiply-adds, but nothing is reassociated.
"""

import math
import operator
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from .machine import VECTOR_BYTES

Pointer: TypeAlias = Annotated[Any, None]  # to the dtype for which the kernel is compiled
Int32Pointer: TypeAlias = Annotated[Any, "int32"]
Float64Pointer: TypeAlias = Annotated[Any, "float64"]
Vector: TypeAlias = Any
Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]

LOG2_E = 1 / math.log(2)
_INT32 = ir.IntType(32)

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "forceinline": True}
_OPTIONS |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
compile_inline: Decorator = numba.njit(**_OPTIONS)
compile_reassociated: Decorator = numba.njit(fastmath={"reassoc", "contract", "nsz"}, **_OPTIONS)
_intrinsic: Decorator = extending.intrinsic


class _VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.lane_count = dtype, 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


def _create_model(manager: Any, vector: _VectorType) -> Any:
    element = manager.lookup(vector.dtype).get_value_type()
    llvm_type = ir.VectorType(element, vector.lane_count)
    return extending.models.PrimitiveModel(manager, vector, llvm_type)


extending.register_model(_VectorType)(_create_model)


def _shuffle_lanes(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT32, len(lanes)), list(lanes)))


def _to_vector(context: Any, builder: Any, value: Any, source: Any, vector: _VectorType) -> Any:
    if source == vector:
        return value
    scalar = context.cast(builder, value, source, vector.dtype)
    first = builder.insert_element(context.get_value_type(vector)(None), scalar, _INT32(0))
    return _shuffle_lanes(builder, first, first, [0] * vector.lane_count)


def _get_address(builder: Any, pointer: Any, offset: Any, llvm_type: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), llvm_type.as_pointer())


def _call_llvm(builder: Any, name: str, *operands: Any) -> Any:
    vector = operands[0].type
    signature = ir.FunctionType(vector, [operand.type for operand in operands])
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def _transpose_groups(builder: Any, vectors: list[Any]) -> list[Any]:
    """Transpose the 4 × 4 matrix that four vectors hold in each group of four lanes."""
    n = vectors[0].type.count

    def interleave_pair(a: Any, b: Any, pattern: tuple[int, ...]) -> list[Any]:
        lanes = [group + offset for group in range(0, n, 4) for offset in pattern]
        return [_shuffle_lanes(builder, a, b, [lane + i for lane in lanes]) for i in (0, 2)]

    upper, lower = (interleave_pair(vectors[i], vectors[i + 1], (0, n, 1, n + 1)) for i in (0, 2))
    pairs = zip(upper, lower, strict=True)
    return [column for pair in pairs for column in interleave_pair(*pair, (0, 1, n, n + 1))]


def _define_binary(emit: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    """An intrinsic for `emit(builder, a, b)`, in which either operand may be a scalar."""

    def type_call(_: Any, a: Any, b: Any) -> Any:
        vector = a if isinstance(a, _VectorType) else b

        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(values, signature.args, strict=True)
            return emit(builder, *[_to_vector(context, builder, *pair, vector) for pair in pairs])

        return vector(a, b), generate_code

    return _intrinsic(type_call)


def _register_operator(functions: tuple[Any, ...], instruction: str) -> None:
    def type_call(_: Any) -> Any:
        return lambda a, b: next((x for x in (a, b) if isinstance(x, _VectorType)), None)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        operands = [_to_vector(context, builder, *pair, signature.return_type) for pair in pairs]
        return getattr(builder, instruction)(*operands, flags=("contract",))

    for function in functions:
        extending.type_callable(function)(type_call)
        for other in (_VectorType, types.Number):
            extending.lower_builtin(function, _VectorType, other)(generate_code)
        extending.lower_builtin(function, types.Number, _VectorType)(generate_code)


_register_operator((operator.add, operator.iadd), "fadd")
_register_operator((operator.sub, operator.isub), "fsub")
_register_operator((operator.mul, operator.imul), "fmul")
_register_operator((operator.truediv,), "fdiv")

# Both return their second operand if either is NaN.
select_max = _define_binary(lambda ll, a, b: ll.select(ll.fcmp_ordered(">", a, b), a, b))
select_min = _define_binary(lambda ll, a, b: ll.select(ll.fcmp_ordered("<", a, b), a, b))
copy_sign = _define_binary(lambda ll, a, b: _call_llvm(ll, "copysign", a, b))


@_intrinsic
def count_lanes(_: Any, source: Any) -> Any:
    """The length of a vector in the dtype of `source`, a pointer or a vector."""
    lane_count = _VectorType(source.dtype).lane_count
    return types.intp(source), lambda context, *_: context.get_constant(types.intp, lane_count)


@_intrinsic
def is_float32(_: Any, pointer: Any) -> Any:
    result = pointer.dtype == types.float32
    return types.boolean(pointer), lambda context, *_: context.get_constant(types.boolean, result)


@_intrinsic
def advance_pointer(_: Any, pointer: Any, offset: Any) -> Any:
    return pointer(pointer, types.intp), lambda _, builder, __, x: builder.gep(x[0], [x[1]])


@_intrinsic
def fill_vector(_: Any, pointer: Any, value: Any) -> Any:
    """A vector in the dtype of `pointer`, with `value` in every lane."""
    vector = _VectorType(pointer.dtype)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _to_vector(context, builder, values[1], signature.args[1], vector)

    return vector(pointer, value), generate_code


@_intrinsic
def load_vector(_: Any, pointer: Any, offset: Any) -> Any:
    vector = _VectorType(pointer.dtype)

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _get_address(builder, values[0], values[1], context.get_value_type(vector))
        return builder.load(address, align=1)

    return vector(pointer, types.intp), generate_code


@_intrinsic
def store_vector(_: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    """Store `vector`, truncated to integers if `pointer` is to int32."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> None:
        value = values[2]
        if pointer.dtype == types.int32:
            value = builder.fptosi(value, ir.VectorType(_INT32, vector.lane_count))
        builder.store(value, _get_address(builder, values[0], values[1], value.type), align=1)

    return types.void(pointer, types.intp, vector), generate_code


@_intrinsic
def get_lane(_: Any, vector: Any, lane: Any) -> Any:
    return vector.dtype(vector, types.intp), lambda _, builder, __, x: builder.extract_element(*x)


def _fold_lanes(builder: Any, vector: Any, lane_count: int) -> Any:
    """Add the halves of `vector` until it has `lane_count` lanes."""
    while (n := vector.type.count) > lane_count:
        halves = range(n // 2), range(n // 2, n)
        vector = builder.fadd(*[_shuffle_lanes(builder, vector, vector, half) for half in halves])
    return vector


@_intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    def generate_code(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.extract_element(_fold_lanes(builder, values[0], 1), _INT32(0))

    return vector.dtype(vector), generate_code


@_intrinsic
def gather_records(_: Any, table: Any, indices: Any, start: Any) -> Any:
    """Four vectors, whose lane i holds row `indices[start + i]` of the 4-column `table`.

    One load for each lane and a transposition are faster than a gather instruction for each field.
    """
    vector = _VectorType(table.dtype)
    result = types.UniTuple(vector, 4)

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        record = ir.VectorType(context.get_value_type(table.dtype), 4)

        def load_records(lanes: range) -> Any:
            if len(lanes) > 1:
                halves = map(load_records, (lanes[: len(lanes) // 2], lanes[len(lanes) // 2 :]))
                return _shuffle_lanes(builder, next(halves), next(halves), range(4 * len(lanes)))
            index = builder.add(values[2], values[2].type(lanes[0]))
            row = builder.zext(builder.load(builder.gep(values[1], [index])), index.type)
            offset = builder.mul(row, index.type(4))
            return builder.load(_get_address(builder, values[0], offset, record), align=1)

        rows = [load_records(range(i, vector.lane_count, 4)) for i in range(4)]
        return context.make_tuple(builder, result, _transpose_groups(builder, rows))

    return result(table, indices, types.intp), generate_code


@_intrinsic
def add_lane_sums(_: Any, totals: Any, step: Any, vectors: Any) -> Any:
    """Add the sum of `vectors[i]` to the float64 `totals[i * step]`, for up to four vectors."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> None:
        a, b, c, d = _transpose_groups(builder, (4 * cgutils.unpack_tuple(builder, values[2]))[:4])
        sums = _fold_lanes(builder, builder.fadd(builder.fadd(a, b), builder.fadd(c, d)), 4)
        sums = builder.fpext(sums, ir.VectorType(ir.DoubleType(), 4))
        for i in range(len(vectors)):
            address = builder.gep(values[0], [builder.mul(values[1], values[1].type(i))])
            term = builder.extract_element(sums, _INT32(i))
            builder.store(builder.fadd(builder.load(address), term), address)

    return types.void(totals, types.intp, vectors), generate_code


@_intrinsic
def compute_exp2(_: Any, vector: Any) -> Any:
    """2 ** x to a few eps, for x in [-126, 127]. A NaN propagates."""
    bit_count = vector.dtype.bitwidth
    mantissa_bits, bias, degree = (23, 127, 6) if bit_count == 32 else (52, 1023, 11)
    power_series = np.polynomial.Chebyshev.interpolate(np.exp2, degree, (-0.5, 0.5))
    coefficients = power_series.convert(kind=np.polynomial.Polynomial).coef

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        (x,), integers = values, ir.VectorType(ir.IntType(bit_count), vector.lane_count)

        def fill_constant(value: Any) -> Any:
            return x.type([float(value)] * vector.lane_count)

        # The addition rounds x to an integer, and leaves its biased value in the low bits.
        rounder = fill_constant(2**mantissa_bits + bias)
        rounded = builder.fadd(x, rounder)
        fraction = builder.fsub(x, builder.fsub(rounded, rounder))
        # Estrin's scheme, whose dependency chain is half as long as that of Horner's.
        terms, factor = [fill_constant(coefficient) for coefficient in coefficients], fraction
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            sums = [_call_llvm(builder, "fmuladd", odd, factor, even) for even, odd in pairs]
            terms, factor = sums + terms[2 * len(sums) :], builder.fmul(factor, factor)
        shift = integers([mantissa_bits] * vector.lane_count)
        power = builder.shl(builder.bitcast(rounded, integers), shift)
        return builder.fmul(terms[0], builder.bitcast(power, x.type))

    return vector(vector), generate_code
