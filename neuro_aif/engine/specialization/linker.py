"""Combining routines into instructions: common subexpressions, dead code, loop invariants and registers."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from neuro_aif.engine.specialization import virtual_machine as vm
from neuro_aif.engine.specialization.expressions import (
    ONE,
    PLACEHOLDER,
    STATE,
    Expression,
    Guard,
    apply_opcode,
    sort_topologically,
)
from neuro_aif.engine.specialization.kernel_tracing import Routine
from neuro_aif.types import Ints

_VALIDITY_KEY = "validity"


class Code(NamedTuple):
    """The fields of a Program that hold its routines. Routine i of the linker's input has the number i + 1.

    Attributes:
        leaf_keys: for CONSTANT, LOAD_TRIAL and LOAD_POINT, the value or key that each index stands for.
    """

    instructions: Ints
    routine_starts: list[int]
    leaf_keys: dict[int, list[Any]]
    register_count: int


class _Results(NamedTuple):
    """The fields of a Routine with these names, after merging."""

    outputs: dict[tuple[int, int], Expression]
    next_state: dict[Hashable, Expression]


class Linker:
    """Collects routines, in which equal expressions are one object."""

    def __init__(self) -> None:
        self._routines: list[_Results] = []
        self._expressions: dict[Hashable, Expression] = {}
        self._varying: set[int] = set()  # the serial numbers of the expressions that can differ between trials
        self._validity = self._intern_expression(
            Expression(STATE, key=_VALIDITY_KEY)
        )  # the first state, so in VALIDITY_REGISTER

    def add_routine(self, routine: Routine, resolve: Callable[[Any], Expression], guards: Sequence[Guard]) -> int:
        """Add `routine` with further `guards`, and return its number. `resolve` maps placeholder keys to values."""
        values = {x.serial_number: resolve(x.key) for x in routine.body if x.opcode == PLACEHOLDER}
        formulas = sort_topologically([*values.values(), *(guard.expression for guard in guards)])
        merged = dict[int, Expression]()
        for x in (*formulas, *routine.body):
            if x.operands:
                result = self._apply_opcode(x.opcode, *[merged[y.serial_number] for y in x.operands])
            elif x.opcode == PLACEHOLDER:
                result = merged[values[x.serial_number].serial_number]
            else:  # a new leaf, without the bound that this routine's guards assume
                result = self._intern_expression(Expression(x.opcode, key=x.key) if x.value is None else x)
            merged[x.serial_number] = result
        next_state = {key: merged[x.serial_number] for key, x in routine.next_state.items()}
        next_state[_VALIDITY_KEY] = self._combine_guards(
            [Guard(merged[x.serial_number], low, high) for x, low, high in (*guards, *routine.guards)]
        )
        outputs = {store: merged[x.serial_number] for store, x in routine.outputs.items()}
        self._routines.append(_Results(outputs, next_state))
        return len(self._routines)

    def _intern_expression(self, x: Expression) -> Expression:
        key = x.opcode, x.value, x.key, *[operand.serial_number for operand in x.operands]
        if key not in self._expressions:
            self._expressions[key] = x
            if x.opcode in (STATE, vm.LOAD_TRIAL) or any(y.serial_number in self._varying for y in x.operands):
                self._varying.add(x.serial_number)
        return self._expressions[key]

    def _apply_opcode(self, opcode: int, *operands: Expression) -> Expression:
        key = opcode, None, None, *[operand.serial_number for operand in operands]
        if (result := self._expressions.get(key)) is None:
            result = self._expressions[key] = self._intern_expression(apply_opcode(opcode, *operands))
        return result

    def _combine_guards(self, guards: Sequence[Guard]) -> Expression:
        """Return the next value of VALIDITY_REGISTER. The invariant `guards` cost one instruction per trial in all."""
        validity, distinct = (
            self._intern_expression(ONE),
            {(x.expression.serial_number, x.low, x.high): x for x in guards},
        )
        for is_varying in False, True:
            for x, low, high in distinct.values():
                if (x.serial_number in self._varying) == is_varying:
                    bounds = (self._intern_expression(Expression(vm.CONSTANT, value=bound)) for bound in (low, high))
                    validity = self._apply_opcode(vm.GUARD, validity, x, *bounds)
        return self._apply_opcode(vm.MULTIPLY, self._validity, validity)

    def _find_live_expressions(self) -> list[Expression]:
        """Return the expressions on which some output or guard depends, on the same trial or a later one."""

        def list_dependencies(x: Expression) -> Iterable[Expression]:
            if x.opcode != STATE:
                return x.operands
            return [routine.next_state[x.key] for routine in self._routines if x.key in routine.next_state]

        outputs = [x for routine in self._routines for x in routine.outputs.values()]
        return sort_topologically([self._validity, *outputs], list_dependencies)

    def generate_code(self) -> Code:
        """Return the instructions of the prologue, which computes all invariant expressions, and of each routine."""
        live, varying = self._find_live_expressions(), self._varying
        state_keys = [x.key for x in live if x.opcode == STATE]
        emitter = _Emitter(state_keys, [x for x in live if x.serial_number not in varying])
        for outputs, next_state in self._routines:
            updates = {key: next_state[key] for key in state_keys if key in next_state}
            body = sort_topologically(
                [*outputs.values(), *updates.values()], lambda x: x.operands if x.serial_number in varying else ()
            )
            body = _schedule_expressions([x for x in body if x.serial_number in varying])
            emitter.emit_routine(_Results(outputs, updates), body)
        leaf_keys = defaultdict(list, {opcode: list(indices) for opcode, indices in emitter.leaf_indices.items()})
        instructions = np.array([[*fields, 0, 0, 0][:6] for fields in emitter.instructions]).reshape(-1, 6)
        return Code(instructions, emitter.routine_starts, leaf_keys, emitter.register_count)


def _schedule_expressions(body: Sequence[Expression]) -> list[Expression]:
    """Order the topologically sorted `body` by depth, so that the processor can overlap adjacent instructions."""
    depths = dict[int, int]()
    for x in body:
        depths[x.serial_number] = 1 + max((depths.get(y.serial_number, 0) for y in x.operands), default=0)
    return sorted(body, key=lambda x: (depths[x.serial_number], x.opcode))


class _Emitter:
    """Assigns registers: first the state, then the `invariants`, then temporaries that all routines share."""

    def __init__(self, state_keys: Sequence[Hashable], invariants: Sequence[Expression]) -> None:
        self.instructions: list[tuple[int, ...]] = []
        self.leaf_indices: dict[int, dict[Hashable, int]] = defaultdict(dict)
        self._state_registers = {key: register for register, key in enumerate(state_keys)}
        self._registers: dict[int, int] = {}
        for register, x in enumerate(invariants, len(state_keys)):
            self._emit_expression(x, register)
        self.register_count = self._first_temporary = len(state_keys) + len(invariants)
        self.routine_starts = [0, len(self.instructions)]

    def _emit_expression(self, x: Expression, target: int) -> None:
        if x.operands:
            self.instructions.append((x.opcode, target, *(self._registers[y.serial_number] for y in x.operands)))
        else:
            indices = self.leaf_indices[x.opcode]
            index = indices.setdefault(x.value if x.opcode == vm.CONSTANT else x.key, len(indices))
            self.instructions.append((x.opcode, target, index))
        self._registers[x.serial_number] = target

    def emit_routine(self, routine: _Results, body: Sequence[Expression]) -> None:
        """Emit the expressions `body`, and then the stores and the updates of the state of `routine`."""
        updates = {self._state_registers[k]: x for k, x in routine.next_state.items()}
        last_uses = {y.serial_number: index for index, x in enumerate(body) for y in x.operands}
        results = {x.serial_number for x in (*routine.outputs.values(), *updates.values())}
        free_registers, next_register = list[int](), self._first_temporary
        for index, x in enumerate(body):
            if x.opcode == STATE and x.serial_number not in results:
                self._registers[x.serial_number] = self._state_registers[x.key]
                continue
            if not free_registers:
                free_registers, next_register = [next_register], next_register + 1
            if x.opcode == STATE:  # an update may overwrite its register before another update reads it
                self._registers[x.serial_number] = free_registers.pop()
                self.instructions.append((vm.COPY, self._registers[x.serial_number], self._state_registers[x.key]))
                continue
            self._emit_expression(x, free_registers.pop())
            for operand in {y.serial_number for y in x.operands} - results:
                if last_uses[operand] == index and self._registers[operand] >= self._first_temporary:
                    free_registers.append(self._registers[operand])
        stores = routine.outputs | {(vm.COPY, target): x for target, x in updates.items()}
        self.instructions += [(*store, self._registers[x.serial_number]) for store, x in stores.items()]
        self.register_count = max(self.register_count, next_register)
        self.routine_starts.append(len(self.instructions))
