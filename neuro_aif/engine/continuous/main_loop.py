"""The only loop over runs, trials and times of the continuous engine. It can return and resume at any time step."""

from neuro_aif.engine.continuous.binary_filter import (
    apply_binary_outcome,
    forecast_binary_outcome,
    reset_binary_filter,
    uses_binary_filter,
)
from neuro_aif.engine.continuous.choice import choose_option, load_context, reports_scores, update_choice_trace
from neuro_aif.engine.continuous.environment import read_action_inputs, reset_world, step_environment
from neuro_aif.engine.continuous.forecast import forecast_states, move_to_anchors, reset_belief
from neuro_aif.engine.continuous.interventions import load_interventions, reweight_levels, scale_forecast
from neuro_aif.engine.continuous.linear_algebra import triangularise_root
from neuro_aif.engine.continuous.recording import record_choice, record_perception, summarise_beliefs
from neuro_aif.engine.continuous.reflex import update_reflexes
from neuro_aif.engine.continuous.state import Clock, ContinuousBlock, Mixture
from neuro_aif.engine.continuous.update import update_belief
from neuro_aif.engine.continuous.vectors import WIDTH, full
from neuro_aif.engine.kernels.math_utils import clear_range
from neuro_aif.engine.kernels.planning.policy_selection import softmax
from neuro_aif.engine.runtime.jit import entry, kernel
from neuro_aif.engine.runtime.simd import Mask, any_lane, where
from neuro_aif.engine.runtime.structs import View
from neuro_aif.engine.state import Inputs
from neuro_aif.model.world import MISSING


@entry
def advance_continuous(block: ContinuousBlock, step_limit: int) -> bool:
    """Advance `block` by up to `step_limit` time steps, and return whether its runs have finished.

    A `step_limit` of 0 only sets the initial beliefs, and their summary.
    """
    clock = block.clock
    if step_limit == 0:
        _assign_runs(clock, block.inputs)
        _load_trial(block, True)
        _begin_trial(block)
        summarise_beliefs(block, False)
    for step_index in range(step_limit):
        if clock.first_run >= clock.stop_run:
            break
        if step_index == 0 or clock.trial + clock.time == 0:
            _assign_runs(clock, block.inputs)
        if step_index == 0 or clock.time == 0:
            _load_trial(block, step_index == 0 or clock.trial == 0 or clock.tasks_vary > 0)
        if clock.time == 0:
            _begin_trial(block)
        skips_trial = any_lane(clock.skipping[0])
        if skips_trial and clock.time == 0:
            _copy_belief(block.saved, block.posterior, full(1.0))
        _run_time_step(block)
        clock.time += 1
        if clock.time == clock.time_count:
            if skips_trial:
                _copy_belief(block.posterior, block.saved, clock.skipping[0])
            clock.trial, clock.time = clock.trial + 1, 0
            if clock.trial == block.inputs.trial_count:
                clock.first_run, clock.trial = clock.first_run + WIDTH, 0
    return clock.first_run >= clock.stop_run


@kernel
def _run_time_step(block: ContinuousBlock) -> None:
    """Forecast, observe, infer and act. With options, a trial's first time has no transition and no outcome."""
    clock, step, choice = block.clock, block.step, block.choice
    has_options = len(step.available) > 1
    has_transition = clock.time > 0 or not has_options
    step_environment(block, has_transition)
    move_to_anchors(block.program, step, block.posterior)
    if block.interventions.is_enabled:
        load_interventions(block, has_transition)
    if has_transition:
        if uses_binary_filter(block):
            if not clock.has_forecast:
                forecast_binary_outcome(block)
            apply_binary_outcome(block)
        else:
            load_context(block.program, clock, step, step.chosen[0], clock.time)
            if not clock.has_forecast:
                forecast_states(block)
            if block.interventions.is_active:
                _update_under_interventions(block, True)
            else:
                update_belief(block)
        if len(step.reflex_action) and block.environment.is_simulated:
            update_reflexes(block)
        if has_options:
            update_choice_trace(block.program, clock, step)
    elif block.interventions.is_active:
        _update_under_interventions(block, False)
    if block.summary.is_enabled:
        summarise_beliefs(block, has_transition)
    if len(block.record.observed):
        record_perception(block)

    clock.has_forecast, step.chosen[0] = 0, MISSING
    for u in range(len(step.available) if reports_scores(block) or not has_options else 0):
        choice.utility[u] = choice.information_gain[u] = choice.expected_free_energy[u] = choice.log_action[u] = 0.0
    if clock.time + 1 < clock.time_count:
        read_action_inputs(block)
        if has_options:
            choose_option(block)
    if not has_options:
        choice.posterior[0] = choice.action_probability[0] = 1.0
        step.chosen[0] = where(step.chosen[0] == MISSING, MISSING, full(0.0))
    record_choice(block)


