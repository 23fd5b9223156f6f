"""The decorator that makes a Rival from a function."""

from collections.abc import Callable, Mapping

from neuro_aif.fitting.choice_model import Rival, RivalOutput
from neuro_aif.fitting.priors import Prior
from neuro_aif.fitting.responses import Response
from neuro_aif.model.task_factory import MakeTask
from neuro_aif.tasks.bandit import bandit
from neuro_aif.tasks.common.choice_only import plain_choice
from neuro_aif.tasks.common.no_events import no_events
from neuro_aif.tasks.sequence import sequence


def rival(
    priors: Mapping[str, Prior] | None = None,
    optional: Mapping[str, Prior] | None = None,
    task: MakeTask | None = None,
    *,
    choices: bool = True,
    responses: Mapping[str, Response] | None = None,
    vectorized: bool = False,
) -> Callable[[Callable[..., RivalOutput]], Rival]:
    """Make a fittable model from a function that scores one block of one participant's trials.

    The function returns the probability of every option, as (trial, option) or (trial, step, option). It may instead
    return the log-probability of each observed choice, but then it cannot be simulated. After either, it may return a
    dictionary of regressors by trial, on which responses can depend. If the trials have no choices, it returns only
    that dictionary. Its arguments are its parameters, any columns of the table by name, and any of these arrays by
    trial:

    - `choice`: the option's zero-based index, or -1 if missed; with a column per step if there are several.
    - `reward`: from 0 for the worst outcome of any of the participant's trials to 1 for the best, or NaN if none was
      shown.
    - `unchosen`: the same for the displayed payoffs of unchosen options, as (trial, option).
    - `outcomes`: indices among the task's outcomes, as (trial, time, modality). For a continuous task, their
      values, or NaN. Each of its outcomes and inputs is also available under its own name.
    - `offered`: whether each option was available, as (trial, option).
    - `learning`: False on a test trial.

    A parameter whose prior has `by` is an array by trial, if that column varies within the block.

    Args:
        priors: the priors of the parameters that are free by default.
        optional: the priors of the parameters that can be freed by name.
        task: the task that reads the table. By default it is a bandit, or a choice without outcomes if the function
            takes neither `reward` nor `outcomes`.
        choices: False if the table has no choices. The default `task` is then `tasks.sequence`, or one that reads no
            column if the function does not take `outcomes`.
        responses: the response models that are fitted unless the user gives others. By default they are the task's.
        vectorized: True to evaluate many points of parameter space in each call. Each free parameter is then an
            array (point, 1), or (point, trial) if it varies within the block, and every returned array needs a
            leading point axis. If the function has no free parameter, its results have no such axis.

    Returns:
        A decorator that returns a Rival.
    """

    def build_rival(function: Callable[..., RivalOutput]) -> Rival:
        default_task = bandit if choices else sequence
        model = Rival(function, task or default_task, dict(priors or {}), dict(optional or {}), responses, vectorized)
        if task or {"reward", "outcomes"} & model.arguments.keys():
            return model
        return model.on(plain_choice if choices else no_events)

    return build_rival
