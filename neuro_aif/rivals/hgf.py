"""The hierarchical Gaussian filter (Mathys et al. 2011, 2014), for binary and for continuous outcomes."""

import numpy as np

from neuro_aif.engine.runtime.array_lanes import unpack_lanes
from neuro_aif.engine.runtime.jit import inlined
from neuro_aif.engine.runtime.simd import Lanes, full, log, maximum, where
from neuro_aif.engine.runtime.structs import View
from neuro_aif.errors import InputError, make_unknown_name_error
from neuro_aif.fitting.choice_model import RivalOutput
from neuro_aif.fitting.priors import LogitNormal, LogNormal, Normal
from neuro_aif.rivals.common import CHOICE_PRIORS, POSITION_RESPONSES, apply_softmax, label_outputs
from neuro_aif.rivals.declaration import rival
from neuro_aif.rivals.lane_kernels import LaneKernel, exp, log_add_exp, select_trial, stack_columns
from neuro_aif.tasks.change_point import change_point
from neuro_aif.tasks.volatility import volatility
from neuro_aif.types import Flags, Floats, Ints

UPDATES = ("enhanced", "standard")
MAX_LOG_VARIANCE = 200.0  # of a step; beyond it the filter has diverged
# An outlier can make the continuous filter's log variance overshoot without diverging. Its learning rate is then 1.
MAX_OVERSHOOT = 100.0
# Above an omega of about -0.5, the binary filter's log odds and volatility drive each other to infinity.
BINARY_OMEGA_PRIOR = LogitNormal(-2.5, 1.25, low=-10, high=-1)


type Beliefs = tuple[Lanes, Lanes, Lanes, Lanes]
"""The mean and variance of the hidden value x, and those of its log volatility z."""


def _name_belief_outputs(state: str) -> tuple[str, ...]:
    """Return the names of what `_record_beliefs` writes. They are those of an agent's regressors for `state`."""
    suffixes = "forecast", "forecast_variance", "mean", "variance", "mean_change"
    return *(f"{state}_{suffix}" for suffix in suffixes), "volatility_mean", "volatility_variance", "is_valid"


BINARY_OUTPUTS = (*_name_belief_outputs("log_odds"), "winner_forecast", "winner_outcome_error", "winner_surprise")
CONTINUOUS_OUTPUTS = (*_name_belief_outputs("mean"), "position_outcome_error", "position_surprise", "learning_rate")
BELIEF_OUTPUT_COUNT = len(_name_belief_outputs(""))
FIRST_OPTION = len(BINARY_OUTPUTS)  # the index of the first option's probability among the outputs