@kernel
def _update_under_interventions(block: ContinuousBlock, has_transition: bool) -> None:
    """Update the belief. Without `has_transition` it is its own forecast, and only the affected lanes change."""
    is_affected = block.interventions.is_affected[0]
    if not has_transition:
        load_context(block.program, block.clock, block.step, full(0.0), 1)  # any valid context: nothing is observed
        _copy_belief(block.forecast, block.posterior, full(1.0))
        for c in range(len(block.forecast.weight)):
            triangularise_root(block.forecast.root[c], block.scratch.system, block.scratch.row, is_affected)
    scale_forecast(block)
    update_belief(block)
    for axis in range(len(block.grid.strides)):
        reweight_levels(block, block.posterior, axis, full(1.0))
    if not has_transition:
        _copy_belief(block.posterior, block.forecast, 1 - is_affected)


@kernel
def _fill_lane(target: View, start: int, source: View, lane: int) -> None:
    for i in range(len(source)):
        target[start + i, lane] = source[i]


@kernel
def _assign_runs(clock: Clock, inputs: Inputs) -> None:
    """Set each lane's run and row, and list the rows."""
    clock.row_count = 0
    for lane in range(WIDTH):
        has_run = clock.first_run + lane < clock.stop_run
        clock.run[lane] = run = clock.first_run + lane * has_run
        clock.has_run[0, lane], clock.row[0, lane] = has_run, inputs.row[run]
        if lane == 0 or inputs.row[run] != clock.distinct_rows[clock.row_count - 1]:
            clock.distinct_rows[clock.row_count] = inputs.row[run]
            clock.row_count += 1


@kernel
def _load_trial(block: ContinuousBlock, may_change_task: bool) -> None:
    """Mark the lanes that run this trial, and load the numbers of each one's task and world if they have changed.

    The tasks are looked up only if `may_change_task`.
    """
    clock, inputs, values, process = block.clock, block.inputs, block.values, block.environment.program
    for k in range(clock.row_count):
        row = clock.distinct_rows[k]
        is_skipped = 1.0 if inputs.length[row, clock.trial] == 0 else 0.0
        clock.skipping[0] = where(clock.row[0] == row, is_skipped, clock.skipping[0])
    clock.active[0] = clock.has_run[0] * clock.called[0] * (1 - clock.skipping[0])
    for lane in range(WIDTH if may_change_task else 0):
        task = inputs.task[clock.run[lane], clock.trial]
        if task != clock.task[lane]:
            clock.task[lane], block.binary_filter.is_current = task, 0
            _fill_lane(block.program.registers, block.program.first_number, values.numbers[task], lane)
            _fill_lane(block.choice.settings, 0, values.settings[task], lane)
            _fill_lane(block.choice.action_precision, 0, values.action_precision[task], lane)
            for cause in range(len(block.grid.link_values)):
                _fill_lane(block.grid.link_values[cause], 0, values.link_values[task, cause], lane)
    for lane in range(WIDTH if block.environment.is_simulated else 0):
        world = inputs.world[inputs.row[clock.run[lane]], clock.trial] if len(inputs.world) else 0
        if world != clock.world[lane]:
            clock.world[lane] = world
            _fill_lane(process.registers, process.first_number, values.world_numbers[world], lane)


@kernel
def _begin_trial(block: ContinuousBlock) -> None:
    """Restore the inputs' defaults and, unless they carry over, the initial beliefs and true states."""
    program, clock, step, grid = block.program, block.clock, block.step, block.grid
    for i in range(len(step.inputs)):
        step.inputs[i] = program.registers[program.first_default + i]
    step.chosen[0], clock.has_forecast = MISSING, 0
    clear_range(grid.cause_log_evidence, 0, len(grid.cause_log_evidence))
    if clock.trial == 0 or not clock.carries_over:
        clear_range(step.choice_trace, 0, len(step.choice_trace))
        clear_range(step.reflex_action, 0, len(step.reflex_action))
        clear_range(step.reflex_error, 0, len(step.reflex_error))
        if len(grid.cause_log_posterior) == 1:
            grid.cause_log_posterior[0] = 0.0
        softmax(grid.cause_posterior, grid.cause_log_posterior)
        reset_belief(program, clock, grid, block.posterior)
        if uses_binary_filter(block):
            reset_binary_filter(block)
        if block.environment.is_simulated:
            reset_world(block)


@kernel
def _copy_belief(target: Mixture, source: Mixture, mask: Mask) -> None:
    """Copy the lanes in `mask` from `source` to `target`."""
    for c in range(len(source.weight)):
        target.weight[c] = where(mask, source.weight[c], target.weight[c])
        target.conditional_weight[c] = where(mask, source.conditional_weight[c], target.conditional_weight[c])
        for i in range(len(source.mean[0])):
            target.mean[c, i] = where(mask, source.mean[c, i], target.mean[c, i])
            for j in range(len(source.mean[0])):
                target.root[c, i, j] = where(mask, source.root[c, i, j], target.root[c, i, j])
