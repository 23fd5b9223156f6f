"""The choice of an option by its expected free energy, one step ahead.

G = -utility - information gain        information gain = ½ ln det(I + Π J P Jᵀ)        π = σ(ln E - γG)
"""

from neuro_aif.engine.continuous.binary_filter import forecast_binary_outcome, uses_binary_filter
from neuro_aif.engine.continuous.failures import is_finite, require_valid
from neuro_aif.engine.continuous.forecast import forecast_states
from neuro_aif.engine.continuous.linear_algebra import absorb_row, project_root, set_diagonal
from neuro_aif.engine.continuous.program import HABIT, PREFERENCE, Program, run_routine
from neuro_aif.engine.continuous.quadrature import (
    NODES,
    WEIGHTS,
    compute_binary_entropy,
    integrate_binary_entropy,
    integrate_sigmoid,
)
from neuro_aif.engine.continuous.state import (
    BETA,
    INFORMATION_WEIGHT,
    INVALID_HABIT,
    INVALID_PREFERENCE,
    LAPSE,
    Clock,
    ContinuousBlock,
    Step,
)
from neuro_aif.engine.continuous.update import load_component
from neuro_aif.engine.continuous.vectors import full
from neuro_aif.engine.kernels.math_utils import LOG_ZERO, clear_range, copy_range
from neuro_aif.engine.kernels.planning.policy_selection import sample_action, softmax
from neuro_aif.engine.runtime.jit import inlined, kernel
from neuro_aif.engine.runtime.simd import Lanes, Mask, any_lane, log, sqrt, where
from neuro_aif.model.world import FREE


@inlined
def load_context(program: Program, clock: Clock, step: Step, option: Lanes, time: int) -> None:
    """Set the registers of the inputs, of the indicators of `option`, and of `repeated`, `time` and `trial`."""
    x = program.registers
    for i in range(len(step.inputs)):
        x[program.first_input + i] = step.inputs[i]
    repeated = full(0.0)
    for u in range(program.first_context - program.first_option):
        x[program.first_option + u] = option == u
        repeated += (option == u) * step.choice_trace[u]
    x[program.first_context], clock.lacks_option[0] = repeated, option < 0
    x[program.first_context + 1], x[program.first_context + 2] = time, clock.trial


@inlined
def is_intact(block: ContinuousBlock, g: int) -> Mask:
    """Return the lanes in which outcome `g` is not lesioned."""
    return block.interventions.gain[block.program.state_count + g] > 0


@inlined
def reports_scores(block: ContinuousBlock) -> bool:
    """Return whether anything reads the options' utilities, posterior or probabilities, besides the choice."""
    record = block.record
    return block.summary.is_enabled + len(record.utility) + len(record.posterior) + len(record.probability) > 0


@inlined
def update_choice_trace(program: Program, clock: Clock, step: Step) -> None:
    """Move each option's trace towards 1 if it was chosen and otherwise 0, keeping the fraction `habit_memory`."""
    run_routine(program, HABIT)
    memory, has_chosen = program.registers[program.habit_memory], (step.chosen[0] >= 0) * clock.active[0]
    require_valid(clock, (memory >= 0) * (memory <= 1), INVALID_HABIT, 0)
    for u in range(len(step.choice_trace)):
        trace = memory * step.choice_trace[u] + (1 - memory) * (step.chosen[0] == u)
        step.choice_trace[u] = where(has_chosen, trace, step.choice_trace[u])


