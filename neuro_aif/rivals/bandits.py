"""Rivals that learn the value of each option: the delta rule and Kalman filters."""

import numpy as np

from neuro_aif.engine.runtime.array_lanes import unpack_lanes
from neuro_aif.engine.runtime.jit import inlined
from neuro_aif.engine.runtime.simd import Lanes, sqrt, where
from neuro_aif.engine.runtime.structs import View
from neuro_aif.errors import InputError
from neuro_aif.fitting.choice_model import RivalOutput
from neuro_aif.fitting.priors import LogitNormal, LogNormal, Normal
from neuro_aif.rivals.common import CHOICE_PRIORS, apply_softmax, label_outputs
from neuro_aif.rivals.declaration import rival
from neuro_aif.rivals.lane_kernels import LaneKernel, select_trial
from neuro_aif.tasks.restless_bandit import restless_bandit
from neuro_aif.types import Flags, Floats, Ints

REGRESSORS = ("expected_value", "chosen_value", "reward_prediction_error")
FIRST_OPTION = len(REGRESSORS)  # the index of the first option's probability among a kernel's outputs


@rival(
    priors={"rate": LogitNormal(0.3, 1.5), "precision": LogNormal(5)},
    optional={
        **CHOICE_PRIORS,
        "loss_rate": LogitNormal(0.3, 1.5),
        "go_bias": Normal(0, 1.5),
        "start": LogitNormal(0.5),
    },
    vectorized=True,
)
def rescorla_wagner(
    choice: Ints,
    reward: Floats,
    offered: Flags,
    learning: Flags,
    rate: float = 0.3,
    precision: float = 5.0,
    loss_rate: float | None = None,
    stickiness: float = 0.0,
    go_bias: float = 0.0,
    start: float = 0.5,
    lapse: float = 0.0,
    unchosen: Floats | None = None,
) -> RivalOutput:
    """Score choices by the delta rule: the chosen option has Q += rate (reward - Q), and the logits are precision × Q.

    Args:
        choice: as in `rival`, and so are `reward`, `offered` and `learning`.
        rate: the learning rate.
        precision: the inverse temperature.
        loss_rate: replaces `rate` when the reward is below Q.
        stickiness: added to the logit of the previous choice.
        go_bias: added to the logit of the last option, which is "go" in a go/no-go task.
        start: the initial Q of every option.
        lapse: the probability of a uniformly random choice.
        unchosen: displayed payoffs of unchosen options, which update Q by the same rule.
    """
    parameters = rate, rate if loss_rate is None else loss_rate, precision, stickiness, go_bias, start, lapse
    return _score_choices(_run_delta_rule, parameters, choice, reward, unchosen, offered, learning)


def _score_choices(
    kernel: LaneKernel,
    parameters: tuple[float | Floats, ...],
    choice: Ints,
    reward: Floats,
    unchosen: Floats | None,
    offered: Flags,
    learning: Flags,
) -> RivalOutput:
    """Run `kernel`, which may keep two numbers per option, after validating that `choice` has one step per trial."""
    if choice.ndim > 1:
        raise InputError(f"This rival makes one choice on each trial, and the task has {choice.shape[1]} steps.")
    option_count = offered.shape[1]
    is_chosen = choice[:, None] == np.arange(option_count)
    payoffs = np.where(is_chosen, reward[:, None], np.nan if unchosen is None else unchosen)  # NaN if not observed
    data = choice, payoffs, offered, learning
    return label_outputs(kernel(parameters, data, FIRST_OPTION + option_count, 2 * option_count), REGRESSORS)


@inlined
def _record_choice(outputs: View, values: View, chosen: int, payoffs: Floats, offered: Flags, lapse: Lanes) -> None:
    """Convert the logits in one trial's `outputs` to probabilities, and write REGRESSORS before them."""
    apply_softmax(outputs, FIRST_OPTION, offered, lapse)
    outputs[0], outputs[1], outputs[2] = 0.0, np.nan, np.nan
    for option in range(len(offered)):
        outputs[0] += outputs[FIRST_OPTION + option] * values[option]
    if chosen >= 0:
        outputs[1], outputs[2] = values[chosen], payoffs[chosen] - values[chosen]


@LaneKernel
def _run_delta_rule(
    parameters: View, outputs: View, values: View, choice: Ints, payoffs: Floats, offered: Flags, learning: Flags
) -> None:
    option_count, previous_choice = offered.shape[1], -1
    for trial in range(len(choice)):
        rate, loss_rate, precision, stickiness, go_bias, start, lapse = unpack_lanes(select_trial(parameters, trial), 7)
        chosen = choice[trial]
        for option in range(option_count):
            if trial == 0:
                values[option] = start
            bias = stickiness * int(option == previous_choice) + go_bias * int(option == option_count - 1)
            outputs[trial, FIRST_OPTION + option] = precision * values[option] + bias
        _record_choice(outputs[trial], values, chosen, payoffs[trial], offered[trial], lapse)
        for option in range(option_count):
            payoff = payoffs[trial, option]
            if learning[trial] and not np.isnan(payoff):
                error = payoff - values[option]
                values[option] += where(error >= 0, rate, loss_rate) * error
        previous_choice = chosen if chosen >= 0 else previous_choice


