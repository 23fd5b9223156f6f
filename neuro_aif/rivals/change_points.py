"""The reduced Bayesian model of change points (Nassar et al. 2010; McGuire et al. 2014)."""

import numpy as np

from neuro_aif.engine.runtime.array_lanes import unpack_lanes
from neuro_aif.engine.runtime.simd import full, log
from neuro_aif.engine.runtime.structs import View
from neuro_aif.fitting.choice_model import RivalOutput
from neuro_aif.fitting.priors import LogitNormal, LogNormal
from neuro_aif.rivals.common import POSITION_RESPONSES
from neuro_aif.rivals.declaration import rival
from neuro_aif.rivals.lane_kernels import LaneKernel, exp, log_add_exp, select_trial, stack_columns
from neuro_aif.tasks.change_point import change_point
from neuro_aif.types import Flags, Floats

REGRESSORS = (
    "mean_forecast",
    "relative_uncertainty",
    "position_outcome_error",
    "position_surprise",
    "mean_change_probability",
    "learning_rate",
    "mean_mean",
)


@rival(
    priors={"hazard": LogitNormal(0.1, 1.5), "noise_ratio": LogNormal(1)},
    optional={"sensitivity": LogitNormal(0.7, 1.5), "underestimation": LogNormal(1)},
    task=change_point,
    responses=POSITION_RESPONSES,
    vectorized=True,
)
def reduced_bayes(
    position: Floats,
    noise: Floats,
    prediction: Floats,
    learning: Flags,
    hazard: float = 0.1,
    noise_ratio: float = 1.0,
    sensitivity: float = 1.0,
    underestimation: float = 1.0,
    low: float = 0.0,
    high: float = 300.0,
    anchored: bool = True,
) -> RivalOutput:
    """Predict positions by a delta rule whose learning rate is Ω + (1 - Ω) τ.

    Ω is the probability that the mean was just redrawn, uniformly from `low` to `high`. τ is the belief's share of the
    predictive variance. The belief starts with the mean and the variance of that uniform distribution.

    Args:
        position: the outcome, or NaN. It is read by `tasks.change_point`, as are its standard deviation `noise`
            and the participant's `prediction` of it.
        learning: as in `rival`.
        hazard: as in `tasks.change_point`, and so are `noise_ratio`, `low` and `high`.
        sensitivity: the exponent of the likelihood ratio in Ω. At 0, Ω is `hazard` whatever the error.
        underestimation: the factor by which the belief's variance is divided after each update.
        anchored: whether each update starts from `prediction`, where there is one, or from the model's own forecast.
    """
    with np.errstate(divide="ignore", invalid="ignore"):  # `hazard` may be 0 or 1, which simd.log does not support
        logarithms = np.log(hazard), np.log1p(-hazard), np.log(high - low)
    parameters = low, high, noise_ratio, sensitivity, underestimation, *logarithms
    columns = stack_columns(len(position), position, noise, np.where(anchored, prediction, np.nan), learning)
    return dict(zip(REGRESSORS, _run_reduced_bayes(parameters, (columns,), len(REGRESSORS))))


@LaneKernel
def _run_reduced_bayes(parameters: View, outputs: View, _: View, columns: Floats) -> None:
    low, high = unpack_lanes(parameters[0], 2)
    mean, variance = (low + high) / 2, (high - low) * (high - low) / 12
    for trial in range(len(columns)):
        low, high, noise_ratio, sensitivity, underestimation, log_hazard, log_survival, log_width = unpack_lanes(
            select_trial(parameters, trial), 8
        )
        position, noise, anchor, is_learning = columns[trial]
        noise_variance = noise_ratio * noise_ratio * (noise * noise)
        forecast, mean = mean, mean if np.isnan(anchor) else full(anchor)
        error, total_variance = position - mean, variance + noise_variance
        uncertainty = variance / total_variance
        log_density = -0.5 * (error * error / total_variance + log(2 * np.pi * total_variance))
        surprise = -log_add_exp(log_hazard - log_width, log_survival + log_density)
        change = 1 / (1 + exp(log_survival - log_hazard + sensitivity * (log_width + log_density)))
        rate = change + (1 - change) * uncertainty
        if is_learning and not np.isnan(position):  # the moments of the mixture of the redrawn and the kept mean
            separation = (1 - uncertainty) * error
            mean += rate * error
            variance = (rate * noise_variance + change * (1 - change) * separation * separation) / underestimation
        for index, value in enumerate((forecast, uncertainty, error, surprise, change, rate, mean)):
            outputs[trial, index] = value
