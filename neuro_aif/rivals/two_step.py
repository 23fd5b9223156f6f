"""The hybrid of model-based and model-free learning, for the two-step task."""

import numpy as np

from neuro_aif.engine.runtime.array_lanes import unpack_lanes
from neuro_aif.engine.runtime.simd import maximum
from neuro_aif.engine.runtime.structs import View
from neuro_aif.errors import InputError
from neuro_aif.fitting.choice_model import RivalOutput
from neuro_aif.fitting.priors import LogitNormal, LogNormal, Normal
from neuro_aif.rivals.common import apply_softmax, label_outputs
from neuro_aif.rivals.declaration import rival
from neuro_aif.rivals.lane_kernels import LaneKernel, select_trial
from neuro_aif.tasks.two_step import COMMON_TRANSITION_PROBABILITY, two_step
from neuro_aif.types import Flags, Floats, Ints

# Indices of the first option's probability at each step, among the outputs. Output 0 is the prediction error.
FIRST_STEP, SECOND_STEP = 1, 3
CACHED = 4  # the index in `values` of the first cached value. The second-stage values are at 2 × state + option.


@rival(
    priors={
        "first_rate": LogitNormal(0.5, 1.5),
        "second_rate": LogitNormal(0.5, 1.5),
        "eligibility": LogitNormal(0.5, 1.5),
        "first_precision": LogNormal(5),
        "second_precision": LogNormal(4),
        "stickiness": Normal(0, 0.5),
        "model_based": LogitNormal(0.5, 1.5),
    },
    optional={"lapse": LogitNormal(0.02)},
    task=two_step,
    vectorized=True,
)
def hybrid(
    choice: Ints,
    outcomes: Ints,
    reward: Floats,
    first_rate: float = 0.5,
    second_rate: float = 0.5,
    eligibility: float = 0.5,
    first_precision: float = 5.0,
    second_precision: float = 4.0,
    stickiness: float = 0.0,
    model_based: float = 0.5,
    common: float = COMMON_TRANSITION_PROBABILITY,
    lapse: float = 0.0,
) -> RivalOutput:
    """Score two-step choices by a mixture of model-based and model-free values (Daw et al. 2011).

    With w = `model_based`, the first logits are first_precision × (w planned + (1 - w) cached + stickiness). Planned
    values are computed through the transitions, and cached values are learned by the delta rule.

    Args:
        choice: as in `rival`, and so are `outcomes` and `reward`.
        first_rate: the learning rate of the cached first-stage values.
        second_rate: the learning rate of the second-stage values.
        eligibility: the weight of the second-stage error in the update of the cached value.
        first_precision: the inverse temperature of the first choice.
        second_precision: the inverse temperature of the second choice.
        stickiness: added to the value of the previous first choice.
        model_based: the weight w of the planned values.
        common: the probability of the common transition.
        lapse: the probability of a uniformly random choice.
    """
    parameters = first_rate, second_rate, eligibility, first_precision, second_precision, stickiness, model_based
    states = outcomes[:, 1, 0] - 1
    if choice.shape[1:] != (2,) or max(choice.max(initial=0), states.max(initial=0)) > 1:
        raise InputError("hybrid needs a task with two steps, two options and two second-stage states, like two_step.")
    data = choice, states, reward, np.ones(2, bool)
    outputs = _run_hybrid((*parameters, common, lapse), data, output_count=SECOND_STEP + 2, state_count=CACHED + 2)
    probabilities, regressors = label_outputs(outputs, ("reward_prediction_error",))
    return probabilities.reshape(*probabilities.shape[:-1], 2, 2), regressors


@LaneKernel
def _run_hybrid(
    parameters: View, outputs: View, values: View, choice: Ints, states: Ints, reward: Floats, offered: Flags
) -> None:
    previous_choice = -1
    for index in range(len(values)):
        values[index] = 0.0
    for trial in range(len(choice)):
        rate_1, rate_2, eligibility, beta_1, beta_2, stickiness, weight, common, lapse = unpack_lanes(
            select_trial(parameters, trial), 9
        )
        first, second, state = choice[trial, 0], choice[trial, 1], max(states[trial], 0)
        best_values = maximum(values[0], values[1]), maximum(values[2], values[3])
        for option in range(2):
            planned = common * best_values[option] + (1 - common) * best_values[1 - option]
            value = weight * planned + (1 - weight) * values[CACHED + option]
            outputs[trial, FIRST_STEP + option] = beta_1 * (value + stickiness * int(option == previous_choice))
            outputs[trial, SECOND_STEP + option] = beta_2 * values[2 * state + option]
        apply_softmax(outputs[trial], FIRST_STEP, offered, lapse)
        apply_softmax(outputs[trial], SECOND_STEP, offered, lapse)
        outputs[trial, 0] = np.nan
        if second >= 0 and states[trial] >= 0 and not np.isnan(reward[trial]):
            second_value = values[2 * state + second]
            error = outputs[trial, 0] = reward[trial] - second_value
            if first >= 0:
                values[CACHED + first] += rate_1 * (second_value - values[CACHED + first] + eligibility * error)
            values[2 * state + second] += rate_2 * error
        previous_choice = first if first >= 0 else previous_choice
