"""`Rival`: a baseline model, defined by a function that returns choice probabilities."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from functools import cached_property

from neuro_aif.fitting.priors import Prior
from neuro_aif.fitting.responses import Response
from neuro_aif.fitting.task_defaults import TaskDefaults, bind_prior_medians, get_task_defaults
from neuro_aif.introspection import inspect_parameters
from neuro_aif.model.task_factory import MakeTask
from neuro_aif.types import Floats

RivalOutput = Floats | tuple[Floats, Mapping[str, Floats]] | Mapping[str, Floats]
"""The return value of a rival's function: choice probabilities, regressors by name, or both."""


@dataclasses.dataclass(frozen=True)
class Rival:
    """`function` scores one block of trials, and `task` defines how their table is read. See `na.rivals.rival`."""

    function: Callable[..., RivalOutput]
    task: MakeTask
    priors: Mapping[str, Prior] = dataclasses.field(default_factory=dict)
    optional: Mapping[str, Prior] = dataclasses.field(default_factory=dict)
    responses: Mapping[str, Response] | None = None  # None selects those of `task`
    vectorized: bool = False

    def on(self, task: MakeTask, priors: Mapping[str, object] | None = None) -> Rival:
        """Return a copy of this Rival that reads its tables with `task`.

        Args:
            task: a function that returns a Task. Its preferences define the rival's `reward`.
            priors: the priors of `task`, as for `fit`. Each argument of `task` that has no default is fixed at its
                prior median. The priors of the rival are unchanged.
        """
        return dataclasses.replace(self, task=bind_prior_medians(task, priors))

    def __call__(self, *args: object, **kwargs: object) -> RivalOutput:
        return self.function(*args, **kwargs)

    @cached_property
    def arguments(self) -> Mapping[str, inspect.Parameter]:
        return dict(inspect_parameters(self.function))

    @property
    def paradigm(self) -> TaskDefaults:
        defaults = get_task_defaults(self.task)
        responses = defaults.responses if self.responses is None else self.responses
        return dataclasses.replace(defaults, priors=self.priors, optional=self.optional, needs={}, responses=responses)

    def __repr__(self) -> str:
        return f"Rival({self.function.__name__}, with the priors {dict(self.priors)})"


type Fittable = MakeTask | Rival
