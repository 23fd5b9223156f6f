"""An array of expressions that NumPy and xarray accept, so that formulas written for arrays can be traced."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from neuro_aif.engine.specialization.expressions import Expression, SpecializationError, to_expression, where
from neuro_aif.engine.specialization.ufuncs import PROBABILITY_TRANSLATIONS, apply_ufunc
from neuro_aif.types import Flags

_COMPARISONS = np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal


class SymbolicArray(NDArrayOperatorsMixin):
    """Stands for an array of floats. Use it within `collect_guards`.

    Only a constant counts as NaN, so the caller must guard that its results are finite. An operation that is not
    implemented raises SpecializationError.

    Attributes:
        expressions: an array of Expression objects.
    """

    dtype = np.dtype(float)

    def __init__(self, values: Any) -> None:
        self.expressions = _to_expressions(values)
        self.shape, self.ndim = self.expressions.shape, self.expressions.ndim

    def __getitem__(self, index: Any) -> SymbolicArray:
        return SymbolicArray(self.expressions[index])

    def reshape(self, *shape: int) -> SymbolicArray:
        return SymbolicArray(self.expressions.reshape(*shape))

    def take(self, indices: Any, axis: int) -> SymbolicArray:
        return SymbolicArray(self.expressions.take(indices, axis))

    def astype(self, dtype: type[float], copy: bool = True) -> SymbolicArray:
        return self

    def clip(self, low: float, high: float | None = None) -> Any:
        return np.maximum(low, self if high is None else np.minimum(high, self))

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise SpecializationError("A formula needs the values of a symbolic array.")

    def __array_ufunc__(self, function: np.ufunc, method: str, *operands: Any, **options: object) -> Any:
        if method != "__call__" or options:
            raise SpecializationError(f"A symbolic array lacks {function.__name__}.{method} with options {[*options]}.")
        if function is np.isnan:
            return _mark_nan(self)
        if function is np.matmul:
            return SymbolicArray(np.matmul(*map(_to_expressions, operands)))
        return _map_elements(partial(_apply_to_elements, function), *operands)

    def __array_function__(self, function: Any, types: object, arguments: Any, options: Any) -> SymbolicArray:
        if function not in _FUNCTIONS:
            raise SpecializationError(f"A symbolic array lacks np.{function.__name__}.")
        return SymbolicArray(_FUNCTIONS[function](*arguments, **options))


def _to_expressions(values: Any) -> np.ndarray:
    if isinstance(values, SymbolicArray):
        return values.expressions
    return np.asarray(np.frompyfunc(to_expression, 1, 1)(values), object)


def _map_elements(function: Callable[..., Expression], *operands: Any) -> SymbolicArray:
    with np.errstate(all="ignore"):
        return SymbolicArray(np.frompyfunc(function, len(operands), 1)(*map(_to_expressions, operands)))


def _mark_nan(array: SymbolicArray) -> Flags:
    return np.reshape([x.is_nan for x in array.expressions.flat], array.shape)


def _apply_to_elements(function: np.ufunc, *operands: Expression) -> Expression:
    if all(x.value is not None for x in operands):
        return to_expression(function(*(x.value for x in operands)))
    if function not in _COMPARISONS and any(x.is_nan for x in operands):
        return to_expression(math.nan)
    return PROBABILITY_TRANSLATIONS.get(function, partial(apply_ufunc, function))(*operands)


def _sort_array(array: Any, axis: int) -> np.ndarray:
    """Sort along `axis` by a bubble network. A row with a NaN becomes all NaN."""
    items = [array.take(index, axis) for index in range(array.shape[axis])]
    for stop in range(len(items), 1, -1):
        for i, j in itertools.pairwise(range(stop)):
            items[i], items[j] = np.minimum(items[i], items[j]), np.maximum(items[i], items[j])
    return np.stack([*map(_to_expressions, items)], axis)


def _concatenate_arrays(arrays: Sequence[Any], axis: int) -> np.ndarray:
    return np.concatenate([*map(_to_expressions, arrays)], axis)


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: partial(_map_elements, where),
    np.nan_to_num: lambda array: np.where(_mark_nan(array), 0, array),
    np.pad: lambda array, *arguments, **options: np.pad(array.expressions, *arguments, **options),
    np.einsum: lambda subscripts, *arrays, optimize: np.einsum(subscripts, *map(_to_expressions, arrays)),
    np.concatenate: _concatenate_arrays,
    np.sort: _sort_array,
}
