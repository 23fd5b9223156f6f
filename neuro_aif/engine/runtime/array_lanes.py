"""Access to plain NumPy arrays as lanes, for entries that are called too often to build a Struct for each call."""

import operator
from collections.abc import Sequence
from typing import Any, cast

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import lower_builtin, type_callable

from neuro_aif.engine.runtime.interpreter import ViewProxy
from neuro_aif.engine.runtime.simd import WIDTH, Lanes
from neuro_aif.engine.runtime.simd_lowering import LanesType
from neuro_aif.engine.runtime.struct_lowering import ViewType, make_view
from neuro_aif.engine.runtime.structs import View
from neuro_aif.types import Floats


def view_lanes(array: Floats, start: int) -> View:
    """Return a View of the C-contiguous `array` whose lanes are `array[..., start : start + WIDTH]`."""
    return cast(View, ViewProxy(array[..., start : start + WIDTH], has_lanes=True))


def unpack_lanes(view: View, count: int) -> tuple[Lanes, ...]:
    """Return the first `count` items of `view`, which has one axis besides the lanes. `count` must be a literal."""
    return tuple(view[index] for index in range(count))


@type_callable(view_lanes)
def _infer_view_type(_: object) -> Any:
    def infer_return_type(array: Any, start: types.Type) -> types.Type | None:
        is_supported = isinstance(array, types.Array) and array.dtype == types.float64 and array.layout == "C"
        return ViewType(array.dtype, array.ndim, WIDTH, broadcast=True) if is_supported else None

    return infer_return_type


@lower_builtin(view_lanes, types.Array, types.Integer)
def _lower_view_lanes(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    array, start = context.make_array(signature.args[0])(context, builder, values[0]), values[1]
    shape = [*cgutils.unpack_tuple(builder, array.shape)[:-1], array.itemsize.type(WIDTH)]
    steps = [builder.sdiv(stride, stride.type(8)) for stride in cgutils.unpack_tuple(builder, array.strides)]
    return make_view(context, builder, signature.return_type, builder.gep(array.data, [start]), shape, steps)


@type_callable(unpack_lanes)
def _infer_tuple_type(_: object) -> Any:
    def infer_return_type(view: Any, count: Any) -> types.Type | None:
        is_supported = isinstance(count, types.IntegerLiteral)
        return types.UniTuple(LanesType(view.width), count.literal_value) if is_supported else None

    return infer_return_type


@lower_builtin(unpack_lanes, ViewType, types.Integer)
def _lower_unpack_lanes(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    tuple_type = signature.return_type
    get_item = context.get_function(operator.getitem, tuple_type.dtype(signature.args[0], types.int64))
    indices = [context.get_constant(types.int64, index) for index in range(tuple_type.count)]
    return context.make_tuple(builder, tuple_type, [get_item(builder, (values[0], index)) for index in indices])
