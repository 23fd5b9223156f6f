"""Regressors as expressions: their own formulas, applied to the traces of one symbolic trial."""

import functools
import sys
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from neuro_aif.engine.setup.structure import Structure
from neuro_aif.engine.specialization import virtual_machine as vm
from neuro_aif.engine.specialization.expressions import SpecializationError, assume_range, collect_guards
from neuro_aif.engine.specialization.kernel_tracing import Routine, TaskPattern, TrialCodes, trace_routine
from neuro_aif.engine.specialization.symbolic_array import SymbolicArray
from neuro_aif.model import Task
from neuro_aif.signals.regressor_table import Regressor
from neuro_aif.traces.builder import Recording, build_tree


class RegressorRequest:
    """The regressors `definitions` of `task`, by name, and the `variable_keys` of the recorded variables they read.

    Requests are equal if their regressors are the same functions of the record of one Structure.
    """

    def __init__(self, task: Task, definitions: Mapping[str, Regressor], variable_keys: frozenset[str]) -> None:
        self.task, self.definitions, self.variable_keys = task, definitions, variable_keys

    @functools.cached_property
    def _key(self) -> Hashable:
        """The names of the regressors, and those that select their arrays. Only a discrete model has it."""
        label_sets = self.task.acting_model.states, self.task.acting_model.outcomes
        return tuple(self.definitions), *(tuple((name, *labels) for name, labels in x.items()) for x in label_sets)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RegressorRequest) and self._key == other._key


def trace_with_regressors(
    structure: Structure, pattern: TaskPattern, codes: TrialCodes | None, request: RegressorRequest
) -> Routine | None:
    """Return the result of `trace_routine` with the regressors of `request`, or None if either cannot be traced.

    Their outputs are numbered by regressor and then by time. Those that are always NaN are omitted.
    """
    if codes and request.definitions:
        return _trace_regressors(structure, pattern, codes, request)
    return trace_routine(structure, pattern, codes, frozenset())


@functools.lru_cache(maxsize=1024)
def _trace_regressors(
    structure: Structure, pattern: TaskPattern, codes: TrialCodes, request: RegressorRequest
) -> Routine | None:
    if (routine := trace_routine(structure, pattern, codes, request.variable_keys)) is None:
        return None
    arrays: dict[str, Any] = {key: SymbolicArray(x) if x.dtype == object else x for key, x in routine.record.items()}
    task, time_count = request.task, arrays["posterior"].shape[2]
    try:
        with collect_guards() as guards:
            recording = Recording(task.acting_model, task.parameters, time_count, routine.variables, arrays, {}, {})
            traces = build_tree([recording], {"trial": np.arange(1)}, {})
            values = [SymbolicArray(x.formula(traces)).expressions for x in request.definitions.values()]
            outputs = {
                (vm.STORE_REGRESSOR, index): assume_range(x, -sys.float_info.max, sys.float_info.max)
                for index, x in enumerate(np.concatenate(values, axis=None))
                if not x.is_nan
            }
    except SpecializationError:
        return None
    return routine.add_outputs(outputs, guards)
