"""Numba types for a Struct and its arrays, and the LLVM instructions that read and write them."""

import hashlib
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
    unbox,
)

from neuro_aif.engine.runtime.simd_lowering import LanesType, broadcast_to_lanes

_WORD = ir.IntType(64)


class StructType(types.Type):
    def __init__(self, name: str, fields: Mapping[str, tuple[types.Type, int]]) -> None:
        """`fields` maps names to (type, slot). Numba compares types by name, so `name` is suffixed with their hash."""
        self.fields = fields
        super().__init__(f"{name}_{hashlib.sha256(repr(fields).encode()).hexdigest()[:16]}")


class ViewType(types.Type):
    def __init__(self, dtype: types.Type, ndim: int, width: int, broadcast: bool) -> None:
        """`width` is the number of lanes, or 0 for scalar elements."""
        self.dtype, self.ndim, self.width, self.broadcast = dtype, ndim, width, broadcast
        super().__init__(f"View({dtype}, {ndim}, {width}{', broadcast' * broadcast})")

    def infer_item_type(self, index: types.Type) -> types.Type | None:
        """Return the type of `view[index]`, or None if `index` is invalid."""
        index_types = list(index) if isinstance(index, types.BaseTuple) else [index]
        remaining_ndim = self.ndim - len(index_types)
        if remaining_ndim < 0 or not all(isinstance(index_type, types.Integer) for index_type in index_types):
            return None
        if remaining_ndim == 0:
            return self.dtype if self.dtype in (types.float64, types.uint64) else types.int64
        if self.width and remaining_ndim == 1:
            return LanesType(self.width)
        return ViewType(self.dtype, remaining_ndim, self.width, self.broadcast)


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, _WORD.as_pointer())


@register_model(ViewType)
class _ViewModel(models.StructModel):
    def __init__(self, manager: DataModelManager, view: ViewType) -> None:
        words = types.UniTuple(types.int64, view.ndim)
        super().__init__(manager, view, [("data", types.CPointer(view.dtype)), ("shape", words), ("steps", words)])


@unbox(StructType)
def _unbox_struct(_: StructType, struct: ir.Value, c: Any) -> NativeValue:
    address = c.pyapi.object_getattr_string(struct, "_address")
    pointer = c.builder.inttoptr(c.pyapi.long_as_longlong(address), _WORD.as_pointer())
    c.pyapi.decref(address)
    return NativeValue(pointer)


@infer_getattr
class _StructAttributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> types.Type | None:
        return struct.fields[name][0] if name in struct.fields else None


def _add_alias_tag(access: ir.Value, tag: str) -> ir.Value:
    """Attach the TBAA `tag` to a load or store. LLVM assumes that accesses with different tags never alias."""
    module = access.module
    type_node = module.add_metadata([tag, module.add_metadata(["neuro_aif"]), _WORD(0)])
    access.set_metadata("tbaa", module.add_metadata([type_node, type_node, _WORD(0)]))
    return access


def make_view(
    context: BaseContext,
    builder: ir.IRBuilder,
    view: ViewType,
    data: ir.Value,
    shape: Sequence[ir.Value],
    steps: Sequence[ir.Value],
) -> ir.Value:
    proxy = cgutils.create_struct_proxy(view)(context, builder)
    proxy.data, proxy.shape, proxy.steps = (
        data,
        cgutils.pack_array(builder, shape),
        cgutils.pack_array(builder, steps),
    )
    return proxy._getvalue()


@lower_getattr_generic(StructType)
def _get_field(context: BaseContext, builder: ir.IRBuilder, struct: StructType, table: ir.Value, name: str) -> ir.Value:
    field_type, slot = struct.fields[name]
    word_count = 1 + 2 * getattr(field_type, "ndim", 0)
    tag = f"{struct.name}.{name}"
    first, *rest = [_add_alias_tag(builder.load(builder.gep(table, [_WORD(slot + i)])), tag) for i in range(word_count)]
    if isinstance(field_type, ViewType):
        data = builder.inttoptr(first, context.get_data_type(field_type.dtype).as_pointer())
        return make_view(context, builder, field_type, data, rest[: field_type.ndim], rest[field_type.ndim :])
    return builder.inttoptr(first, _WORD.as_pointer()) if isinstance(field_type, StructType) else first


