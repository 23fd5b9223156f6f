"""The options that `fit` and `recover` share, and their parsers. Heavy modules are imported inside functions."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neuro_aif.cli.loading import (
    get_built_in_task,
    get_file_priors,
    parse_assignments,
    parse_literal,
    parse_settings,
    run_python_file,
)
from neuro_aif.errors import InputError, make_unknown_name_error
from neuro_aif.progress import Progress

if TYPE_CHECKING:
    from neuro_aif.fitting.responses import Response

MODEL_PANEL = "The model"

SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Fix a parameter or a setting.", rich_help_panel=MODEL_PANEL),
]
FreeOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Estimate this parameter too.", rich_help_panel=MODEL_PANEL)
]
PriorsOption = Annotated[
    list[str] | None,
    typer.Option("--prior", metavar="NAME=MEDIAN,SD", help="Move or widen a prior.", rich_help_panel=MODEL_PANEL),
]
SchemeOption = Annotated[
    str | None,
    typer.Option(
        help="filter, neural or spm. Built-in tasks use filter, unless a response needs neurons.",
        rich_help_panel=MODEL_PANEL,
    ),
]
ReactionTimeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--rt",
        metavar="COLUMN=PREDICTOR,...",
        help="Fit reaction times too, as in rt=choice_entropy. Give one for each step.",
        rich_help_panel=MODEL_PANEL,
    ),
]
ReactionTimeUnitOption = Annotated[
    str | None, typer.Option("--rt-unit", help="s or ms. Inferred by default.", rich_help_panel=MODEL_PANEL)
]
LinearOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMN=PREDICTOR,...",
        help="Fit a rating or an amplitude too, as in eeg=reward_surprise.",
        rich_help_panel=MODEL_PANEL,
    ),
]
ThreadsOption = Annotated[int | None, typer.Option(help="The number of cores to use. The default is all.")]
SchedulerOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")]


def split_items(entries: Iterable[str] | None) -> list[str]:
    """Flatten `entries`, the values of a repeatable option, splitting each at its commas."""
    return [item.strip() for entry in entries or () for item in entry.split(",")]


def find_model(task: str) -> tuple[Callable[..., Any], dict[str, Any] | None, dict[str, Any]]:
    """Return the task function or rival that `task` names, and the priors and responses that its file defines."""
    from neuro_aif import rivals, tasks

    rival_name, _, task_path = task.partition(":")
    if task_path.endswith(".py") and (rival := rivals.BUILT_IN.get(rival_name.lower().replace("_", "-"))):
        make_task, priors, responses = find_model(task_path)
        if isinstance(make_task, rivals.Rival):
            raise InputError(f"{task_path} must define make_task, with which {rival_name} reads the table.")
        return rival.on(make_task, priors), None, responses
    if not task.endswith(".py"):
        built_in_models: dict[str, Callable[..., Any]] = {**tasks.BUILT_IN, **rivals.BUILT_IN}
        name, _, table_task_name = task.lower().replace("_", "-").partition(":")
        if name not in built_in_models or (table_task_name and name not in rivals.BUILT_IN):
            raise make_unknown_name_error("task or rival", task, built_in_models)
        if table_task_name:
            return rivals.BUILT_IN[name].on(get_built_in_task(table_task_name)), None, {}
        return built_in_models[name], None, {}
    namespace = run_python_file(task)
    user_rivals = [x for x in namespace.values() if isinstance(x, rivals.Rival) and x not in rivals.BUILT_IN.values()]
    if "make_task" not in namespace and len(user_rivals) != 1:
        raise InputError(f"{task} must define make_task, a function that returns a Task, and its priors; or one rival.")
    model = namespace["make_task"] if "make_task" in namespace else user_rivals[0]
    return model, get_file_priors(namespace), namespace.get("responses", {})


def parse_responses(
    reaction_time_entries: list[str] | None, unit: str | None, linear_entries: list[str] | None
) -> dict[str, Response]:
    """Parse the COLUMN=PREDICTOR,... entries of --rt and --linear into a response model per column."""
    from neuro_aif.fitting import Linear, ReactionTime

    def parse_entries(entries: list[str] | None) -> list[tuple[str, list[str]]]:
        parts = [entry.partition("=") for entry in entries or ()]
        return [(column.strip(), split_items([predictors]) if predictors else []) for column, _, predictors in parts]

    reaction_times = {
        column: ReactionTime(predictors, step=step, unit=unit)
        for step, (column, predictors) in enumerate(parse_entries(reaction_time_entries))
    }
    return reaction_times | {column: Linear(predictors) for column, predictors in parse_entries(linear_entries)}


def build_model_arguments(
    task: str,
    settings: list[str] | None,
    free: list[str] | None,
    priors: list[str] | None,
    scheme: str | None,
    by: list[str] | None = None,
    responses: dict[str, Response] | None = None,
) -> dict[str, Any]:
    """Convert command options to the arguments `make_task`, `priors`, `free`, `fixed` and `responses` of `na.fit`."""
    from neuro_aif.fitting.model_spec import ModelSpec
    from neuro_aif.fitting.task_defaults import get_task_defaults

    make_task, file_priors, file_responses = find_model(task)
    responses = {**(file_responses or get_task_defaults(make_task).responses), **(responses or {})}
    fixed = parse_settings(settings)
    fixed |= {"scheme": scheme} if scheme else {}
    prior_overrides: dict[str, dict[str, Any]] = {
        name: {"by": column} for name, column in parse_assignments(by, "--by").items()
    }
    for name, text in parse_assignments(priors, "--prior").items():
        numbers = [parse_literal(item) for item in split_items([text])]
        if len(numbers) != 2 or not all(isinstance(number, int | float) for number in numbers):
            raise InputError(f"--prior takes NAME=MEDIAN,SD, such as {name}=4,1; got {text!r}.")
        prior_overrides.setdefault(name, {}).update(median=numbers[0], sd=numbers[1])
    free_names = [*split_items(free), *prior_overrides]
    current_priors = (
        ModelSpec.from_arguments(make_task, file_priors, free_names, fixed, responses=responses).priors
        if prior_overrides
        else {}
    )
    fixed |= {name: dataclasses.replace(current_priors[name], **override) for name, override in prior_overrides.items()}
    return {
        "make_task": make_task,
        "priors": file_priors,
        "free": [n for n in split_items(free) if n not in prior_overrides],
        "fixed": fixed,
        "responses": responses,
    }


@contextlib.contextmanager
def show_progress(description: str, is_resumable: bool = False) -> Iterator[Callable[[int, int], None]]:
    """Yield a callback that updates a progress bar on a terminal, or else logs a line per 10%.

    With `is_resumable`, a nonzero count in the first call is reported as work that was already done.
    """
    reported_deciles = set[int]()
    with Progress(description, 0) as bar:

        def update_progress(completed_count: int, total_count: int) -> None:
            bar.set_completed(completed_count, total_count)
            if not reported_deciles and completed_count and is_resumable:
                print(f"{completed_count} of {total_count} were already done.", file=sys.stderr)
            elif not sys.stderr.isatty() and 10 * completed_count // total_count not in reported_deciles:
                print(f"{description}: {completed_count} of {total_count}", file=sys.stderr)
            reported_deciles.add(10 * completed_count // total_count)

        yield update_progress
