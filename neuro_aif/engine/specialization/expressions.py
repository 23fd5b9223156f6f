"""Symbolic lanes: expressions with the operations of `runtime.simd`, simplified as they are built."""

import contextlib
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from neuro_aif.engine.specialization import virtual_machine as vm

STATE, PLACEHOLDER = -1, -2  # the opcodes of leaves that the linker resolves

_serial_numbers = itertools.count()
_guards: ContextVar[list[Guard]] = ContextVar("guards")


class SpecializationError(Exception):
    """The computation cannot be expressed as straight-line code, so it must run on the engine."""


class Guard(NamedTuple):
    """The assumption that `low` ≤ `expression` ≤ `high`."""

    expression: Expression
    low: float
    high: float = math.inf


class Expression:
    """An operation on other expressions, or a leaf.

    Attributes:
        value: the number of a constant, and otherwise None.
        key: identifies a leaf that is not a constant.
        serial_number: exceeds those of `operands`.
        lower_bound: the largest bound that a guard assumes, or None.
    """

    __slots__ = ("key", "lower_bound", "opcode", "operands", "serial_number", "value")

    def __init__(
        self, opcode: int, operands: tuple[Expression, ...] = (), value: float | None = None, key: Hashable = None
    ) -> None:
        self.opcode, self.operands, self.value, self.key = opcode, operands, value, key
        self.serial_number = next(_serial_numbers)
        self.lower_bound: float | None = None

    @property
    def is_nan(self) -> bool:
        """Whether this is the constant NaN."""
        return self.value is not None and math.isnan(self.value)

    def __float__(self) -> float:
        if self.value is None:
            raise SpecializationError("A kernel needs the value of a symbolic expression.")
        return self.value

    def __int__(self) -> int:
        return int(float(self))

    def __bool__(self) -> bool:
        return bool(float(self))

    def __add__(self, other: Operand) -> Expression:
        return _build_sum(self, to_expression(other))

    def __sub__(self, other: Operand) -> Expression:
        return _build_difference(self, to_expression(other))

    def __rsub__(self, other: Operand) -> Expression:
        return _build_difference(to_expression(other), self)

    def __mul__(self, other: Operand) -> Expression:
        return _build_product(self, to_expression(other))

    def __truediv__(self, other: Operand) -> Expression:
        return _build_quotient(self, to_expression(other))

    def __rtruediv__(self, other: Operand) -> Expression:
        return _build_quotient(to_expression(other), self)

    def __neg__(self) -> Expression:
        return _build_difference(ZERO, self)

    def __gt__(self, other: Operand) -> Expression:
        """Compare with `other`. A symbolic value is assumed to exceed -inf, under a guard."""
        if to_expression(other).value == -math.inf:
            return assume_lower_bound(self, -math.inf)
        return apply_opcode(vm.SELECT_GREATER, self, other, ONE, ZERO)

    def __lt__(self, other: Operand) -> Expression:
        return apply_opcode(vm.SELECT_GREATER, other, self, ONE, ZERO)

    def __ge__(self, other: Operand) -> Expression:
        return apply_opcode(vm.SELECT_GREATER_EQUAL, self, other, ONE, ZERO)

    def __le__(self, other: Operand) -> Expression:
        return apply_opcode(vm.SELECT_GREATER_EQUAL, other, self, ONE, ZERO)

    def __eq__(self, other: Any) -> Any:
        return apply_opcode(vm.SELECT_EQUAL, self, other, ONE, ZERO)

    def __ne__(self, other: Any) -> Any:
        return apply_opcode(vm.SELECT_EQUAL, self, other, ZERO, ONE)

    __radd__, __rmul__ = __add__, __mul__


type Operand = Expression | float

ZERO, ONE = Expression(vm.CONSTANT, value=0.0), Expression(vm.CONSTANT, value=1.0)


def to_expression(x: Operand) -> Expression:
    """Return `x`, or the constant with that value. The constants 0 and 1 are always ZERO and ONE."""
    if isinstance(x, Expression):
        return x
    return ZERO if x == 0 else ONE if x == 1 else Expression(vm.CONSTANT, value=float(x))


def apply_opcode(opcode: int, *operands: Operand) -> Expression:
    """Return the simplified expression for `opcode` of `operands`."""
    expressions = tuple(map(to_expression, operands))
    if opcode in _ARITHMETIC_RULES:
        return _ARITHMETIC_RULES[opcode](*expressions)
    if opcode in _COMPARISONS:
        return _build_selection(opcode, *expressions)
    if opcode in _ELEMENTARY_FUNCTIONS and (value := expressions[0].value) is not None:
        return to_expression(_ELEMENTARY_FUNCTIONS[opcode](value))
    return Expression(opcode, expressions)


def _build_sum(a: Expression, b: Expression) -> Expression:
    if a is ZERO or b is ZERO:
        return b if a is ZERO else a
    if a.value is not None and b.value is not None:
        return to_expression(a.value + b.value)
    return Expression(vm.ADD, (a, b))