@rival(
    priors={"drift": LogNormal(0.3, 1.5), "precision": LogNormal(5)},
    optional={**CHOICE_PRIORS, "exploration": Normal(0, 2), "start_sd": LogNormal(1), "start": LogitNormal(0.5)},
    vectorized=True,
)
def kalman(
    choice: Ints,
    reward: Floats,
    offered: Flags,
    learning: Flags,
    drift: float = 0.3,
    precision: float = 5.0,
    start_sd: float = 1.0,
    exploration: float = 0.0,
    stickiness: float = 0.0,
    start: float = 0.5,
    lapse: float = 0.0,
    unchosen: Floats | None = None,
) -> RivalOutput:
    """Score choices by a Kalman filter of each option's mean reward Q, with variance v in units of the reward noise.

    The chosen option has the gain k = v / (v + 1), so Q += k (reward - Q) and v *= 1 - k. Then every v grows by
    drift². The logits are precision × Q + exploration × √v.

    Args:
        choice: as in `rival`, and so are `reward`, `offered` and `learning`.
        drift: the sd of each mean's random walk per trial.
        precision: the inverse temperature.
        start_sd: the initial √v.
        exploration: the weight of the uncertainty bonus.
        stickiness: as in `rescorla_wagner`, and so are `start`, `lapse` and `unchosen`.
    """
    parameters = drift, precision, start_sd, exploration, stickiness, start, lapse, 0.0, 0.0
    return _score_choices(_run_kalman_filter, parameters, choice, reward, unchosen, offered, learning)


@rival(
    priors={
        "precision": LogNormal(3, 0.7),
        "decay": LogitNormal(0.08, 1.25),
        "optimism": Normal(0, 1),
        "exploration": Normal(0, 1),
        "stickiness": CHOICE_PRIORS["stickiness"],
    },
    optional={
        "diffusion": LogNormal(0.7),
        "start": Normal(0, 1),
        "start_sd": LogNormal(1),
        "lapse": CHOICE_PRIORS["lapse"],
    },
    task=restless_bandit,
    vectorized=True,
)
def daw_kalman(
    choice: Ints,
    outcomes: Floats,
    offered: Flags,
    learning: Flags,
    precision: float = 3.0,
    decay: float = 0.0164,
    optimism: float = 0.0,
    exploration: float = 0.0,
    stickiness: float = 0.0,
    diffusion: float = 0.7,
    start: float = 0.0,
    start_sd: float = 1.0,
    lapse: float = 0.0,
    centre: float = 50.0,
    spread: float = 16.0,
) -> RivalOutput:
    """Score choices for points by a Kalman filter whose means decay (Daw et al. 2006).

    It is `kalman`, except that after each trial every mean Q loses the fraction `decay` of its distance from a resting
    level, and every variance v is multiplied by (1 - decay)². The logits are precision × Q / spread + exploration × √v.
    The regressors are in points.

    Args:
        choice: as in `rival`, and so are `outcomes`, `offered` and `learning`. The first outcome is the payoff.
        precision: the inverse temperature, per `spread` points.
        decay: as in `tasks.restless_bandit`, and so are `optimism`, `diffusion`, `centre` and `spread`.
        exploration: as in `kalman`, and so are `stickiness`, `start_sd` and `lapse`.
        start: how far the initial Q is above `centre`, in units of `spread`.
    """
    if outcomes.dtype.kind != "f":
        raise InputError("daw_kalman needs a task whose outcomes are numbers, such as restless_bandit. Use kalman.")
    initial_mean, resting_level = centre + start * spread, centre + optimism * spread
    shared = diffusion, precision / spread, start_sd, exploration, stickiness, initial_mean, lapse
    parameters = *shared, decay, resting_level
    return _score_choices(_run_kalman_filter, parameters, choice, outcomes[:, -1, 0], None, offered, learning)


@LaneKernel
def _run_kalman_filter(
    parameters: View, outputs: View, state: View, choice: Ints, payoffs: Floats, offered: Flags, learning: Flags
) -> None:
    """`state` holds the mean of each option, and then the variance of each."""
    option_count, previous_choice = offered.shape[1], -1
    for trial in range(len(choice)):
        drift, precision, start_sd, exploration, stickiness, start, lapse, decay, resting_level = unpack_lanes(
            select_trial(parameters, trial), 9
        )
        chosen = choice[trial]
        for option in range(option_count):
            if trial == 0:
                state[option], state[option_count + option] = start, start_sd * start_sd
            bonus = exploration * sqrt(state[option_count + option]) + stickiness * int(option == previous_choice)
            outputs[trial, FIRST_OPTION + option] = precision * state[option] + bonus
        _record_choice(outputs[trial], state, chosen, payoffs[trial], offered[trial], lapse)
        for option in range(option_count):
            mean, variance = state[option], state[option_count + option]
            payoff = payoffs[trial, option]
            if learning[trial] and not np.isnan(payoff):
                gain = variance / (variance + 1)
                mean += gain * (payoff - mean)
                variance *= 1 - gain
            state[option] = mean + decay * (resting_level - mean)
            state[option_count + option] = (1 - decay) * (1 - decay) * variance + drift * drift
        previous_choice = chosen if chosen >= 0 else previous_choice