@rival(
    priors={"omega": BINARY_OMEGA_PRIOR, "precision": LogNormal(5), "stickiness": CHOICE_PRIORS["stickiness"]},
    optional={
        "meta_omega": Normal(-4, 2),
        "kappa": LogNormal(1, 0.5),
        "decay": LogitNormal(0.1, 1.5),
        "start_volatility": Normal(0, 1),
        "log_odds_weight": LogNormal(1),
        "probability_weight": Normal(0, 4),
        "lapse": CHOICE_PRIORS["lapse"],
    },
    task=volatility,
    vectorized=True,
)
def binary_hgf(
    choice: Ints,
    winner: Floats,
    magnitude_1: Floats,
    magnitude_2: Floats,
    offered: Flags,
    learning: Flags,
    omega: float = -2.0,
    meta_omega: float = -4.0,
    kappa: float = 1.0,
    decay: float = 0.0,
    start_volatility: float = 0.0,
    precision: float = 5.0,
    log_odds_weight: float = 0.0,
    probability_weight: float = 0.0,
    stickiness: float = 0.0,
    lapse: float = 0.0,
    losses: bool = False,
    scale: float = 100.0,
    update: str = "enhanced",
) -> RivalOutput:
    """Score choices between two options by the three-level binary HGF.

    Option 2 wins with the probability p = σ(x). The log odds x step with the variance exp(kappa z + omega), and z with
    the variance exp(meta_omega). Both beliefs start with a variance of 1. With the magnitudes m in units of `scale`,
    the logit of option 2 is precision (p m₂ - (1 - p) m₁) + log_odds_weight x + probability_weight (2p - 1).

    Args:
        choice: as in `rival`, and so are `offered` and `learning`.
        winner: 1 if option 2 won, 0 if option 1 did, or NaN. It is read by `tasks.volatility`, as are the magnitudes.
        omega: the log variance of the step of x at z = 0, usually written ω₂.
        meta_omega: the log variance of the step of z, usually written ω₃.
        kappa: the coupling of z to the variance of the step of x. At 0 the filter has two levels.
        decay: the fraction of x that is lost per trial.
        start_volatility: the initial mean of z.
        precision: the inverse temperature of the expected values.
        log_odds_weight: the exponent ζ of the unit-square sigmoid, which is the whole choice rule if `precision` is 0.
        probability_weight: the weight of the probabilities alone, beside that of the expected values.
        stickiness: as in `rescorla_wagner`, and so is `lapse`.
        losses: as in `tasks.volatility`, and so is `scale`.
        update: "standard" is the update of Mathys et al., under which the precision of z can become negative.
            "enhanced" updates the mean of z first, and never lowers its precision.
    """
    if offered.shape[1] < 2:
        raise InputError(f"binary_hgf chooses between two options, but the task has {offered.shape[1]}.")
    valence = np.where(losses, -1.0, 1.0)
    weights = valence * precision / scale, valence * log_odds_weight, valence * probability_weight
    parameters = omega, meta_omega, kappa, decay, *weights, stickiness, lapse, start_volatility
    columns = stack_columns(len(offered), choice, winner, magnitude_1, magnitude_2, learning)
    outputs = _run_binary_hgf(parameters, (columns, offered, _is_enhanced(update)), FIRST_OPTION + offered.shape[1])
    probabilities, regressors = label_outputs(outputs, BINARY_OUTPUTS)
    _validate_beliefs(regressors.pop("is_valid"), update)
    return probabilities, regressors


@LaneKernel
def _run_binary_hgf(
    parameters: View, outputs: View, _: View, columns: Floats, offered: Flags, is_enhanced: bool
) -> None:
    start_volatility = parameters[0, 9]
    beliefs, previous_choice = (full(0.0), full(1.0), start_volatility, full(1.0)), -1
    for trial in range(len(columns)):
        omega, meta_omega, kappa, decay, precision, log_odds_weight, probability_weight, stickiness, lapse = (
            unpack_lanes(select_trial(parameters, trial), 9)
        )
        chosen, winner, magnitude_1, magnitude_2, is_learning = columns[trial]
        forecast, variances = _forecast_beliefs(beliefs, omega, meta_omega, kappa, decay)
        beliefs, log_odds, row = forecast, forecast[0], outputs[trial]
        probability = 1 / (1 + exp(-log_odds))
        if is_learning and not np.isnan(winner):
            evidence = probability * (1 - probability), winner - probability
            beliefs = _update_beliefs(forecast, variances, evidence, omega, kappa, is_enhanced, np.inf)
        _record_beliefs(row, forecast, beliefs, omega, kappa, full(0.0), full(1.0))
        row[BELIEF_OUTPUT_COUNT], row[BELIEF_OUTPUT_COUNT + 1] = probability, winner - probability
        row[BELIEF_OUTPUT_COUNT + 2] = log_add_exp(full(0.0), (1 - 2 * winner) * log_odds)

        for option in range(offered.shape[1]):
            row[FIRST_OPTION + option] = stickiness * int(option == previous_choice)
        row[FIRST_OPTION + 1] += (
            precision * (probability * magnitude_2 - (1 - probability) * magnitude_1)
            + log_odds_weight * log_odds
            + probability_weight * (2 * probability - 1)
        )
        apply_softmax(row, FIRST_OPTION, offered[trial], lapse)
        previous_choice = int(chosen) if chosen >= 0 else previous_choice


