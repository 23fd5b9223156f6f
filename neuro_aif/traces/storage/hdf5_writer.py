"""Writing a tree to an HDF5 file, in the layout that the netCDF-4 format specifies.

xarray applies the CF conventions, and h5py stores the result. xarray's own writers do not serve: h5netcdf takes 17
times as long as h5py, and netCDF4 refuses names such as "$1", and sorts the groups of a file that it builds in memory.
"""

import itertools
import math
import operator
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np
import xarray as xr
from xarray.backends.common import ensure_dtype_not_object
from xarray.conventions import cf_encoder, encode_dataset_coordinates

from neuro_aif.errors import InputError
from neuro_aif.traces.storage.netcdf_names import NON_COORDINATE_PREFIX, PLACEHOLDER_NAME, RESERVED_ATTRIBUTES

_CHUNK_BYTES = 1_000_000
_SLAB_BYTES = 64_000_000  # of a variable that are computed or copied at once
_INVALID_CHARACTER = re.compile("[\0\ud800-\udfff]")  # HDF5 ends a string at NUL, and UTF-8 has no surrogates
_BACK_REFERENCE = np.dtype([("dataset", h5py.ref_dtype), ("dimension", np.uint32)], align=True)


@dataclass
class _Dimension:
    identifier: int  # unique in the file
    scale: h5py.Dataset
    back_references: list[tuple[h5py.Reference, int]] = field(default_factory=list)


def write_groups(tree: xr.DataTree, file: h5py.File) -> None:
    """Write each node of `tree` as a group of `file`, which must be empty and track the order of creation."""
    identifiers = itertools.count()

    def write_subtree(node: xr.DataTree, group: h5py.Group, inherited: Mapping[Any, _Dimension]) -> None:
        _validate_names([*node.children, *node.variables, *node.sizes], f"a group, variable or axis in {node.path}")
        variables, attributes = encode_dataset_coordinates(node.to_dataset(inherit=False))
        variables, attributes = cf_encoder({name: _convert_dtype(x) for name, x in variables.items()}, attributes)
        _write_attributes(group, attributes)
        dimensions = _write_variables(group, variables, inherited, identifiers)
        for name, child in node.children.items():
            write_subtree(child, group.create_group(name, track_order=True), {**inherited, **dimensions})
        for dimension in dimensions.values():
            if dimension.back_references:
                dimension.scale.attrs["REFERENCE_LIST"] = np.array(dimension.back_references, _BACK_REFERENCE)

    write_subtree(tree, file, {})


def _validate_names(names: Iterable[object], description: str) -> None:
    for name in names:
        if not isinstance(name, str) or not name:
            raise InputError(f"The name of {description} is {name!r}, but netCDF needs a string that is not empty.")
        _validate_strings([name], f"The name of {description}")


def _validate_strings(strings: Iterable[object], description: str) -> None:
    """Raise an InputError about `description` unless HDF5 can store each of `strings` whole."""
    for string in strings:
        if match := _INVALID_CHARACTER.search(string.decode("latin-1") if isinstance(string, bytes) else str(string)):
            raise InputError(
                f"{description} has the character {match[0]!r} in {reprlib.repr(string)}, which netCDF cannot store. "
                "Remove that character."
            )


def _convert_dtype(variable: xr.Variable) -> xr.Variable:
    """Return `variable` with a NumPy dtype in place of a pandas one, and with float32 in place of float16.

    netCDF has no float16: its C library reads such an array as strings, and crashes.
    """
    if not isinstance(variable.dtype, np.dtype):
        return variable.to_base_variable().copy(data=np.asarray(variable.values))
    return variable.astype(np.float32) if variable.dtype == np.float16 else variable


def _write_variables(
    group: h5py.Group,
    variables: Mapping[Any, xr.Variable],
    inherited: Mapping[Any, _Dimension],
    identifiers: Iterator[int],
) -> dict[Any, _Dimension]:
    """Write `variables` to `group`, and return the dimensions that they add to the `inherited` ones."""
    sizes = {axis: size for variable in variables.values() for axis, size in variable.sizes.items()}
    coordinate_names = {name for name, variable in variables.items() if variable.dims == (name,)}
    prefixes = dict.fromkeys(sizes.keys() - coordinate_names, NON_COORDINATE_PREFIX)
    datasets = {name: _write_dataset(group, prefixes.get(name, "") + name, x) for name, x in variables.items()}
    dimensions = {}
    for axis, size in sizes.items():
        if axis in coordinate_names:
            scale, scale_name = datasets.pop(axis), axis
        elif axis in inherited:
            continue
        else:
            scale, scale_name = (
                group.create_dataset(axis, (size,), ">f4", track_order=True),
                f"{PLACEHOLDER_NAME}{size:10}",
            )
        scale.make_scale(scale_name)
        dimensions[axis] = _Dimension(next(identifiers), scale)
        scale.attrs["_Netcdf4Dimid"] = np.int32(dimensions[axis].identifier)
    visible_dimensions = {**inherited, **dimensions}
    for name, dataset in datasets.items():
        if axes := variables[name].dims:
            _attach_dimensions(dataset, [visible_dimensions[axis] for axis in axes])
    return dimensions