@kernel
def predict_outcomes(block: ContinuousBlock, needs_information: bool) -> Lanes:
    """Set the outcomes' means and variances under the forecast. Return the information gain, if `needs_information`."""
    program, choice, scratch, forecast = block.program, block.choice, block.scratch, block.forecast
    x, size, information = program.registers, program.gaussian_count, full(0.0)
    clear_range(choice.outcome_mean, 0, program.outcome_count)
    for c in range(len(forecast.weight)):
        load_component(program, block.clock, block.grid, forecast, c)
        set_diagonal(scratch.system, size, size, 1.0)
        for g in range(program.outcome_count):
            mean, variance = (
                x[program.outcome_mean[g]],
                project_root(scratch.row, forecast.root[c], x, program.outcome_jacobian[g]),
            )
            if program.is_binary[g]:
                if needs_information:
                    entropy = integrate_binary_entropy(mean, sqrt(variance))
                    information -= is_intact(block, g) * forecast.weight[c] * entropy
                mean = integrate_sigmoid(mean, sqrt(variance))[0]
                variance = mean * (1 - mean)
            else:
                variance += x[program.outcome_variance[g]]
                if needs_information:
                    scale = is_intact(block, g) / sqrt(x[program.outcome_variance[g]])
                    for i in range(size):
                        scratch.row[i] *= scale
                    absorb_row(scratch.system, scratch.row, size, size)
            choice.component_mean[c, g], choice.component_variance[c, g] = mean, variance
            choice.outcome_mean[g] += forecast.weight[c] * mean
        for i in range(size if needs_information else 0):
            if any_lane(scratch.system[i, i] > 1):
                information += forecast.weight[c] * log(scratch.system[i, i])
    for g in range(program.outcome_count):
        choice.outcome_variance[g] = 0.0
        for c in range(len(forecast.weight)):
            deviation = choice.component_mean[c, g] - choice.outcome_mean[g]
            choice.outcome_variance[g] += forecast.weight[c] * (choice.component_variance[c, g] + deviation * deviation)
        if needs_information and program.is_binary[g]:
            information += is_intact(block, g) * compute_binary_entropy(choice.outcome_mean[g])
    return information


@inlined
def evaluate_preference(program: Program, g: int, outcome: Lanes) -> Lanes:
    """Return the log preference of outcome `g` at the value `outcome`."""
    program.registers[program.first_outcome + g] = outcome
    run_routine(program, PREFERENCE + g)
    return program.registers[program.preference[g]]


@kernel
def compute_utility(block: ContinuousBlock, g: int) -> Lanes:
    """Return the expected log preference of outcome `g`, under its prediction."""
    program, choice, mean = block.program, block.choice, block.choice.outcome_mean[g]
    if program.preference_degree[g] == 1:
        return evaluate_preference(program, g, mean)
    if program.is_binary[g]:
        return mean * evaluate_preference(program, g, full(1.0)) + (1 - mean) * evaluate_preference(
            program, g, full(0.0)
        )
    utility = full(0.0)
    for c in range(len(block.forecast.weight)):
        sd = sqrt(choice.component_variance[c, g])
        for k in range(len(NODES)):
            outcome = choice.component_mean[c, g] + NODES[k] * sd
            utility += block.forecast.weight[c] * WEIGHTS[k] * evaluate_preference(program, g, outcome)
    return utility


@kernel
def choose_option(block: ContinuousBlock) -> None:
    """Score each option by the outcomes that it predicts at the next time, and sample one unless one is imposed."""
    program, clock, step, choice = block.program, block.clock, block.step, block.choice
    information, information_weight, logits = full(0.0), choice.settings[INFORMATION_WEIGHT], choice.log_action
    affects_choice = program.outcomes_use_step > 0 and any_lane(1 - (information_weight == 0))
    clamp = block.interventions.clamp[len(block.interventions.clamp) - 1]
    gamma = where(clamp == clamp, clamp, 1 / choice.settings[BETA])
    for u in range(len(logits)):
        load_context(program, clock, step, full(u), clock.time + 1)
        if u == 0 and uses_binary_filter(block):
            forecast_binary_outcome(block)
        elif u == 0 or program.outcomes_use_step:
            if u == 0 or program.dynamics_use_step:
                forecast_states(block)
            information = predict_outcomes(block, affects_choice or block.summary.is_enabled > 0)
        choice.utility[u], choice.information_gain[u] = 0.0, information_weight * information
        for g in range(program.outcome_count):
            if program.preference_degree[g]:
                choice.utility[u] += compute_utility(block, g)
                require_valid(clock, is_finite(choice.utility[u]), INVALID_PREFERENCE, g)
        run_routine(program, HABIT)
        require_valid(clock, is_finite(program.registers[program.habit]), INVALID_HABIT, 0)
        choice.expected_free_energy[u] = -choice.utility[u] - choice.information_gain[u]
        logit = program.registers[program.habit] - gamma * choice.expected_free_energy[u]
        logits[u] = where(step.available[u], logit, LOG_ZERO)
    clock.has_forecast = 1 - program.dynamics_use_step
    if reports_scores(block):
        copy_range(choice.action_probability, logits, 0, len(logits))
        softmax(choice.posterior, choice.action_probability)
    for u in range(len(logits)):
        logits[u] = where(step.available[u], choice.action_precision[clock.time] * logits[u], LOG_ZERO)
    drawn = sample_action(choice.action_probability, logits, choice.settings[LAPSE], step.action_draw[0])
    step.chosen[0] = where(step.chosen[0] == FREE, drawn, step.chosen[0])
