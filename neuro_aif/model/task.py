"""Task: the model, world and parameters of a run."""

import bisect
import dataclasses
import inspect
import math
import textwrap
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from neuro_aif.declarations import PARTS, Part
from neuro_aif.errors import InputError, format_names, validate_keywords
from neuro_aif.html_repr import render_html
from neuro_aif.model.continuous.interventions import resolve_continuous_effects
from neuro_aif.model.continuous.model import ContinuousModel
from neuro_aif.model.continuous.tasks import ValueLink, parse_value_links, validate_continuous_task
from neuro_aif.model.continuous.world import BoundContinuousWorld, bind_continuous_world
from neuro_aif.model.efe_terms import parse_terms
from neuro_aif.model.interventions import (
    Effect,
    has_noise,
    parse_interventions,
    resolve_effects,
    validate_scheme_support,
)
from neuro_aif.model.labels import Label, is_list
from neuro_aif.model.learning_rates import ArrayKey, Rate, resolve_rates
from neuro_aif.model.links import Link, ParameterLink, describe_link, parse_links
from neuro_aif.model.model import Model
from neuro_aif.model.parameters import SYMBOLS, Parameters
from neuro_aif.model.policies import find_action_indices
from neuro_aif.model.schemes import SpmCompatibility
from neuro_aif.model.world import BoundWorld, World, bind_world
from neuro_aif.user_code import lock_user_code
from neuro_aif.validation import validate_number

