"""A register machine that replays rows of trials at many points. A register has one lane per point."""

import numpy as np

from neuro_aif.engine.runtime.jit import entry, kernel
from neuro_aif.engine.runtime.simd import WIDTH, any_lane, exp, log, sqrt, where
from neuro_aif.engine.runtime.structs import Struct, View, array, indices, lanes

MAX_WIDTH = 4 * WIDTH  # lanes per register: several vectors share the cost of decoding an instruction
PROLOGUE = 0  # the routine that computes all that is the same on every trial
VALIDITY_REGISTER = 0  # 1 while every guard has held, and then 0


# An instruction is (opcode, target, a, b, c, d). The last five are registers, unless a comment says otherwise.
ADD, SUBTRACT, MULTIPLY, DIVIDE, EXP, LOG, SQRT, COPY = range(8)
SELECT_GREATER, SELECT_GREATER_EQUAL, SELECT_EQUAL = range(8, 11)  # c if the comparison of a with b holds, else d
GUARD = 11  # a if c ≤ b ≤ d, else 0
CONSTANT = 12  # a is an index in `constants`
LOAD_TRIAL = 13  # a is a column of `trial_values`
LOAD_POINT = 14  # a is a row of `point_values`
LOAD_INDEXED = 15  # the register a holds a row of `point_values`
STORE = 16  # the register a holds the log probability of the step `target`
STORE_REGRESSOR = 17  # the register a holds the row `target` of `regressors`


class Program(Struct):
    """The routines, and the sequence in which each row of trials calls them. A call is one item of that sequence."""

    instructions = indices("instruction", "field")
    routine_starts = indices("routine")
    constants = array(float, "constant")
    row_starts = indices("row")  # its first call
    call_routine = indices("call")
    call_trial = indices("call")  # its index on the trial axis of the outputs
    trial_values = array(float, "call", "column")


class Registers(Struct):
    """A register file for each width. A lane's results are the same in all of them."""

    narrow = lanes("register")
    medium = lanes("register", width=2 * WIDTH)
    wide = lanes("register", width=MAX_WIDTH)


class Evaluation(Struct):
    """The inputs and outputs of one execution. A group is a row, with a range of `points` at which to replay it."""

    groups = indices("group", "row, start and stop")
    points = indices("sorted point")
    point_values = array(float, "value", "point")
    log_probability = array(float, "point", "trial", "step")
    regressors = array(float, "point", "regressor and time", "trial")
    has_failed = array(np.int8, "point")  # a guard did not hold, so its outputs are undefined


@entry
def execute_program(
    program: Program, registers: Registers, evaluation: Evaluation, first_group: int, stop_group: int
) -> None:
    """Replay the groups of `evaluation` from `first_group` up to `stop_group`, and write their outputs."""
    for group in range(first_group, stop_group):
        row, stop = evaluation.groups[group, 0], evaluation.groups[group, 2]
        for first in range(evaluation.groups[group, 1], stop, MAX_WIDTH):
            count = min(stop - first, MAX_WIDTH)
            if count <= WIDTH:
                _replay_row(program, registers.narrow, evaluation, row, first, count)
            elif count <= 2 * WIDTH:
                _replay_row(program, registers.medium, evaluation, row, first, count)
            else:
                _replay_row(program, registers.wide, evaluation, row, first, count)


@kernel
def _replay_row(program: Program, x: View, evaluation: Evaluation, row: int, first: int, count: int) -> None:
    """Replay `row` in the registers `x`, at the `count` points from index `first` of `evaluation.points`."""
    x[VALIDITY_REGISTER] = 1.0
    _execute_routine(program, x, evaluation, PROLOGUE, 0, first, count)
    for call in range(program.row_starts[row], program.row_starts[row + 1]):
        if any_lane(x[VALIDITY_REGISTER]):
            _execute_routine(program, x, evaluation, program.call_routine[call], call, first, count)
    for lane in range(count):
        if not x[VALIDITY_REGISTER, lane]:
            evaluation.has_failed[evaluation.points[first + lane]] = 1


@kernel
def _execute_routine(
    program: Program, x: View, evaluation: Evaluation, routine: int, call: int, first: int, count: int
) -> None:
    """Execute `routine` for `call`. The other arguments are those of `_replay_row`."""
    for index in range(program.routine_starts[routine], program.routine_starts[routine + 1]):
        instruction = program.instructions[index]
        opcode, target, a, b = instruction[0], instruction[1], instruction[2], instruction[3]
        if opcode == MULTIPLY:
            x[target] = x[a] * x[b]
        elif opcode == ADD:
            x[target] = x[a] + x[b]
        elif opcode == SUBTRACT:
            x[target] = x[a] - x[b]
        elif opcode == DIVIDE:
            x[target] = x[a] / x[b]
        elif opcode == SELECT_GREATER:
            x[target] = where(x[a] > x[b], x[instruction[4]], x[instruction[5]])
        elif opcode == SELECT_GREATER_EQUAL:
            x[target] = where(x[a] >= x[b], x[instruction[4]], x[instruction[5]])
        elif opcode == SELECT_EQUAL:
            x[target] = where(x[a] == x[b], x[instruction[4]], x[instruction[5]])
        elif opcode == GUARD:
            is_valid = where(x[b] <= x[instruction[5]], x[a], 0.0)
            x[target] = where(x[b] >= x[instruction[4]], is_valid, 0.0)
        elif opcode == EXP:
            x[target] = exp(x[a])
        elif opcode == LOG:
            x[target] = log(x[a])
        elif opcode == SQRT:
            x[target] = sqrt(x[a])
        elif opcode == COPY:
            x[target] = x[a]
        elif opcode == CONSTANT:
            x[target] = program.constants[a]
        elif opcode == LOAD_TRIAL:
            x[target] = program.trial_values[call, a]
        elif opcode == STORE:
            for lane in range(count):
                point = evaluation.points[first + lane]
                evaluation.log_probability[point, program.call_trial[call], target] = x[a, lane]
        elif opcode == STORE_REGRESSOR:
            for lane in range(count):
                point = evaluation.points[first + lane]
                evaluation.regressors[point, target, program.call_trial[call]] = x[a, lane]
        else:
            values = evaluation.point_values[a if opcode == LOAD_POINT else int(x[a, 0])]
            x[target] = values[evaluation.points[first]]  # for the spare lanes
            for lane in range(count):
                x[target, lane] = values[evaluation.points[first + lane]]
