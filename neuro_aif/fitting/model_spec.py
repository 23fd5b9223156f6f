"""Specification of a model to fit: a task function or a Rival, with the priors and fixed values of its arguments."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from neuro_aif.data.dataset import TrialData, format_level
from neuro_aif.errors import InputError, format_names, make_unknown_name_error
from neuro_aif.fitting.choice_model import Fittable, Rival
from neuro_aif.fitting.epochs.response import Epochs
from neuro_aif.fitting.model_reduction import Moments
from neuro_aif.fitting.priors import LogitNormal, LogNormal, Prior
from neuro_aif.fitting.responses import Response, ScalarResponse, validate_responses
from neuro_aif.fitting.task_defaults import get_task_defaults, validate_priors_type
from neuro_aif.introspection import inspect_parameters, list_required_parameters
from neuro_aif.model import ContinuousModel, Parameters, Task, to_task
from neuro_aif.model.task_factory import TaskFactory
from neuro_aif.types import Floats, Ints

DEFAULT_SETTINGS = vars(Parameters())
OPTIONAL_AGENT_PRIORS = {"action_precision": LogNormal(4), "lapse": LogitNormal(0.02)}
MAX_FREE_PARAMETERS = 40
REFUSAL_ERRORS = (ValueError, ArithmeticError)  # with which a function gives parameter values a likelihood of 0
RESERVED_COLUMNS = {"participant", "scheme", "n_choices", "log_likelihood", "log_evidence", "converged", "error"}
RESERVED_COLUMNS |= {"responses", "n_responses", "choice_log_likelihood"}


class FreeParameter(NamedTuple):
    """One scalar to estimate. An argument whose prior has `by` has one FreeParameter per level of that column."""

    argument: str
    prior: Prior
    level: str | None = None

    @property
    def name(self) -> str:
        return self.argument if self.level is None else f"{self.argument}[{self.level}]"


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """A model to fit. Each parameter is passed either to `make_task` or to one of `responses`.

    Parameter values have three scales: natural units, the unconstrained scale on which each prior is Gaussian, and
    standardized coordinates, in which the joint prior is N(0, I). Parameters lie along the last axis of an array.

    Attributes:
        make_task: a function that returns a Task, or a Rival.
        priors: the prior of each free argument.
        fixed: the value of each fixed argument.
        conditions: columns whose value on each trial is passed to `make_task`.
        levels: the levels of each column that a prior names in `by`.
        required_settings: for a default prior, the entry of `fixed` that must be true for the prior to apply.
        responses: the response model of each column that is fitted along with the choices.
        allows_tracing: false if the traced formulas of `make_task` were found to disagree with a real call.
        scaled_arguments: the free arguments whose default prior is computed from each participant's data.
    """

    make_task: Callable[..., Any]
    priors: Mapping[str, Prior]
    fixed: Mapping[str, Any]
    conditions: Sequence[str] = ()
    levels: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    required_settings: Mapping[str, str] = dataclasses.field(default_factory=dict)
    responses: Mapping[str, Response] = dataclasses.field(default_factory=dict)
    allows_tracing: bool = True
    scaled_arguments: Sequence[str] = ()

    @classmethod
    def from_arguments(
        cls,
        make_task: Fittable,
        priors: Mapping[str, object] | None = None,
        free: Collection[str] = (),
        fixed: Mapping[str, object] | None = None,
        conditions: Sequence[str] = (),
        responses: Mapping[str, Response] | None = None,
    ) -> ModelSpec:
        """Build a ModelSpec from the arguments of `fit`.

        `priors` replaces the task's default priors, `free` adds optional ones by name, and `fixed` overrides both.
        """
        if isinstance(getattr(make_task, "model", make_task), ContinuousModel):
            make_task = functools.partial(_return_task, to_task(make_task))  # type: ignore[arg-type]
        if not callable(make_task):
            raise InputError(
                "Fitting needs a function that returns a Task, with the parameters as its arguments; "
                f"got a {type(make_task).__name__} as make_task."
            )
        task_defaults, fixed = get_task_defaults(make_task), dict(fixed or {})
        validate_priors_type(priors)
        if priors is None and not (task_defaults.priors or free or responses):
            raise InputError("make_task has no default priors. Pass priors, such as priors={'reward': LogNormal(4)}.")
        entries = dict(task_defaults.priors if priors is None else priors)
        responses = validate_responses(task_defaults.responses if responses is None else responses)
        available_priors = {
            **({} if isinstance(make_task, Rival) else OPTIONAL_AGENT_PRIORS),
            **{
                f"{column}_{name}": x
                for column, response in responses.items()
                for name, x in response.optional_priors.items()
            },
            **task_defaults.optional,
            **task_defaults.priors,
        }
        free = [free] if isinstance(free, str) else free
        for name in free:
            if name not in available_priors and name not in entries:
                raise make_unknown_name_error("parameter to free", name, available_priors)
            if name in fixed:
                raise InputError(f"{name} is in both `free` and `fixed`. Remove it from one of them.")
            if not isinstance(entries.get(name), Prior):
                if name not in available_priors:
                    raise InputError(
                        f"{name} is in `free`, but `priors` fixes it. Replace its value there with a prior."
                    )
                entries[name] = available_priors[name]
        for name, entry in entries.items():
            if isinstance(entry, tuple | Mapping | type) or hasattr(entry, "logpdf"):
                raise InputError(
                    f"The prior of {name} must be like LogNormal(median, sd), LogitNormal(median, sd) or "
                    f"Normal(median, sd), or a number to fix it at; got {entry!r}."
                )
        conditions = (conditions,) if isinstance(conditions, str) else tuple(conditions)
        if priors is None:
            entries = {name: entry for name, entry in entries.items() if name in free or name not in conditions}
        entries = {**task_defaults.fixed, **entries, **fixed}
        return cls(
            make_task,
            priors={name: entry for name, entry in entries.items() if isinstance(entry, Prior)},
            fixed={name: entry for name, entry in entries.items() if not isinstance(entry, Prior)},
            conditions=conditions,
            required_settings={
                name: setting for name, setting in task_defaults.needs.items() if priors is None and name not in free
            },
            responses=responses,
        )

    def __post_init__(self) -> None:
        for name in self.conditions:
            if name in self.priors or name in self.fixed:
                raise InputError(f"{name} comes from a column, so it cannot also be free or fixed.")
        for name in self.priors.keys() & RESERVED_COLUMNS:
            raise InputError(f"The parameter name {name!r} is reserved for a column of the table of fits. Rename it.")
        _ = self.task_factory

    def replace_priors(self, priors: Mapping[str, Prior]) -> ModelSpec:
        """Return a copy in which the free arguments in `priors` have those priors."""
        return dataclasses.replace(self, priors={**self.priors, **priors})

    @property
    def rival(self) -> Rival | None:
        return self.make_task if isinstance(self.make_task, Rival) else None

    @property
    def scalar_responses(self) -> dict[str, ScalarResponse]:
        return {column: x for column, x in self.responses.items() if isinstance(x, ScalarResponse)}

    @property
    def epoch_responses(self) -> dict[str, Epochs]:
        return {column: x for column, x in self.responses.items() if isinstance(x, Epochs)}

    @cached_property
    def response_regressors(self) -> list[str]:
        """Names of the model's regressors on which some response depends, once its predictors are resolved."""
        predictors = [x for response in self.responses.values() for x in response.predictors or ()]
        return list(dict.fromkeys(x.source for x in predictors if x.time is not None))

    @cached_property
    def response_parameters(self) -> set[str]:
        return {f"{column}_{name}" for column, response in self.responses.items() for name in response.parameter_names}

    @cached_property
    def task_arguments(self) -> list[str]:
        """Names of the arguments passed to the task function. A rival's task only parses trials, so none is free."""
        names = [name for name in [*self.priors, *self.fixed, *self.conditions] if name not in self.response_parameters]
        if self.rival is None:
            return names
        rival_arguments, task_parameters = self.rival.arguments, inspect_parameters(self.rival.task)
        settings = {*task_parameters, *DEFAULT_SETTINGS} - get_task_defaults(self.rival.task).priors.keys()
        for name in names:
            if name not in rival_arguments and (name in self.priors or name not in {*settings, *self.conditions}):
                raise make_unknown_name_error("parameter of the rival", name, rival_arguments)
        return [name for name in names if name not in self.priors and (name in settings or name not in rival_arguments)]

    @cached_property
    def task_factory(self) -> TaskFactory:
        try:
            return TaskFactory(self.rival.task if self.rival else self.make_task, self.task_arguments)
        except InputError as error:
            hint = f" The responses have {format_names(sorted(self.response_parameters))}." if self.responses else ""
            if self.rival and set(list_required_parameters(self.rival.task)) - {*self.task_arguments}:
                hint += " For a rival, pass the task's priors to `on`, as in rescorla_wagner.on(make_task, priors)."
            raise InputError(f"{error}{hint}") from None

    @property
    def columns(self) -> list[str]:
        """Names of the table columns on which a trial's task depends."""
        return list(dict.fromkeys([*self.conditions, *(p.by for p in self.priors.values() if p.by)]))

    @property
    def level_columns(self) -> list[str]:
        """Names of the columns that only select a parameter's level, and are not passed to `make_task`."""
        return [name for name in self.columns if name not in self.conditions]

    @cached_property
    def preference_cache(self) -> dict[tuple[Any, ...], Any]:
        """The preferences of a rival's task, by the values of its conditions. `compute_rewards` fills it."""
        return {}

    @cached_property
    def free_parameters(self) -> list[FreeParameter]:
        parameters = [
            FreeParameter(name, prior, level)
            for name, prior in self.priors.items()
            if name not in self.required_settings or self._is_enabled(self.required_settings[name])
            for level in (self.levels.get(prior.by, [None]) if prior.by else [None])
        ]
        if len(parameters) > MAX_FREE_PARAMETERS:
            raise InputError(
                f"The fit has {len(parameters)} free parameters per participant; the limit is {MAX_FREE_PARAMETERS}."
            )
        return parameters

    def _is_enabled(self, setting: str) -> bool:
        """Return whether `setting` is true in `fixed`, or else by the task function's default."""
        argument = inspect_parameters(self.make_task).get(setting)
        return bool(self.fixed.get(setting, argument is not None and argument.default is True))

    @property
    def parameter_names(self) -> list[str]:
        return [parameter.name for parameter in self.free_parameters]

    @cached_property
    def prior(self) -> Moments:
        """The joint prior, on the unconstrained scale."""
        return Moments(
            np.array([f.prior.mean for f in self.free_parameters]),
            np.diag([f.prior.sd**2.0 for f in self.free_parameters]),
        )

    @property
    def medians(self) -> Floats:
        return np.array([parameter.prior.median for parameter in self.free_parameters], float)

    def to_unconstrained(self, standardized: Floats) -> Floats:
        """Convert `standardized` coordinates to the unconstrained scale."""
        return self.prior.mean + standardized * np.sqrt(np.diag(self.prior.covariance))

    def to_natural(self, standardized: Floats) -> Floats:
        """Convert `standardized` coordinates to natural units."""
        return self.transform_to_natural(self.to_unconstrained(standardized))

    def transform_to_natural(self, unconstrained: Floats) -> Floats:
        """Convert values on the `unconstrained` scale to natural units."""
        values = np.empty_like(unconstrained)
        for i, parameter in enumerate(self.free_parameters):
            values[..., i] = parameter.prior.to_natural(unconstrained[..., i])
        return values

    def find_parameter_indices(self, columns: Mapping[str, np.ndarray]) -> dict[str, Ints]:
        """Return each free argument's index in `free_parameters`: one per row of `columns` if its prior has `by`."""
        indices = {parameter.argument: np.array([i]) for i, parameter in enumerate(self.free_parameters)}
        for name in indices:
            if by := self.priors[name].by:
                level_index, levels = pd.factorize(columns[by])
                indices[name] = np.array(
                    [self.parameter_names.index(f"{name}[{format_level(x)}]") for x in levels.tolist()]
                )[level_index]
        return indices

    def collect_task_arguments(self, values: Sequence[float] | Floats, context: Mapping[str, object]) -> dict[str, Any]:
        """Return the arguments of `task_factory` at `values`, in natural units, and in `context`."""
        all_arguments = {**self.fixed, **{name: context[name] for name in self.conditions}}
        for parameter, value in zip(self.free_parameters, values):
            if parameter.level is None or parameter.level == format_level(context[str(parameter.prior.by)]):
                all_arguments[parameter.argument] = float(value)
        return {name: all_arguments[name] for name in self.task_arguments if name in all_arguments}

    def build_task(self, values: Sequence[float] | Floats, context: Mapping[str, object]) -> Task:
        """Build the task at `values`, in natural units, for a trial whose condition columns hold `context`."""
        try:
            return self.task_factory(self.collect_task_arguments(values, context))
        except InputError as error:
            values_text = ", ".join(f"{name}={value:.3g}" for name, value in zip(self.parameter_names, values))
            raise InputError(f"At {values_text}: {error}" if values_text else error) from None

    def build_median_task(self, context: Mapping[str, object]) -> Task:
        """Build the task at the prior medians for `context`, and validate that its action precision can be fitted."""
        task = self.build_task(self.medians, context)
        is_precision_resolved = (
            "action_precision" in self.task_arguments or self.rival or len(task.acting_model.policies) == 1
        )
        if not is_precision_resolved and task.parameters.action_precision == DEFAULT_SETTINGS["action_precision"]:
            raise InputError(
                "The task has the default action_precision of 512, which makes choices nearly deterministic, so "
                "a few lapses would dominate the fit. Add to the priors 'action_precision': LogNormal(4) to "
                "estimate it, or 'action_precision': 1 to fix it (--free or --set on the command line)."
            )
        return task


def get_first_context(participant: TrialData) -> dict[str, Any]:
    """Return the value of each condition column on the first trial of `participant`."""
    return {name: column_values.item(0) for name, column_values in participant.conditions.items()}


def _return_task(task: Task) -> Task:
    """Return `task`. With it bound, this is a task function whose settings are its continuous model's parameters."""
    return task