def _attach_dimensions(dataset: h5py.Dataset, dimensions: list[_Dimension]) -> None:
    """Link `dataset` to its `dimensions`. HDF5's `attach_scale` would reopen every dataset that already uses them."""
    references = np.empty(len(dimensions), h5py.vlen_dtype(h5py.ref_dtype))
    for index, dimension in enumerate(dimensions):
        references[index] = np.array([dimension.scale.ref], h5py.ref_dtype)
        dimension.back_references.append((dataset.ref, index))
    dataset.attrs["DIMENSION_LIST"] = references
    dataset.attrs["_Netcdf4Coordinates"] = np.array([dimension.identifier for dimension in dimensions], np.int32)


def _write_dataset(group: h5py.Group, name: str, variable: xr.Variable) -> h5py.Dataset:
    """Write `variable` to `group`. An array of numbers gets checksums, and the compression that its encoding names."""
    try:
        variable = ensure_dtype_not_object(variable, name=name)
    except ValueError as error:
        raise InputError(
            f"The variable {name!r} of {group.name} cannot be saved ({error}). Convert it to numbers or to strings."
        ) from error
    options: dict[str, Any] = {"track_order": True}
    if variable.dtype.kind in "UOT":
        strings = variable.values.astype(object)
        _validate_strings(strings.flat, f"The variable {name!r} of {group.name}")
        dataset = group.create_dataset(name, data=strings, dtype=h5py.string_dtype(), **options)
    else:
        if variable.ndim and variable.size:
            options |= {"fletcher32": True, "chunks": choose_chunk_shape(variable)}
            if variable.encoding.get("zlib") or variable.encoding.get("compression"):
                options |= {"compression": variable.encoding.get("complevel") or "gzip", "shuffle": True}
        fill_value = variable.attrs.get("_FillValue")
        dataset = group.create_dataset(name, variable.shape, variable.dtype, fillvalue=fill_value, **options)
        for slab in _iter_slabs(variable):
            dataset[slab] = variable[slab].values
    _write_attributes(dataset, variable.attrs)
    return dataset


def _write_attributes(target: h5py.HLObject, attributes: Mapping[str, Any]) -> None:
    _validate_names(attributes, f"an attribute of {target.name}")
    for name, value in attributes.items():
        if name in RESERVED_ATTRIBUTES:
            raise InputError(f"netCDF reserves the attribute name {name!r}. Rename that attribute of {target.name}.")
        if (values := _convert_attribute(value)) is None:
            raise InputError(
                f"The attribute {name!r} of {target.name} is {reprlib.repr(value)}, but netCDF stores only a number, "
                "a string, or a list of either."
            )
        if values.dtype == object:
            _validate_strings(values.flat, f"The attribute {name!r} of {target.name}")
            target.attrs.create(name, values, dtype=h5py.string_dtype())
        else:
            target.attrs.create(name, np.atleast_1d(values), dtype=np.float32 if values.dtype == np.float16 else None)


def _convert_attribute(value: object) -> np.ndarray | None:
    """Return `value` as an array of numbers or of string objects, with at most one axis, or None if it is neither."""
    try:
        values = np.asarray(value)
    except ValueError:  # ragged
        return None
    if values.ndim > 1 or values.dtype.kind not in "iufSU":
        return None
    if values.dtype.kind in "iuf":
        return values
    strings = np.array(value, object)  # `values` has lost any trailing NUL, and has converted numbers to text
    return strings if all(isinstance(x, str | bytes) for x in strings.flat) else None


def choose_chunk_shape(variable: xr.Variable) -> tuple[int, ...]:
    """Return the shape of the chunks in which `variable`, which is not empty, is stored."""
    return _split_evenly(variable.shape, _CHUNK_BYTES // variable.dtype.itemsize)


def _split_evenly(shape: tuple[int, ...], max_elements: int) -> tuple[int, ...]:
    """Return blocks that span the last axes and split the preceding one evenly. HDF5's default pads by up to 50%."""
    block_shape = list[int]()
    for length in reversed(shape):
        block_shape.insert(0, math.ceil(length / math.ceil(length / max_elements)))
        max_elements = max(max_elements // length, 1)
    return tuple(block_shape)


def _iter_slabs(variable: xr.Variable) -> Iterator[tuple[slice, ...]]:
    """Yield slices of whole chunks that cover `variable`, so that a lazy one need not fit in memory."""
    if variable.size:
        chunk_shape = choose_chunk_shape(variable)
        chunk_counts = tuple(math.ceil(length / chunk) for length, chunk in zip(variable.shape, chunk_shape))
        steps = map(operator.mul, chunk_shape, _split_evenly(chunk_counts, _SLAB_BYTES // _CHUNK_BYTES))
        yield from itertools.product(
            *(
                [slice(start, start + step) for start in range(0, length, step)]
                for length, step in zip(variable.shape, steps)
            )
        )