HOOKS = ("terms", "changes", "own_outcomes", "evidence")
_DEFAULT_WORLD = World()
_MODEL_ARGUMENTS = set(inspect.signature(Model).parameters)


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """An agent's model and parameters, and the world that it acts in.

    Args:
        model: what the agent believes: a Model or a ContinuousModel.
        world: one World; a list with one per trial; a dictionary from the trial at which each begins; or a
            function from the trial number to a World. The default is the model's own arrays.
        parameters: how the agent infers, acts and learns.
        lower: a faster level, which runs one whole trial at each time of this one.
        links: Links between the two, or a dictionary from lower factor to upper modality. A HabitLink, a
            PreferenceLink or a PrecisionLink sets something other than the lower level's first state.
            A continuous lower level takes ValueLinks.
        terms: gains to add to -G at each step ahead, by name. Each is a Given with a value for each state, a Goal,
            PreferredStates, or a function of a Prospect.
        changes: what differs about the agent on a trial, as a dictionary of arguments of Model and Parameters. Give
            a list with one per trial; a dictionary from the trial at which each begins; or a function of a LastTrial.
        own_outcomes: the modalities whose outcomes the agent makes itself, each with its precision.
        evidence: by modality, a function that replaces a lower level. It receives a Stimulus, and returns the
            likelihood of each outcome.
        interventions: a list of Gain, Stimulation, Noise and Clamp, which act on this level at their trials and times.
    """

    model: Any
    world: Any = None
    parameters: Parameters = dataclasses.field(default_factory=Parameters)
    lower: Any = None
    links: Any = ()
    _: dataclasses.KW_ONLY
    terms: Any = None
    changes: Any = None
    own_outcomes: Any = None
    evidence: Any = None
    interventions: Any = ()

    def __post_init__(self) -> None:
        model, parameters = self.model, self.parameters
        for field, expected_type in ("model", Model), ("parameters", Parameters):
            if not (isinstance(getattr(self, field), expected_type) or (field == "model" and self.is_continuous)):
                raise InputError(f"A Task's {field} must be a {expected_type.__name__}; got {getattr(self, field)!r}.")
        if isinstance(self.world, World) and model.trial_length:
            _ = (
                bind_continuous_world(self.world, model)
                if self.is_continuous
                else bind_world(self.world, model, model.trial_length)
            )
        elif isinstance(self.world, Mapping):
            if not all(isinstance(trial, int | np.integer) and trial >= 0 for trial in self.world):
                raise InputError("A dictionary of worlds needs trial numbers as its keys, such as {0: ..., 16: ...}.")
            vars(self)["world"] = dict(sorted(self.world.items()))
        elif is_list(self.world):
            vars(self)["world"] = tuple(self.world)
        elif not (self.world is None or isinstance(self.world, World) or callable(self.world)):
            raise InputError(
                f"A Task's world must be a World, or a list, dictionary or function of them; got {self.world!r}."
            )
        precisions, steps = parameters.action_precision, (model.trial_length or 2) - 1
        if isinstance(precisions, tuple) and len(precisions) not in (1, steps):
            raise InputError(f"action_precision has {len(precisions)} values. Give one, or one per step ({steps}).")
        vars(self)["interventions"] = parse_interventions(self.interventions, model.trial_length)
        if self.is_continuous:
            validate_continuous_task(model, vars(self))
            _ = self.effects
            vars(self).update(changes=self._parse_changes(), terms={}, own_outcomes={}, evidence={})
            return
        for f, name in enumerate(model.factors if parameters.traits.per_policy else ()):
            table = model.tables["transition_counts"][f] or model.tables["transitions"][f]
            if table and len(table.parents) > 1:
                raise InputError(
                    f"The transitions of {name!r} depend on other factors, which {parameters.scheme!r} cannot express. "
                    "Use the default scheme or 'filter', or merge those factors into one."
                )
        for g in model.gaussian_modalities if parameters.traits.spm != SpmCompatibility() else ():
            raise InputError(
                f"The scheme {parameters.scheme!r} reproduces SPM, which needs categorical outcomes, and "
                f"{model.modalities[g]!r} has real values. Use another scheme."
            )
        if parameters.learn_each_step and not (model.horizon or parameters.planner):
            raise InputError(
                "learn_each_step needs policies that recede. Give the model a horizon, in place of policies."
            )
        _ = self.rates
        validate_scheme_support(self.effects, parameters.traits, parameters.scheme)
        if self.lower is not None or len(self.links):
            vars(self)["lower"] = to_task(self.lower)
            parse = parse_value_links if self.lower.is_continuous else parse_links
            vars(self)["links"] = parse(self.links, model, self.lower.acting_model)  # type: ignore[operator]
        self._parse_hooks()

    def _parse_changes(self) -> Any:
        changes = self.changes
        if isinstance(changes, Mapping):
            if not all(isinstance(trial, int | np.integer) and trial >= 0 for trial in changes):
                raise InputError("A dictionary of changes needs trial numbers as its keys, such as {16: {'beta': 2}}.")
            changes = dict(sorted(changes.items())) or None
        elif is_list(changes):
            changes = tuple(changes) or None
        elif not (changes is None or callable(changes)):
            raise InputError(f"A Task's changes must be a list, a dictionary or a function; got {changes!r}.")
        return changes

    def _parse_hooks(self) -> None:
        model, changes = self.model, self._parse_changes()
        own_outcomes = {
            name: validate_number(precision, f"The precision of own_outcomes[{name!r}]", 0, math.inf)
            for name, precision in self._normalize_modality_keys("own_outcomes").items()
        }
        evidence = self._normalize_modality_keys("evidence")
        for name in [name for name, function in evidence.items() if not callable(function)]:
            raise InputError(f"evidence[{name!r}] must be a function; got {evidence[name]!r}.")
        terms = {} if self.terms is None else parse_terms(self.terms, model)
        vars(self).update(changes=changes, terms=terms, own_outcomes=own_outcomes, evidence=evidence)
        sources = [*own_outcomes, *evidence, *{model.modalities[link.modality] for link in self.links}]
        for name in [name for name in sources if sources.count(name) > 1]:
            raise InputError(f"The outcome of {name!r} can come from only one of own_outcomes, evidence and links.")
        for name in [model.modalities[g] for g in model.gaussian_modalities if model.modalities[g] in sources]:
            raise InputError(f"{name!r} has real values, so it cannot be in own_outcomes, evidence or links.")
        for name, is_terminal in zip(model.modalities, model.termination.outcomes) if model.can_end_early else ():
            if is_terminal.any() and name in sources:
                raise InputError(f"{name!r} has terminal_outcomes, so it cannot be in own_outcomes, evidence or links.")
            if is_terminal.any() and self.parameters.traits.per_policy:
                raise InputError(
                    f"The beliefs of {self.parameters.scheme!r} about the future ignore terminal_outcomes. "
                    "Use the default scheme or 'filter'."
                )

    def _normalize_modality_keys(self, field: str) -> dict[Label, Any]:
        value, names = getattr(self, field), self.model.modalities
        if not isinstance(value, Mapping | None):
            raise InputError(f"{field} must be a dictionary by modality, such as {{{names[0]!r}: ...}}; got {value!r}.")
        return {names[names.find_index(name)]: entry for name, entry in (value or {}).items()}

    @property
    def is_continuous(self) -> bool:
        return isinstance(self.model, ContinuousModel)

    def require_discrete(self, purpose: str) -> None:
        """Raise an InputError that names `purpose` if the model of this task, or of a lower level, is continuous."""
        if self.is_continuous:
            raise InputError(f"{purpose} needs a discrete model, and this task has a continuous one.")
        if self.lower is not None:
            self.lower.require_discrete(purpose)

    def require_categorical(self, purpose: str) -> None:
        """Do the work of `require_discrete`, and also raise an InputError if any level has a Gaussian modality."""
        self.require_discrete(purpose)
        for g in self.model.gaussian_modalities:
            raise InputError(f"{purpose} needs categorical outcomes, and {self.model.modalities[g]!r} has real values.")
        if self.lower is not None:
            self.lower.require_categorical(purpose)

    def bind_world(self, world: World, time_count: int) -> BoundWorld | BoundContinuousWorld:
        """Validate `world` against the acting model, for trials of `time_count` times."""
        if self.is_continuous:
            return bind_continuous_world(world, self.model)
        return bind_world(world, self.acting_model, time_count)

    @property
    def hooks(self) -> list[str]:
        """The names of the hooks that are set, among terms, changes, own_outcomes and evidence."""
        return [name for name in HOOKS if getattr(self, name)]

    @property
    def state_links(self) -> list[Link]:
        return [link for link in self.links if isinstance(link, Link)]

    @property
    def parameter_links(self) -> list[ParameterLink | ValueLink]:
        """The links that set something other than a lower level's first state."""
        return [link for link in self.links if not isinstance(link, Link)]

    @property
    def linked_modalities(self) -> tuple[int, ...]:
        """The indices of the modalities whose evidence comes from a lower level or from an `evidence` function."""
        return tuple(
            sorted({*(link.modality for link in self.links), *map(self.model.modalities.find_index, self.evidence)})
        )

    @property
    def parts(self) -> tuple[Part, ...]:
        """The parts of G, with the user-defined terms last."""
        return (*PARTS, *(Part(name, name, f"gain from the term {name}") for name in self.terms))

    @cached_property
    def rates(self) -> tuple[dict[ArrayKey, Rate], dict[ArrayKey, Rate]]:
        """The learning rate and the forgetting rate of each learned array."""
        return (
            resolve_rates(self.parameters.learning_rate, 1.0, "learning_rate", self.model),
            resolve_rates(self.parameters.forgetting_rate, 0.0, "forgetting_rate", self.model),
        )

    @cached_property
    def effects(self) -> tuple[Effect, ...]:
        """The `interventions`, with their targets resolved to indices."""
        resolve: Any = resolve_continuous_effects if self.is_continuous else resolve_effects
        return resolve(self.interventions, self.model) if self.interventions else ()

    @property
    def has_noise(self) -> bool:
        """Whether this level or a lower one has Noise with a positive sd."""
        return has_noise(self.interventions) or (self.lower is not None and self.lower.has_noise)

    @cached_property
    def acting_model(self) -> Any:
        """The model that the engine runs. Under a planner, its policies are the single actions."""
        model = self.model
        if self.parameters.planner is None or model.horizon == 1:
            return model
        action_indices = find_action_indices(model.actions, model.joint_actions)
        is_first_action = model.plans[:, :1] == action_indices
        membership = np.where(
            is_first_action.any(axis=0), is_first_action, (model.plans[:, :, None] == action_indices).any(axis=1)
        )
        habits = {
            array_type: table.values @ membership / membership.sum(axis=0)
            for array_type in ("habits", "habit_counts")
            if (table := model.tables[array_type][0])
        }
        return model.replace(horizon=1, actions=model.actions, **habits)

    def worlds(self, trials: int) -> list[World]:
        """Return the World of each of the first `trials` trials."""
        world = self.world
        if world is None or isinstance(world, World):
            return [world or _DEFAULT_WORLD] * trials
        if isinstance(world, Mapping):
            starts, worlds = list(world), [None, *world.values()]
            trial_worlds = [worlds[bisect.bisect_right(starts, trial)] for trial in range(trials)]
        elif callable(world):
            with lock_user_code():
                trial_worlds = [world(trial) for trial in range(trials)]
        elif len(world) < trials:
            raise InputError(
                f"The task lists worlds for {len(world)} trials, but {trials} were asked for. List more, or give "
                "a function of the trial, such as lambda trial: worlds[trial % len(worlds)]."
            )
        else:
            trial_worlds = list(world[:trials])
        for trial, entry in enumerate(trial_worlds):
            if entry is not None and not isinstance(entry, World):
                raise InputError(f"The world of trial {trial} must be a World; got {entry!r}.")
        return [entry or _DEFAULT_WORLD for entry in trial_worlds]

    def replace(self, **changes: object) -> Task:
        """Return a copy with `changes` applied.

        Args:
            **changes: fields of Task or of Parameters, or the parameters of a continuous model. A new scheme applies
                to lower levels too.
        """
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        settings = {name: value for name, value in changes.items() if name not in fields}
        fields.update({name: value for name, value in changes.items() if name in fields})
        if model_changes := {
            x: settings.pop(x) for x in [*settings] if x in getattr(fields["model"], "parameters", ())
        }:
            fields["model"] = fields["model"].replace(parameters=model_changes)
        for name in settings.keys() & _MODEL_ARGUMENTS:
            raise InputError(f"{name} belongs to the model. Use task.replace(model=task.model.replace({name}=...)).")
        if settings:
            fields["parameters"] = fields["parameters"].replace(**settings)
        if "scheme" in settings and fields["lower"] is not None:
            fields["lower"] = to_task(fields["lower"]).replace(scheme=settings["scheme"])
        return Task(**fields)

    def _format_summary_lines(self) -> list[str]:
        """Return the summary lines that follow the model and precede the lower level."""
        world_summary = "the model's own arrays" if self.world is None else "changes from trial to trial"
        world = repr(self.world) if isinstance(self.world, World) else f"World: {world_summary}"
        lines = [world, repr(self.parameters)]
        for name in self.hooks:
            lines.append(
                "Changes: between trials" if name == "changes" else f"{name}: {format_names(getattr(self, name))}"
            )
        lines += map(repr, self.interventions)
        if self.lower is not None:
            pairs = [
                f"{link.parameter} to {self.model.modalities[link.modality]}"
                if isinstance(link, ValueLink)
                else describe_link(link, self.model, self.lower.model)
                for link in self.links
            ]
            lines.append(f"Lower level, linking {', '.join(pairs)}:")
        return lines

    def __repr__(self) -> str:
        lower = [] if self.lower is None else [textwrap.indent(repr(self.lower), "  ")]
        return "\n".join([repr(self.model), *self._format_summary_lines(), *lower])

    def _repr_html_(self) -> str:
        lower = "" if self.lower is None else self.lower._repr_html_()
        return self.model._repr_html_() + render_html(*self._format_summary_lines()) + lower


Task.__init__ = validate_keywords(  # type: ignore[method-assign]
    {name: f"parameters=Parameters({SYMBOLS.get(name, name)}=...)" for name in [*SYMBOLS, *vars(Parameters())]}
)(Task.__init__)


def to_task(task: Task | Model | ContinuousModel) -> Task:
    if isinstance(task, Model | ContinuousModel):
        return Task(task)
    if not isinstance(task, Task):
        hint = " Call it, to make the task." if callable(task) else ""
        raise InputError(f"Expected a Task or a Model; got {task!r}.{hint}")
    return task
