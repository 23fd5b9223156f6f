"""Running the kernels' Python source on one recorded trial, with one lane of symbolic expressions."""

import functools
import inspect
import itertools
import math
import sys
import threading
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from neuro_aif.declarations import BELIEFS, PART_OF_G, SCORES, Variable
from neuro_aif.engine import kernels
from neuro_aif.engine.generated_types import PART, Record
from neuro_aif.engine.kernels import environment, main_loop, math_utils, trial_clock
from neuro_aif.engine.kernels.planning import outcome_branches
from neuro_aif.engine.layout import CARRY_OVER
from neuro_aif.engine.runtime import simd
from neuro_aif.engine.runtime.structs import ArrayField, Struct
from neuro_aif.engine.setup import allocation
from neuro_aif.engine.setup.encoding import EncodedTasks
from neuro_aif.engine.setup.layout_builder import build_layout
from neuro_aif.engine.setup.structure import Structure
from neuro_aif.engine.specialization import expressions
from neuro_aif.engine.specialization import virtual_machine as vm
from neuro_aif.engine.specialization.expressions import (
    PLACEHOLDER,
    STATE,
    ZERO,
    Expression,
    Guard,
    SpecializationError,
    apply_opcode,
    to_expression,
)
from neuro_aif.engine.state import BEGIN, PAUSED, Inputs
from neuro_aif.model.world import MISSING, SOFT

# Costs are in reads of a symbolic array. Tracing takes about 1.5 µs for each.
MAX_ROUTINE_COST, EXPRESSION_COST = 100_000, 5
_UNKNOWN = "unknown"  # the key of a placeholder for a random draw
_tracing_lock = threading.Lock()  # so that threads wait for a cached trace instead of repeating it

type TaskPattern = tuple[tuple[str, tuple[int, ...], tuple[float | None, ...]], ...]
"""For each array of TaskValues, its name, the shape of one task's row, and the row's constants, or None if symbolic.

A symbolic value is a placeholder whose key is (array name, flat index).
"""


class TrialCodes(NamedTuple):
    """One trial of the fields of Inputs with these names, flattened. `offers` is empty if all are available."""

    length: int
    learning_enabled: int
    outcomes: tuple[int, ...]
    actions: tuple[int, ...]
    offers: tuple[int, ...]


class Routine(NamedTuple):
    """The effect of one trial, or of the start of a run.

    Attributes:
        outputs: by the opcode and target of its store, each value to write, such as the log probability of a step.
        next_state: by the key of a STATE leaf, its value afterwards, if that differs.
        guards: the assumptions under which the expressions hold.
        cost: a measure of the time that tracing and linking take, which is the same on every machine.
        variables: those of `declarations.VARIABLES` that the trial recorded.
        record: their arrays by key, as (1, 1, ...). Floats are expressions.
        body: `outputs`, `next_state`, `guards` and all their operands, in topological order.
    """

    outputs: dict[tuple[int, int], Expression]
    next_state: dict[Any, Expression]
    guards: list[Guard]
    cost: int
    variables: list[Variable]
    record: dict[str, np.ndarray]
    body: list[Expression]

    def add_outputs(self, outputs: dict[tuple[int, int], Expression], guards: list[Guard]) -> Routine | None:
        """Return a copy with further `outputs` and `guards`, or None if it is too costly or needs a random draw."""
        outputs, guards = self.outputs | outputs, self.guards + guards
        roots = *outputs.values(), *self.next_state.values(), *(guard.expression for guard in guards)
        body = expressions.sort_topologically(roots)
        cost = self.cost + EXPRESSION_COST * (len(body) - len(self.body))
        if cost > MAX_ROUTINE_COST or any(x.key == _UNKNOWN for x in body):
            return None
        return self._replace(outputs=outputs, guards=guards, cost=cost, body=body)


def can_specialize(encoded: EncodedTasks) -> bool:
    """Return whether trials of `encoded` can be traced quickly, and affect later ones only by counts and carry-over."""
    layout, scheme = encoded.plan.layout, encoded.structure.scheme
    if scheme.per_policy or layout.open_ended or layout.has_interventions or layout.searches or layout.has_lower:
        return False
    sizes, step_count = encoded.plan.sizes, math.comb(layout.time_count, 2)
    read_count = (step_count * sizes["policy"] + 4) * (sizes["entry"] + sizes["cell"])  # an underestimate
    return not len(layout.gaussian_modalities) and read_count <= MAX_ROUTINE_COST / 4


def trace_routine(
    structure: Structure, pattern: TaskPattern, codes: TrialCodes | None, variable_keys: frozenset[str]
) -> Routine | None:
    """Return the Routine of a trial with `codes`, or of the start of a run if that is None.

    The trial records the variables `variable_keys`, and its outputs are the log probabilities of its scored steps. The
    result is None if the trial cannot be specialised, as when it is too large or an outcome is impossible.
    """
    with _tracing_lock:
        return _trace_routine(structure, pattern, codes, variable_keys)


