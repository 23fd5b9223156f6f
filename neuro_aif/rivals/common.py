"""The response models that the built-in rivals share."""

import numpy as np

from neuro_aif.engine.runtime.jit import inlined
from neuro_aif.engine.runtime.simd import Lanes, full, maximum
from neuro_aif.engine.runtime.structs import View
from neuro_aif.fitting.position import Position
from neuro_aif.fitting.priors import LogitNormal, Normal
from neuro_aif.rivals.lane_kernels import exp
from neuro_aif.types import Flags, Floats

CHOICE_PRIORS = {"stickiness": Normal(0, 1.5), "lapse": LogitNormal(0.02)}
POSITION_RESPONSES = {"prediction": Position(on="mean_forecast", bounds=("low", "high"))}


def label_outputs(outputs: Floats, regressor_names: tuple[str, ...]) -> tuple[Floats, dict[str, Floats]]:
    """Split the `outputs` of a LaneKernel, which are `regressor_names` and then the probability of each option."""
    probabilities = outputs[len(regressor_names) :].transpose(*range(1, outputs.ndim), 0)
    return probabilities, dict(zip(regressor_names, outputs))


@inlined
def apply_softmax(outputs: View, start: int, offered: Flags, lapse: Lanes) -> None:
    """Convert the logits from `outputs[start]` on to probabilities of the `offered` options, with a uniform `lapse`."""
    max_logit, total, offered_count = full(-np.inf), full(0.0), 0
    for option in range(len(offered)):
        if offered[option]:
            max_logit = maximum(max_logit, outputs[start + option])
            offered_count += 1
    for option in range(len(offered)):
        outputs[start + option] = exp(outputs[start + option] - max_logit) if offered[option] else full(0.0)
        total += outputs[start + option]
    scale, floor = (1 - lapse) / total, lapse * (1 / max(offered_count, 1))
    for option in range(len(offered)):
        if offered[option]:
            outputs[start + option] = scale * outputs[start + option] + floor
