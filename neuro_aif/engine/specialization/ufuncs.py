"""NumPy's and SciPy's elementwise functions, as expressions. Guards keep each within its instructions' domain."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import entr, expit, rel_entr

from neuro_aif.engine.specialization import virtual_machine as vm
from neuro_aif.engine.specialization.expressions import (
    Expression,
    SpecializationError,
    apply_opcode,
    assume_range,
    maximum,
    to_expression,
    where,
)

MAX_EXPONENT, MAX_LOG_ARGUMENT = 680.0, 1e300  # within the domains of the SIMD functions
MAX_SERIES_ARGUMENT = 1e-4  # at which a cubic series and a difference from 1 both have relative errors under 1e-11


def apply_ufunc(function: Callable[..., Any], *operands: Expression) -> Expression:
    """Return the expression for `function` of the finite `operands`. Call this within `collect_guards`."""
    if function not in _TRANSLATIONS:
        raise SpecializationError(f"The virtual machine has no instruction for {function!r}.")
    return _TRANSLATIONS[function](*operands)


def _build_quotient(a: Expression, b: Expression) -> Expression:
    """Return `a` / `b`. The guard of a quotient detects a divisor of 0, unless it is simplified to a constant."""
    if a is b or a.value == 0:
        assume_range(b == 0, 0.0, 0.0)
    return a / b


def _build_exp(x: Expression) -> Expression:
    return apply_opcode(vm.EXP, assume_range(x, -MAX_EXPONENT, MAX_EXPONENT))


def _build_log(x: Expression) -> Expression:
    return apply_opcode(vm.LOG, assume_range(x, 1 / MAX_LOG_ARGUMENT, MAX_LOG_ARGUMENT))


def _build_power(base: Expression, exponent: Expression) -> Expression:
    """Return `base` ** `exponent`. Unless that is a square, the guards reject a negative `base`."""
    if exponent.value == 2:
        return base * base
    is_zero = (base == 0) * (to_expression(0) < exponent)
    return where(is_zero, 0.0, _build_exp(exponent * _build_log(where(is_zero, 1.0, base))))


def _multiply_by_log(weight: Expression, x: Expression) -> Expression:
    """Return `weight` × ln `x`, where `weight` is negligible if `x` is below the domain of the logarithm."""
    return weight * apply_opcode(vm.LOG, maximum(1 / MAX_LOG_ARGUMENT, x))


def _apply_series_near_zero(x: Expression, value: Expression, quadratic: float, cubic: float) -> Expression:
    """Return `value`, or x + `quadratic` x² + `cubic` x³ where `x` is so small that `value` suffers cancellation."""
    return where(x * x < MAX_SERIES_ARGUMENT**2, x * (1 + x * (quadratic + x * cubic)), value)


_TRANSLATIONS: dict[Any, Callable[..., Expression]] = {
    np.add: lambda a, b: a + b,
    np.subtract: lambda a, b: a - b,
    np.multiply: lambda a, b: a * b,
    np.divide: _build_quotient,
    np.negative: lambda a: -a,
    np.positive: lambda a: a,
    np.square: lambda a: a * a,
    np.absolute: lambda a: maximum(a, -a),
    np.fabs: lambda a: maximum(a, -a),
    np.maximum: maximum,
    np.minimum: lambda a, b: where(a < b, a, b),
    np.less: lambda a, b: a < b,
    np.less_equal: lambda a, b: a <= b,
    np.greater: lambda a, b: b < a,
    np.greater_equal: lambda a, b: a >= b,
    np.equal: lambda a, b: a == b,
    np.not_equal: lambda a, b: a != b,
    np.isfinite: lambda a: to_expression(1),
    np.sqrt: lambda a: apply_opcode(vm.SQRT, a),
    np.exp: _build_exp,
    np.log: _build_log,
    np.log1p: lambda a: _apply_series_near_zero(a, _build_log(1 + a), -1 / 2, 1 / 3),
    np.log2: lambda a: _build_log(a) / math.log(2),
    np.log10: lambda a: _build_log(a) / math.log(10),
    np.expm1: lambda a: _apply_series_near_zero(a, _build_exp(a) - 1, 1 / 2, 1 / 6),
    np.power: _build_power,
    np.tanh: lambda a: _apply_series_near_zero(a, 1 - 2 / (1 + _build_exp(2 * a)), 0, -1 / 3),
    expit: lambda a: 1 / (1 + _build_exp(-a)),
}
# These hold only for probabilities, and for a positive `q`.
PROBABILITY_TRANSLATIONS: dict[Any, Callable[..., Expression]] = {
    entr: lambda p: _multiply_by_log(-p, p),
    rel_entr: lambda p, q: _multiply_by_log(p, p / q),
}