def clear_routine_cache() -> None:
    _trace_routine.cache_clear()


@functools.lru_cache(maxsize=1024)
def _trace_routine(
    structure: Structure, pattern: TaskPattern, codes: TrialCodes | None, variable_keys: frozenset[str]
) -> Routine | None:
    if codes and SOFT in codes.outcomes:
        return None
    _Array.reads = itertools.count()
    rows = {name: np.zeros((1, *shape)) for name, shape, _ in pattern}
    encoded = EncodedTasks(structure, build_layout(structure), rows, np.zeros((0, 3), int))
    variables = allocation.list_recorded_variables(encoded, BELIEFS, soft=False, makes_outcomes=False)
    variables = [variable for variable in variables if variable.level == SCORES or variable.key in variable_keys]
    block = _create_symbolic_block(encoded, pattern, codes, variables)
    state = _list_state(block)
    try:
        with expressions.collect_guards() as guards:
            _substitute_value(trial_clock.load_runs)(block)
            if codes:
                for key, (array, index) in state.items():
                    array[index] = Expression(STATE, key=key)
                _run_trial(block)
    except SpecializationError:
        return None
    read_count, _Array.reads = next(_Array.reads), itertools.count()
    if any(x is not ZERO for index, x in enumerate(block.beliefs.carried) if ("carried", index) not in state):
        return None
    outputs = {(vm.STORE, step): x for step, x in enumerate(block.record.log_probability[0, 0]) if not x.is_nan}
    next_state = {key: x for key, (array, index) in state.items() if (x := array[index]).key != key}
    record = _read_record(block.record, variables) if variable_keys else {}
    return Routine({}, next_state, [], read_count, variables, record, []).add_outputs(outputs, guards)


def _read_record(record: Any, variables: list[Variable]) -> dict[str, np.ndarray]:
    """Return the first trial of each of `variables` in the symbolic `record`, with NaN at unreached times."""
    arrays = {}
    for name in allocation.list_record_fields(variables, SCORES):
        field, shape = Record._fields[name], getattr(record._struct, name).shape[2:]
        values = np.array(getattr(record, name)[0, 0], object if field.dtype == float else field.dtype)
        arrays[name] = values.reshape(1, 1, *shape)
        if field.dtype == float and field.axes[2] == "time":
            arrays[name][:, :, record.length[0, 0] :] = to_expression(math.nan)
    parts = {x.key: arrays["parts"][:, :, :, getattr(PART, x.key)] for x in variables if x.source == PART_OF_G}
    return arrays | parts


def _run_trial(block: Any) -> None:
    block.clock.phase = BEGIN
    while block.clock.trial == 0:
        if _substitute_value(main_loop._advance_level)(block, 1) != PAUSED:
            raise SpecializationError("The main loop returned a status that needs Python.")


def _list_state(block: Any) -> dict[tuple[str, int], tuple[Any, int]]:
    """Return by key the array and index of each value of `block` that a trial passes to the next."""
    layout, state = block.layout, dict[tuple[str, int], tuple[Any, int]]()
    for table in np.flatnonzero(layout.learned):
        first, stop = (layout.column_entries[layout.table_columns[i]] for i in (table, table + 1))
        state |= {("counts", index): (block.model.counts, index) for index in range(first, stop)}
    units = [*range(layout.state_count, layout.belief_size)] * layout.has_carry_over
    for f in range(layout.factor_count):
        table = layout.first_table[CARRY_OVER] + f
        if layout.table_columns[table] < layout.table_columns[table + 1]:
            units += range(layout.state_starts[f], layout.state_starts[f + 1])
    return state | {("carried", index): (block.beliefs.carried, index) for index in units}


def _create_symbolic_block(
    encoded: EncodedTasks, pattern: TaskPattern, codes: TrialCodes | None, variables: list[Variable]
) -> Any:
    """Return a proxy of a Block for two runs of two trials with `codes`, so that no kernel sees a last or only one."""
    level, stores_parts = max(x.level for x in variables), any(x.source == PART_OF_G for x in variables)
    layout, sizes = encoded.plan.layout, allocation.compute_axis_sizes(encoded, 2, 2, level, stores_parts)
    time_count, zeros = layout.time_count, np.zeros((2, 2), int)
    inputs = Inputs(trial_count=2, agent=zeros[0], row=zeros[0], task=zeros, length=zeros, world=zeros)
    inputs.world_tables = np.zeros((1, 0, 0, 0))
    if codes:
        inputs.length, inputs.learning_enabled = zeros + codes.length, zeros + codes.learning_enabled
        inputs.states = np.full((1, 1, time_count, layout.factor_count), MISSING)
        inputs.outcomes = np.reshape(codes.outcomes, (1, 1, time_count, -1))
        inputs.actions = np.reshape(codes.actions, (1, 1, -1))
        if codes.offers:
            inputs.offers = np.reshape(codes.offers, (1, 1, time_count - 1, -1))
    record = allocation.allocate_record(sizes, level, allocation.list_record_fields(variables, level))
    block = allocation.allocate_block(encoded, sizes, inputs, record)
    block.clock.stop_run = 2
    proxy = _StructProxy(block, {})
    for name, shape, values in pattern:
        row = [Expression(PLACEHOLDER, key=(name, i)) if x is None else to_expression(x) for i, x in enumerate(values)]
        setattr(proxy.model.values, name, _to_nested_lists(np.fromiter(row, object).reshape(1, *shape), True))
    return proxy