@rival(
    priors={"omega": Normal(-6, 2), "noise_ratio": LogNormal(1)},
    optional={"meta_omega": Normal(-3, 2), "kappa": LogNormal(1, 0.5), "start_volatility": Normal(0, 1)},
    task=change_point,
    responses=POSITION_RESPONSES,
    vectorized=True,
)
def continuous_hgf(
    position: Floats,
    noise: Floats,
    learning: Flags,
    omega: float = -6.0,
    meta_omega: float = -3.0,
    kappa: float = 1.0,
    noise_ratio: float = 1.0,
    start: float = 0.5,
    start_variance: float = 1 / 12,
    start_volatility: float = 0.0,
    start_volatility_variance: float = 1.0,
    low: float = 0.0,
    high: float = 300.0,
    update: str = "enhanced",
) -> RivalOutput:
    """Predict positions by the two-level continuous HGF.

    A position is Gaussian around x, which steps as in `binary_hgf`. The filter works in fractions of the scale from
    `low` to `high`, so its parameters do not depend on the data's unit. Its regressors are in that unit.

    Args:
        position: the outcome, or NaN. It is read by `tasks.change_point`, as is its standard deviation `noise`.
        learning: as in `rival`.
        omega: as in `binary_hgf`, and so are `meta_omega`, `kappa`, `start_volatility` and `update`.
        noise_ratio: as in `tasks.change_point`, and so are `low` and `high`.
        start: the initial mean of x.
        start_variance: the initial variance of x.
        start_volatility_variance: the initial variance of z.
    """
    initial_beliefs = start, start_variance, start_volatility, start_volatility_variance
    parameters = omega, meta_omega, kappa, noise_ratio, low, high - low, *initial_beliefs
    data = stack_columns(len(position), position, noise, learning), _is_enhanced(update)
    regressors = dict(zip(CONTINUOUS_OUTPUTS, _run_continuous_hgf(parameters, data, len(CONTINUOUS_OUTPUTS))))
    _validate_beliefs(regressors.pop("is_valid"), update)
    return regressors


@LaneKernel
def _run_continuous_hgf(parameters: View, outputs: View, _: View, columns: Floats, is_enhanced: bool) -> None:
    beliefs = parameters[0, 6], parameters[0, 7], parameters[0, 8], parameters[0, 9]
    for trial in range(len(columns)):
        omega, meta_omega, kappa, noise_ratio, low, width = unpack_lanes(select_trial(parameters, trial), 6)
        position, noise, is_learning = columns[trial]
        forecast, variances = _forecast_beliefs(beliefs, omega, meta_omega, kappa, full(0.0))
        beliefs, row = forecast, outputs[trial]
        error, noise_variance = position - (low + width * forecast[0]), noise_ratio * noise_ratio * (noise * noise)
        if is_learning and not np.isnan(position):
            scaled_precision = width / noise_variance
            evidence = width * scaled_precision, error * scaled_precision
            beliefs = _update_beliefs(forecast, variances, evidence, omega, kappa, is_enhanced, MAX_OVERSHOOT)
        _record_beliefs(row, forecast, beliefs, omega, kappa, low, width)
        forecast_variance = width * width * forecast[1]
        total_variance = forecast_variance + noise_variance
        row[BELIEF_OUTPUT_COUNT] = error
        row[BELIEF_OUTPUT_COUNT + 1] = 0.5 * (error * error / total_variance + log(2 * np.pi * total_variance))
        row[BELIEF_OUTPUT_COUNT + 2] = forecast_variance / total_variance


def _is_enhanced(update: str) -> bool:
    if update not in UPDATES:
        raise make_unknown_name_error("update", update, UPDATES)
    return update == "enhanced"


