"""A response model for a prediction that is reported by moving a marker along a bounded scale."""

import dataclasses
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from neuro_aif.data.dataset import TrialData
from neuro_aif.errors import InputError, make_unknown_name_error
from neuro_aif.fitting.priors import LogitNormal, LogNormal, Prior
from neuro_aif.fitting.responses import ScalarResponse, round_to_scale
from neuro_aif.model import ContinuousModel, Model
from neuro_aif.types import Floats
from neuro_aif.validation import validate_number

_SD_PER_SCALE = math.pi / math.sqrt(3)  # of a logistic distribution


@dataclasses.dataclass(frozen=True)
class Position(ScalarResponse):
    """A marker that either stays where it was, or moves towards the model's prediction.

    With the distance u from the last position to the prediction, the marker stays with the probability
    1 / (1 + (|u| / threshold) ** steepness). Otherwise it moves by gain × u, with logistic noise whose standard
    deviation is noise + noise_growth × |u|, or on a fraction of `lapses` to anywhere. A move past a bound ends at that
    bound. The likelihood is the probability of the recorded value, and not a density.

    Args:
        on: the name of the regressor or column that holds the prediction, in the response's units. Where it is
            undefined, as on the first trial for a previous value, the prediction is the middle of the scale.
        bounds: the lowest and the highest position, as numbers or as parameters of a continuous model. By default they
            are the range of the data, rounded outwards.
        resolution: the spacing of the possible positions. By default it is 1 if all positions are integers, and
            otherwise the power of 10 that gives 100 to 1,000 positions.
    """

    _: dataclasses.KW_ONLY
    bounds: tuple[Any, Any] | None = None
    resolution: float | None = None
    location_parameter: ClassVar[str] = ""
    has_weights: ClassVar[bool] = False
    optional_priors: ClassVar[Mapping[str, Prior]] = {
        "steepness": LogNormal(1.5, 0.7),
        "gain": LogNormal(1, 0.3),
        "noise_growth": LogNormal(0.1),
        "lapses": LogitNormal(0.01, 1.5),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.on) != 1:
            raise InputError(f"A Position follows one prediction, such as on='x_forecast'; got on={self.on!r}.")
        if self.bounds is not None and (
            np.shape(self.bounds) != (2,)
            or not (self._has_named_bounds or -1e50 < self.bounds[0] < self.bounds[1] < 1e50)
        ):
            raise InputError(f"bounds must be (low, high), with low < high; got {self.bounds!r}.")
        if self.resolution is not None:
            validate_number(self.resolution, "resolution", 1e-50)

    @property
    def _has_named_bounds(self) -> bool:
        return not all(isinstance(bound, Real) for bound in self.bounds or ())

    @property
    def _scale(self) -> tuple[float, float, float]:
        """The bounds and the resolution, with placeholders for any that are not resolved yet."""
        low, high = (0, 100) if self.bounds is None or self._has_named_bounds else self.bounds
        return low, high, self.resolution or 10 ** math.floor(math.log10((high - low) / 100))

    def resolve_model(self, model: Model | ContinuousModel) -> Position:
        if not (self.bounds and self._has_named_bounds):
            return self
        parameters = model.parameters if isinstance(model, ContinuousModel) else {}
        for name in (x for x in self.bounds if not isinstance(x, Real) and x not in parameters):
            raise make_unknown_name_error("parameter of the model in bounds", name, parameters)
        low, high = (parameters.get(bound, bound) for bound in self.bounds)
        return dataclasses.replace(self, bounds=(low, high))

    def resolve_options(self, column: str, values: Mapping[str, Floats]) -> Position:
        positions = np.concatenate(list(values.values()))
        if not np.ptp(positions):  # a simulation without data
            if self.bounds is None:
                raise InputError(f"To simulate {column!r}, give its Position the bounds of the scale.")
            return dataclasses.replace(self, resolution=self._scale[2])
        resolved = dataclasses.replace(self, bounds=self.bounds or round_range(positions))
        return dataclasses.replace(
            resolved, resolution=self.resolution or (resolved._scale[2] if (positions % 1).any() else 1)
        )

    def get_regressor_time(self, follows_outcome: bool, time_count: int) -> int:
        return (time_count - 1) * follows_outcome

    def read_values(self, participant: TrialData, column: str) -> Floats:
        positions = super().read_values(participant, column)
        if self.bounds is not None and not self._has_named_bounds:
            for trial in np.flatnonzero((positions < self.bounds[0]) | (positions > self.bounds[1]))[:1]:
                raise InputError(
                    f"{participant.locations[trial]}: {positions[trial]:g} in column {column!r} is outside the bounds "
                    f"{self.bounds}. Correct those, or declare it with missing={{{column!r}: {positions[trial]:g}}}."
                )
        return positions

    def make_placeholder_values(self, count: int) -> Floats:
        return np.full(count, sum(self._scale[:2]) / 2)

    def build_default_priors(self, values: Floats) -> dict[str, Prior | float]:
        low, high, _ = self._scale
        return {
            "noise": LogNormal(round_to_scale((high - low) / 60), 1),
            "threshold": LogNormal(round_to_scale((high - low) / 100), 2),
            **{name: self.optional_priors[name] for name in ("steepness", "noise_growth")},
            **{name: self.optional_priors[name].median for name in ("gain", "lapses")},
        }

    def pair_with_predictions(
        self, values: Floats, linear_predictor: Floats, parameters: Mapping[str, Floats]
    ) -> tuple[Floats, Floats]:
        return values, np.where(np.isnan(linear_predictor), sum(self._scale[:2]) / 2, linear_predictor)

    def compute_effect_scale(self, values: Floats) -> float:
        return self._scale[1] - self._scale[0]

    def _compute_movement(
        self, previous: Floats, prediction: Floats, parameters: Mapping[str, Floats]
    ) -> tuple[Floats, Floats, Floats]:
        """Return the log odds of staying at `previous` (NaN if unknown), and the centre and the scale of a move."""
        prediction = np.where(np.isnan(prediction), sum(self._scale[:2]) / 2, prediction)
        distance = np.where(np.isnan(previous), 0, prediction - previous)
        log_odds = parameters["steepness"] * np.log(parameters["threshold"] / (np.abs(distance) + self._scale[2]))
        sd = parameters["noise"] + parameters["noise_growth"] * np.abs(distance)
        return (
            np.where(np.isnan(previous), -np.inf, log_odds),
            prediction + (parameters["gain"] - 1) * distance,
            sd / _SD_PER_SCALE,
        )

    def compute_log_density(self, values: Floats, linear_predictor: Floats, parameters: Mapping[str, Floats]) -> Floats:
        low, high, resolution = self._scale
        previous = np.pad(values[..., :-1], [(0, 0)] * (values.ndim - 1) + [(1, 0)], constant_values=np.nan)
        log_odds, centre, scale = self._compute_movement(previous, linear_predictor, parameters)
        upper = np.where(values + resolution / 2 > high, np.inf, (values + resolution / 2 - centre) / scale)
        lower = np.where(values - resolution / 2 < low, -np.inf, (values - resolution / 2 - centre) / scale)
        with np.errstate(over="ignore"):  # each σ(x) is 1 / (1 + exp(-x)), as NumPy's exp is faster than expit
            # σ(upper) - σ(lower), without cancellation
            aimed = -np.expm1(lower - upper) / ((1 + np.exp(-upper)) * (1 + np.exp(lower)))
            moved = (1 - parameters["lapses"]) * aimed + parameters["lapses"] / ((high - low) / resolution + 1)
            is_unchanged = np.abs(values - previous) < resolution / 2
            return np.log(is_unchanged / (1 + np.exp(-log_odds)) + moved / (1 + np.exp(log_odds)))

    def draw_values(
        self, linear_predictor: Floats, parameters: Mapping[str, Floats], rng: np.random.Generator
    ) -> Floats:
        low, high, resolution = self._scale
        shape = linear_predictor.shape
        noise, (stay_draws, lapse_draws) = rng.logistic(size=shape), rng.random((2, *shape))
        guesses = rng.uniform(low - resolution / 2, high + resolution / 2, shape)
        by_trial = {name: np.broadcast_to(value, shape) for name, value in parameters.items()}
        positions, previous = np.empty(shape), np.full(shape[:-1], np.nan)
        for trial in range(shape[-1]):
            own = {name: values[..., trial] for name, values in by_trial.items()}
            log_odds, centre, scale = self._compute_movement(previous, linear_predictor[..., trial], own)
            moved = np.where(
                lapse_draws[..., trial] < own["lapses"], guesses[..., trial], centre + scale * noise[..., trial]
            )
            moved = (low + resolution * np.round((moved - low) / resolution)).clip(low, high)
            positions[..., trial] = previous = np.where(stay_draws[..., trial] < expit(log_odds), previous, moved)
        return positions


def round_range(values: Floats) -> tuple[float, float]:
    """Return the range of the finite `values`, rounded outwards to two significant digits of its width."""
    low, high = np.nanmin(values), np.nanmax(values)
    step = 10.0 ** (math.floor(math.log10((high - low) or 1)) - 1)
    return float(min(step * math.floor(low / step), low)), float(max(step * math.ceil(high / step), high))
