"""Numba types that hold one value for each of 16 pixels, so that plain arithmetic compiles to SIMD instructions.

`Lanes` is 16 floats, `Mask` is 16 booleans, and `Vec` is three `Lanes` named x, y and z (a point or a colour).
Operators broadcast as NumPy's do, from a number to `Lanes` to `Vec`. LLVM maps them to whatever the CPU has.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, make_attribute_wrapper, models, register_model, type_callable

WIDTH = 16

# Names for annotations: these values exist only inside compiled code.
type Lanes = Any
type Mask = Any
type Vec = Any

_INT = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTS = ir.VectorType(_INT, WIDTH)
_BOOLS = ir.VectorType(ir.IntType(1), WIDTH)


class _LanesType(types.Type): ...


class _MaskType(types.Type): ...


class _VecType(types.Type): ...


_LANES, _MASK, _VEC = _LanesType("Lanes"), _MaskType("Mask"), _VecType("Vec")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))
register_model(_MaskType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _BOOLS))


@register_model(_VecType)
class _VecModel(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, [(axis, _LANES) for axis in "xyz"])


for _axis in "xyz":
    make_attribute_wrapper(_VecType, _axis, _axis)


def _splat(builder: Any, scalar: Any) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, WIDTH)(ir.Undefined), scalar, _INT(0))
    return builder.shuffle_vector(single, single, _INTS(None))


def _component(context: Any, builder: Any, value: Any, kind: Any, axis: int = 0) -> Any:
    """One axis of a value, broadcast to an LLVM vector."""
    if kind == _VEC:
        return builder.extract_value(value, axis)
    if kind in (_LANES, _MASK):
        return value
    return _splat(builder, context.cast(builder, value, kind, types.float32))


def _pack(context: Any, builder: Any, components: list[Any]) -> Any:
    return cgutils.make_anonymous_struct(builder, components, context.get_value_type(_VEC))


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _elementwise(function: Any, arity: int, emit: Callable[..., Any], result: Any = None) -> Any:
    """Teaches Numba to apply `function` lane by lane; `emit(builder, *operands)` writes the instruction."""

    def result_type(*kinds: Any) -> Any:
        if not any(kind in (_LANES, _MASK, _VEC) for kind in kinds):
            return None
        return _VEC if _VEC in kinds else result or _LANES

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def along(axis: int) -> Any:
            operands = zip(args, signature.args, strict=True)
            return emit(builder, *(_component(context, builder, value, kind, axis) for value, kind in operands))

        return _pack(context, builder, [along(0), along(1), along(2)]) if signature.return_type == _VEC else along(0)

    # Numba inspects the typer's parameters, so it cannot take *args.
    typers = [lambda a: result_type(a), lambda a, b: result_type(a, b), lambda a, b, c: result_type(a, b, c)]
    type_callable(function)(lambda context: typers[arity - 1])
    for position in range(arity):
        for packet in (_LanesType, _MaskType, _VecType):
            rest = [types.Any] * (arity - position - 1)
            lower_builtin(function, *[types.Number] * position, packet, *rest)(lower)
    return function


def _function(arity: int, emit: Callable[..., Any]) -> Any:
    def stub(*args: Any) -> Any:
        raise NotImplementedError("Only compiled code can call this.")

    return _elementwise(stub, arity, emit)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",))


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _extreme(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b)


def _llvm(name: str) -> Callable[..., Any]:
    return lambda builder, a: _call(builder, f"llvm.{name}.v{WIDTH}f32", _FLOATS, a)


def _reciprocal_root(builder: Any, a: Any) -> Any:
    """These flags let LLVM refine the CPU's estimate, which is faster than a root and a division."""
    root = _llvm("sqrt")(builder, a)
    root.fastmath.add("fast")
    return builder.fdiv(_FLOATS(1.0), root, flags=("fast",))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _elementwise(getattr(operator, _name), 2, _arithmetic(_instruction))
    _elementwise(getattr(operator, f"i{_name}"), 2, _arithmetic(_instruction))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _elementwise(getattr(operator, _name), 2, _comparison(_symbol), _MASK)
_elementwise(operator.neg, 1, lambda builder, a: builder.fneg(a))
_elementwise(operator.and_, 2, lambda builder, a, b: builder.and_(a, b), _MASK)
_elementwise(operator.or_, 2, lambda builder, a, b: builder.or_(a, b), _MASK)
_elementwise(abs, 1, _llvm("fabs"))