@lower_setattr_generic(StructType)
def _set_field(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value], name: str
) -> None:
    field_type, slot = signature.args[0].fields[name]
    if field_type != types.int64:
        raise TypeError(f"A kernel cannot assign to the non-integer field {name!r}. Assign to its elements.")
    value = context.cast(builder, values[1], signature.args[1], types.int64)
    _add_alias_tag(builder.store(value, builder.gep(values[0], [_WORD(slot)])), f"{signature.args[0].name}.{name}")


def _emit_item_address(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> tuple[ir.Value, list, list]:
    """Emit the address of `view[index]`. Return it with the shape and steps of the remaining axes."""
    # Kernels' loops have few iterations, so unrolling only adds overhead and compilation time.
    builder.function.attributes.add("optsize")
    view, index = signature.args[:2]
    members = [builder.extract_value(values[0], i) for i in range(3)]
    shape, steps = (cgutils.unpack_tuple(builder, member) for member in members[1:])
    if not view.broadcast:
        constant_steps = [_WORD(view.width), _WORD(1)] if view.width else [_WORD(1)]
        steps[-len(constant_steps) :] = constant_steps
    is_tuple = isinstance(index, types.BaseTuple)
    typed_indices = zip(cgutils.unpack_tuple(builder, values[1]), index) if is_tuple else [(values[1], index)]
    indices = [context.cast(builder, value, index_type, types.int64) for value, index_type in typed_indices]
    data = members[0]
    for axis_index, length, step in zip(indices, shape, steps):
        if numba.config.BOUNDSCHECK:
            cgutils.do_boundscheck(context, builder, axis_index, length)
        data = builder.gep(data, [builder.mul(axis_index, step)])
    return data, shape[len(indices) :], steps[len(indices) :]


@type_callable(operator.getitem)
def _infer_getitem_type(_: object) -> Callable[..., types.Type | None]:
    return lambda view, index: view.infer_item_type(index) if isinstance(view, ViewType) else None


@type_callable(operator.setitem)
def _infer_setitem_type(_: object) -> Callable[..., types.Type | None]:
    def infer_return_type(view: types.Type, index: types.Type, value: types.Type) -> types.Type | None:
        item = view.infer_item_type(index) if isinstance(view, ViewType) else None
        is_number = isinstance(value, types.Number | types.Boolean)
        is_assignable = isinstance(item, LanesType | types.Number) and (is_number or value == item)
        return types.none if is_assignable else None

    return infer_return_type


@type_callable(len)
def _infer_len_type(_: object) -> Callable[..., types.Type | None]:
    return lambda view: types.int64 if isinstance(view, ViewType) else None


@lower_builtin(operator.getitem, ViewType, types.Any)
def _lower_getitem(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    (data, shape, steps), item = _emit_item_address(context, builder, signature, values), signature.return_type
    if isinstance(item, LanesType):
        data = builder.bitcast(data, item.vector.as_pointer())
        return _add_alias_tag(builder.load(data, align=8, typ=item.vector), "float64")
    if isinstance(item, ViewType):
        return make_view(context, builder, item, data, shape, steps)
    dtype = signature.args[0].dtype
    return context.cast(builder, _add_alias_tag(builder.load(data), dtype.name), dtype, item)


@lower_builtin(operator.setitem, ViewType, types.Any, types.Any)
def _lower_setitem(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    (view, index, value_type), data = signature.args, _emit_item_address(context, builder, signature, values)[0]
    if isinstance(item := view.infer_item_type(index), LanesType):
        data, value = (
            builder.bitcast(data, item.vector.as_pointer()),
            broadcast_to_lanes(context, builder, values[2], value_type, item),
        )
        _add_alias_tag(builder.store(value, data, align=8), "float64")
    else:
        _add_alias_tag(builder.store(context.cast(builder, values[2], value_type, view.dtype), data), view.dtype.name)
    return context.get_dummy_value()


@lower_builtin(len, ViewType)
def _lower_len(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    return builder.extract_value(values[0], [1, 0])