def _build_difference(a: Expression, b: Expression) -> Expression:
    if a.value is not None and b.value is not None:
        return to_expression(a.value - b.value)
    if b is ZERO or a.value == -math.inf:
        return a
    return ZERO if a is b else Expression(vm.SUBTRACT, (a, b))


def _build_product(a: Expression, b: Expression) -> Expression:
    if a is ZERO or b is ONE:
        return a
    if b is ZERO or a is ONE:
        return b
    if a.value is not None and b.value is not None:
        return to_expression(a.value * b.value)
    if b.opcode == vm.DIVIDE and b.operands[1] is a:  # this makes a normalised one-hot vector constant
        return b.operands[0]
    return Expression(vm.MULTIPLY, (a, b))


def _build_quotient(a: Expression, b: Expression) -> Expression:
    if a.value is not None and b.value is not None:
        return to_expression(a.value / b.value if b.value else a.value * math.inf)
    if a is ZERO or b is ONE:
        return a
    return ONE if a is b else Expression(vm.DIVIDE, (a, b))


def _build_selection(
    opcode: int, a: Expression, b: Expression, if_true: Expression, if_false: Expression
) -> Expression:
    """Return `if_true` where the comparison `opcode` of `a` with `b` holds, and `if_false` elsewhere."""
    if a.value is not None and b.value is not None:
        return if_true if _COMPARISONS[opcode](a.value, b.value) else if_false
    if if_true is if_false or a is b:
        return if_false if opcode == vm.SELECT_GREATER else if_true
    if opcode == vm.SELECT_GREATER:
        if a.value == -math.inf:
            return if_false
        if a.lower_bound is not None and b.value is not None and a.lower_bound >= b.value:
            return if_true
        if b is ZERO and a.opcode in _COMPARISONS and a.operands[2] is ONE and a.operands[3] is ZERO:
            opcode, a, b = a.opcode, a.operands[0], a.operands[1]
    return Expression(opcode, (a, b, if_true, if_false))


def assume_lower_bound(x: Expression, threshold: float) -> Expression:
    """Return the mask `x` > `threshold`. If `x` is symbolic, that is ONE, under a guard."""
    if x.value is None and (x.lower_bound is None or x.lower_bound < threshold):
        x.lower_bound = threshold
        _guards.get().append(Guard(x, math.nextafter(threshold, math.inf)))
    return apply_opcode(vm.SELECT_GREATER, x, threshold, ONE, ZERO)


def assume_range(x: Expression, low: float, high: float) -> Expression:
    """Return `x`, under the guard that `low` ≤ `x` ≤ `high`."""
    _guards.get().append(Guard(x, low, high))
    return x


_ARITHMETIC_RULES: dict[int, Callable[..., Expression]] = {
    vm.ADD: _build_sum,
    vm.SUBTRACT: _build_difference,
    vm.MULTIPLY: _build_product,
    vm.DIVIDE: _build_quotient,
}
_COMPARISONS = {
    vm.SELECT_GREATER: operator.gt,
    vm.SELECT_GREATER_EQUAL: operator.ge,
    vm.SELECT_EQUAL: operator.eq,
}
_ELEMENTARY_FUNCTIONS: dict[int, Callable[[float], float]] = {
    vm.EXP: lambda x: math.exp(min(x, 700)) if x > -690 else 0.0,
    vm.LOG: lambda x: math.log(x) if x > 0 else -math.inf,
    vm.SQRT: lambda x: math.sqrt(x) if x >= 0 else math.nan,
}


def where(mask: Operand, a: Operand, b: Operand) -> Expression:
    """The symbolic form of `simd.where`. It reduces max(0, x) to x, where that is assumed to be positive."""
    result = _build_selection(vm.SELECT_GREATER, to_expression(mask), ZERO, to_expression(a), to_expression(b))
    if (result.lower_bound or 0) > 0 and result.opcode == vm.SELECT_GREATER:
        left, right, if_true, if_false = result.operands
        if left is if_true is ZERO and right is if_false:
            return right
    return result


def maximum(a: Operand, b: Operand) -> Expression:
    a, b = to_expression(a), to_expression(b)
    return _build_selection(vm.SELECT_GREATER, a, b, a, b)


def any_lane(mask: Operand) -> bool:
    """Return whether `mask` can be positive. Kernels test this to skip work, so true is always a safe answer."""
    value = to_expression(mask).value
    return value is None or value > 0


@contextlib.contextmanager
def collect_guards() -> Iterator[list[Guard]]:
    """Yield a list that receives the assumptions of the comparisons within this context."""
    with _guards.set([]):
        yield _guards.get()


def sort_topologically(
    roots: Iterable[Expression],
    list_dependencies: Callable[[Expression], Iterable[Expression]] = operator.attrgetter("operands"),
) -> list[Expression]:
    """Return `roots` and all expressions that `list_dependencies` reaches from them, in order of creation."""
    pending, reached = list(roots), dict[int, Expression]()
    while pending:
        if (x := pending.pop()).serial_number not in reached:
            reached[x.serial_number] = x
            pending += list_dependencies(x)
    return [reached[serial_number] for serial_number in sorted(reached)]