sqrt = _function(1, _llvm("sqrt"))
rsqrt = _function(1, _reciprocal_root)
floor = _function(1, _llvm("floor"))
where = _function(3, lambda builder, mask, a, b: builder.select(mask, a, b))
# Both give their second argument where the first is NaN.
minimum = _function(2, _extreme("<"))
maximum = _function(2, _extreme(">"))
# A float's bit pattern as a number, and back.
to_bits = _function(1, lambda builder, a: builder.sitofp(builder.bitcast(a, _INTS), _FLOATS))
from_bits = _function(1, lambda builder, a: builder.bitcast(builder.fptosi(a, _INTS), _FLOATS))


@intrinsic
def lanes(typing: Any, number: Any) -> Any:
    """The same number in every lane."""
    return _LANES(number), lambda context, builder, signature, args: _component(context, builder, args[0], number)


@intrinsic
def lane_numbers(typing: Any) -> Any:
    """0, 1, ..., 15."""
    return _LANES(), lambda *_: _FLOATS([float(lane) for lane in range(WIDTH)])


@intrinsic
def xyz(typing: Any, x: Any, y: Any, z: Any) -> Any:
    """A `Vec` from three numbers or `Lanes`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = zip(args, signature.args, strict=True)
        return _pack(context, builder, [_component(context, builder, value, kind) for value, kind in operands])

    return _VEC(x, y, z), lower


def _reduction(symbol: str) -> Any:
    """By folding the lanes in half: LLVM's own reduction goes lane by lane, to honour NaN."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = args[0]
        for bit in reversed(range(WIDTH.bit_length() - 1)):
            partners = builder.shuffle_vector(values, values, _INTS([lane ^ 1 << bit for lane in range(WIDTH)]))
            values = _extreme(symbol)(builder, values, partners)
        return builder.extract_element(values, _INT(0))

    return intrinsic(lambda typing, values: (types.float32(_LANES), lower))


smallest = _reduction("<")
largest = _reduction(">")


@intrinsic
def bitset(typing: Any, mask: Any) -> Any:
    """An integer with bit i set where lane i is true: zero if none is."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(WIDTH)), ir.IntType(64))

    return types.int64(_MASK), lower


def _row_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(builder.bitcast(data, _FLOATS.as_pointer()), [args[1]], source_etype=_FLOATS)


def aligned_record(dtype: np.dtype) -> np.ndarray:
    """An array of one zeroed element that starts on a cache line, where `load` and `store` are fastest."""
    line = WIDTH * np.dtype(np.float32).itemsize
    memory = np.zeros(dtype.itemsize + line, np.uint8)
    return memory[-memory.ctypes.data % line :][: dtype.itemsize].view(dtype)


@intrinsic
def load(typing: Any, rows: Any, row: Any) -> Any:
    """The given run of 16 values in a contiguous float32 array."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_row_address(context, builder, signature, args), align=4, typ=_FLOATS)

    return _LANES(rows, types.intp), lower


@intrinsic
def store(typing: Any, rows: Any, row: Any, values: Any) -> Any:
    """The reverse of `load`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _row_address(context, builder, signature, args), align=4)
        return context.get_dummy_value()

    return types.none(rows, types.intp, _LANES), lower


@intrinsic
def gather_rgb(typing: Any, texels: Any, start: Any, offsets: Any) -> Any:
    """The three low bytes of `texels[start + offsets]`, a uint32 array. No offset can read outside the array."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(texels)(context, builder, args[0])
        last = _splat(builder, builder.sub(builder.trunc(array.nitems, _INT), _INT(1)))
        indices = builder.add(builder.fptosi(args[2], _INTS), _splat(builder, args[1]))
        indices = _call(builder, f"llvm.umin.v{WIDTH}i32", _INTS, indices, last)
        words = _INTS(ir.Undefined)
        for lane in map(_INT, range(WIDTH)):
            index = builder.zext(builder.extract_element(indices, lane), ir.IntType(64))
            words = builder.insert_element(words, builder.load(builder.gep(array.data, [index])), lane)
        channels = [builder.and_(builder.lshr(words, _INTS(shift)), _INTS(255)) for shift in (0, 8, 16)]
        return _pack(context, builder, [builder.sitofp(channel, _FLOATS) for channel in channels])

    return _VEC(texels, types.int32, _LANES), lower
