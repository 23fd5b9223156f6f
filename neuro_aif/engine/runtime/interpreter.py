"""Python proxies for kernels' arguments under NUMBA_DISABLE_JIT=1, so that a debugger can step through kernels."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neuro_aif.engine.runtime.simd import Lanes
from neuro_aif.engine.runtime.structs import ArrayField, Index, Struct


def wrap_interpreted_entry(entry: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `entry` so that its Struct arguments behave as they do in compiled code."""

    @functools.wraps(entry)
    def call_entry(*arguments: object) -> Any:
        # Kernels compute every lane, and then mask out the lanes that hold infinities or NaN.
        with np.errstate(all="ignore"):
            return entry(*(_StructProxy(value) if isinstance(value, Struct) else value for value in arguments))

    return call_entry


class _StructProxy:
    """A Struct with compiled semantics: only its integer fields can be assigned to."""

    _struct: Struct

    def __init__(self, struct: Struct) -> None:
        vars(self)["_struct"] = struct
        for name, field in struct._fields.items():
            value = getattr(struct, name, None)
            if isinstance(field, ArrayField):
                values = np.zeros(field.compute_shape(dict.fromkeys(field.axes, 0))) if value is None else value
                vars(self)[name] = ViewProxy(values, bool(field.width))
            elif isinstance(value, Struct):
                vars(self)[name] = _StructProxy(value)

    def __getattr__(self, name: str) -> int:
        return getattr(self._struct, name)

    def __setattr__(self, name: str, value: int) -> None:
        setattr(self._struct, name, int(value))


class ViewProxy:
    """A View with compiled semantics. `values` is the underlying array, for inspection in a debugger."""

    def __init__(self, values: NDArray, has_lanes: bool) -> None:
        self.values, self.shape, self._has_lanes = values, values.shape, has_lanes

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Index) -> Any:
        item = self.values[_validate_index(index)]
        if item.ndim == 0:
            return item if item.dtype == np.uint64 else item.item()
        return Lanes(item) if self._has_lanes and item.ndim == 1 else ViewProxy(item, self._has_lanes)

    def __setitem__(self, index: Index, value: Lanes | float) -> None:
        self.values[_validate_index(index)] = value.values if isinstance(value, Lanes) else value

    def __repr__(self) -> str:
        return f"View({self.values})"


def _validate_index(index: Index) -> tuple[int, ...]:
    indices = tuple(map(operator.index, index if isinstance(index, tuple) else (index,)))
    if min(indices) < 0:
        raise IndexError(f"index={index} is negative. Kernels do not support negative indices.")
    return indices