def _validate_beliefs(is_valid: Floats, update: str) -> None:
    """Raise InputError unless the output `is_valid`, whose last axis is the trial, is 1 throughout."""
    if is_valid.min(initial=1) == 0:
        raise InputError(
            f"The HGF's belief about the volatility diverged, or its precision was not positive, on trial "
            f"{np.nonzero(is_valid == 0)[-1][0]} of a block, counting from 0. Lower omega or meta_omega"
            + (", or use update='enhanced'." if update == "standard" else ".")
        )


@inlined
def _forecast_beliefs(
    beliefs: Beliefs, omega: Lanes, meta_omega: Lanes, kappa: Lanes, decay: Lanes
) -> tuple[Beliefs, tuple[Lanes, Lanes]]:
    """Return the beliefs after one step, and the two terms of the variance of x: that before the step, and its own."""
    mean, variance, z_mean, z_variance = beliefs
    previous_variance, step_variance = (1 - decay) * (1 - decay) * variance, exp(kappa * z_mean + omega)
    forecast = (1 - decay) * mean, previous_variance + step_variance, z_mean, z_variance + exp(meta_omega)
    return forecast, (previous_variance, step_variance)


@inlined
def _update_beliefs(
    forecast: Beliefs,
    variances: tuple[Lanes, Lanes],
    evidence: tuple[Lanes, Lanes],
    omega: Lanes,
    kappa: Lanes,
    is_enhanced: bool,
    max_log_variance: float,
) -> Beliefs:
    """Return the posterior, from the results of `_forecast_beliefs`.

    `evidence` is the outcome's precision about x, and its precision-weighted error. The enhanced update limits the log
    variance of the next step to `max_log_variance`.
    """
    forecast_mean, forecast_variance, z_mean, z_variance = forecast
    (previous_variance, step_variance), (outcome_precision, weighted_error) = variances, evidence
    variance = 1 / (1 / forecast_variance + outcome_precision)
    change = variance * weighted_error
    squared_change = variance + change * change  # its expectation under the posterior
    slope, curvature = _differentiate_volatility_energy(previous_variance, step_variance, squared_change, kappa)
    if is_enhanced:
        z_mean += z_variance * slope
        z_mean = where(kappa * z_mean + omega > max_log_variance, (max_log_variance - omega) / kappa, z_mean)
        step_variance = exp(kappa * z_mean + omega)
        curvature = _differentiate_volatility_energy(previous_variance, step_variance, squared_change, kappa)[1]
        z_variance = 1 / (1 / z_variance + maximum(0.0, curvature))
    else:
        z_variance = 1 / (1 / z_variance + curvature)
        z_mean += z_variance * slope
    return forecast_mean + change, variance, z_mean, z_variance


@inlined
def _differentiate_volatility_energy(
    previous_variance: Lanes, step_variance: Lanes, squared_change: Lanes, kappa: Lanes
) -> tuple[Lanes, Lanes]:
    """Return the slope and the negative curvature, in z, of the expected log density of the change in x."""
    precision = 1 / (previous_variance + step_variance)
    weight, volatility_error = step_variance * precision, squared_change * precision - 1
    gain = 0.5 * kappa * weight
    return gain * volatility_error, gain * kappa * (weight + (2 * weight - 1) * volatility_error)


@inlined
def _record_beliefs(
    row: View, forecast: Beliefs, posterior: Beliefs, omega: Lanes, kappa: Lanes, offset: Lanes, scale: Lanes
) -> None:
    """Write the outputs that `_name_belief_outputs` names to `row`, for the state `offset` + `scale` × x."""
    mean, variance, z_mean, z_variance = posterior
    row[0], row[1] = offset + scale * forecast[0], scale * scale * forecast[1]
    row[2], row[3], row[4] = offset + scale * mean, scale * scale * variance, scale * (mean - forecast[0])
    row[5], row[6] = z_mean, z_variance
    log_variance = kappa * z_mean + omega
    is_bounded = (maximum(log_variance, -log_variance) < MAX_LOG_VARIANCE) * (maximum(mean, -mean) < np.inf)
    row[7] = is_bounded * (z_variance > 0) * (z_variance < np.inf)
