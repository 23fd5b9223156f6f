"""The formulas of a traced task function, as expressions for the engine's virtual machine.

NumPy evaluates the steps that depend only on a point, or only on a trial's conditions. Those are leaves. The virtual
machine evaluates the steps that depend on both.
"""

from collections.abc import Collection, Hashable

from neuro_aif.engine.specialization import virtual_machine as vm
from neuro_aif.engine.specialization.expressions import Expression, Guard, apply_opcode, collect_guards, to_expression
from neuro_aif.engine.specialization.ufuncs import apply_ufunc
from neuro_aif.fitting.tracing.tracer import Trace, Traced

POINT, TRIAL = 1, 2  # bit flags for what a step depends on


class SymbolicFormulas:
    """The steps of `trace` as expressions.

    Args:
        trace: the record of one path through the task function.
        path: its number. With a step's index, it forms the key of a leaf.
        parameter_names: the arguments that are free parameters. The others are conditions.
        indexed_names: those parameters that have a value per level of a column. The LOAD_TRIAL leaf of such a step
            holds the parameter's index.
        offset: 0 for the conditions of the current trial, and 1 for those of the next. It ends a LOAD_TRIAL key.
        point_keys: the key of each LOAD_POINT leaf by its formula. It is extended, so that paths share their leaves.

    Attributes:
        guards: the bounds that the steps must satisfy, other than those of the conditions alone.

    Raises:
        SpecializationError: if a step needs an operation that the virtual machine lacks.
    """

    def __init__(
        self,
        trace: Trace,
        path: int,
        parameter_names: Collection[str],
        indexed_names: Collection[str],
        offset: int,
        point_keys: dict[Hashable, tuple[int, int]],
    ) -> None:
        self.expressions: list[Expression] = []
        self.guards: list[Guard] = []
        dependencies = list[int]()
        for index, (name, function, operands) in enumerate(trace.steps):
            dependency = (
                0 if function else (POINT | TRIAL * (name in indexed_names)) if name in parameter_names else TRIAL
            )
            for operand in operands:
                dependency |= dependencies[operand.step] if isinstance(operand, Traced) else 0
            if dependency == POINT:
                formula = (
                    name,
                    function,
                    *(self.expressions[x.step].key if isinstance(x, Traced) else x for x in operands),
                )
                expression = Expression(vm.LOAD_POINT, key=point_keys.setdefault(formula, (path, index)))
            elif dependency == TRIAL or not function:
                expression = Expression(vm.LOAD_TRIAL, key=(path, index, offset))
                expression = expression if dependency == TRIAL else apply_opcode(vm.LOAD_INDEXED, expression)
            else:
                arguments = (self.expressions[x.step] if isinstance(x, Traced) else to_expression(x) for x in operands)
                with collect_guards() as domain_guards:
                    expression = apply_ufunc(function, *arguments)
                self.guards += domain_guards
            dependencies.append(dependency)
            self.expressions.append(expression)
            if dependency & POINT:
                self.guards.append(Guard(expression, *trace.bounds[index]))