class _StructProxy:
    """A copy of a Struct, made field by field on first access. `proxies` holds those of all structs, by id."""

    def __init__(self, struct: Struct, proxies: dict[int, _StructProxy]) -> None:
        self._struct, self._proxies = struct, proxies
        proxies[id(struct)] = self

    def __getattr__(self, name: str) -> Any:
        field, value = self._struct._fields[name], getattr(self._struct, name)
        if isinstance(value, Struct):
            value = self._proxies.get(id(value)) or _StructProxy(value, self._proxies)
        elif value is None:
            value = []
        elif isinstance(field, ArrayField):
            value = _to_nested_lists(value[..., 0] if field.width else value, value.dtype == float)
        setattr(self, name, value)
        return value


class _Array(list):
    """An array of several axes, or of expressions. A lane index after the last axis is ignored."""

    reads = itertools.count()  # of all instances, in the current trace

    def __getitem__(self, index: Any) -> Any:
        if next(_Array.reads) > MAX_ROUTINE_COST:
            raise SpecializationError(f"Tracing exceeded {MAX_ROUTINE_COST} array reads.")
        if type(index) is not tuple:
            return list.__getitem__(self, index)
        item: Any = self
        for i in index:
            item = item if type(item) is Expression else list.__getitem__(item, i)
        return item

    def __setitem__(self, index: Any, value: Any) -> None:
        if type(index) is not tuple:
            list.__setitem__(self, index, to_expression(value))
        elif type(item := list.__getitem__(self, index[0])) is Expression:
            self[index[0]] = value
        else:
            item[index[1] if len(index) == 2 else index[1:]] = value


def _to_nested_lists(values: np.ndarray, has_expressions: bool) -> list[Any]:
    if values.ndim > 1:
        return _Array(_to_nested_lists(row, has_expressions) for row in values)
    return _Array(map(to_expression, values.tolist())) if has_expressions else values.tolist()


_SUBSTITUTES = {
    id(simd.full): to_expression,
    id(simd.full_like): lambda like, x: to_expression(x),
    id(simd.where): expressions.where,
    id(simd.maximum): expressions.maximum,
    id(simd.any_lane): expressions.any_lane,
    id(simd.exp): functools.partial(apply_opcode, vm.EXP),
    id(simd.exp2): lambda x: apply_opcode(vm.EXP, x * math.log(2)),
    id(simd.log): functools.partial(apply_opcode, vm.LOG),
    id(simd.log_ratio): lambda p, q: apply_opcode(vm.LOG, to_expression(p) / q),
    id(simd.sqrt): functools.partial(apply_opcode, vm.SQRT),
    id(math_utils.is_above_underflow): expressions.assume_lower_bound,
    # These two tests only save work, so one answer is always safe.
    id(outcome_branches._has_preferences): lambda model: to_expression(1),
    id(outcome_branches._has_same_belief): lambda layout, first, second, lane: False,
    id(environment.derive_key): lambda key, counter: 0,
    id(environment.draw_uniform): lambda key, counter: Expression(PLACEHOLDER, key=_UNKNOWN),
}
_namespaces: dict[str, dict[str, Any]] = {}


def _substitute_value(value: Any) -> Any:
    """Return the symbolic counterpart of a kernel, its module or a SIMD operation. Any other `value` is unchanged."""
    if id(value) in _SUBSTITUTES:
        return _SUBSTITUTES[id(value)]
    if isinstance(value, ModuleType) and value.__name__.startswith(kernels.__name__):
        return SimpleNamespace(_substitute_globals(value.__name__))
    function = inspect.unwrap(value) if callable(value) else None
    if not (isinstance(function, FunctionType) and function.__module__.startswith(kernels.__name__)):
        return value
    return FunctionType(function.__code__, _substitute_globals(function.__module__), argdefs=function.__defaults__)


def _substitute_globals(module_name: str) -> dict[str, Any]:
    """Return the symbolic counterparts of the globals of the kernels' module `module_name`."""
    if module_name not in _namespaces:
        namespace = _namespaces[module_name] = {}  # its own functions refer to it before it is filled
        namespace |= {name: _substitute_value(x) for name, x in vars(sys.modules[module_name]).items()} | {"WIDTH": 1}
    return _namespaces[module_name]
