"""`fit`: estimation of one model's parameters for each participant of a cohort."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from neuro_aif.data.dataset import Dataset, concatenate_trials, factorize_conditions
from neuro_aif.data.parsing.read_table import Source
from neuro_aif.data.trials.column_spec import ColumnSpec
from neuro_aif.errors import InputError, format_names
from neuro_aif.files import PathLike
from neuro_aif.fitting.choice_model import Fittable
from neuro_aif.fitting.data_loading import apply_dataset_settings, load_dataset
from neuro_aif.fitting.individual import checkpoint
from neuro_aif.fitting.individual.batch import BatchJob, FitOptions
from neuro_aif.fitting.individual.scheduling import fit_batches, split_into_jobs
from neuro_aif.fitting.individual.shared_parameters import share_parameters, validate_shared_names
from neuro_aif.fitting.likelihood.response_setup import compute_scaled_priors, link_responses
from neuro_aif.fitting.model_spec import ModelSpec
from neuro_aif.fitting.participant_priors import group_by_model_spec, list_levels
from neuro_aif.fitting.responses import Response
from neuro_aif.fitting.results import Estimate, Fits, describe_slow_path
from neuro_aif.progress import Progress, print_message
from neuro_aif.run.workers import Cluster

MAX_PROBED_CONTEXTS = 200  # in which the task function may show that it reads an option

ProgressOption = Callable[[int, int], None] | bool | None
"""Whether to show a progress bar, as in `simulate`; or a callback of (finished participants, total participants)."""


@contextlib.contextmanager
def open_progress_reporter(progress: ProgressOption) -> Iterator[Callable[[int, int], None]]:
    """Yield a callback of (finished, total): `progress` if it is callable, or else that of a new progress bar."""
    if callable(progress):
        yield progress
    else:
        with Progress("Fitting", 0, progress) as bar:
            yield bar.set_completed


def fit(
    make_task: Fittable,
    data: Source | xr.DataTree | Dataset,
    priors: Mapping[str, object] | None = None,
    *,
    free: Collection[str] = (),
    fixed: Mapping[str, object] | None = None,
    shared: Collection[str] = (),
    scheme: str | None = None,
    conditions: Sequence[str] = (),
    responses: Mapping[str, Response] | None = None,
    missed: str = "forget",
    hold_out: float = 0.0,
    starts: int = 4,
    interval: float = 0.9,
    keep: PathLike | None = None,
    client: Cluster = None,
    threads: int | None = None,
    progress: ProgressOption = None,
    quiet: bool = False,
    **columns: Any,
) -> Fits:
    """Estimate each participant's parameters by variational Laplace.

    Args:
        make_task: a function that takes the parameters by name and returns a Task; or a built-in task or rival, such
            as `tasks.bandit`; or a continuous model or Task, whose parameters are set by name.
        data: a row per trial, as a DataFrame, file, directory, glob pattern or list of files; or traces.
        priors: for each parameter, a Prior or a number at which to fix it. A built-in task has default priors.
        free: additional parameters to estimate, under the task's optional priors.
        fixed: values of parameters that are not estimated.
        shared: free parameters that have one value for all participants.
        scheme: overrides the task's scheme.
        conditions: columns whose value on each trial is passed to `make_task` under the column's name.
        responses: by name, a `ReactionTime`, `Linear`, `Poisson` or `Epochs` that is fitted along with the choices.
        missed: nothing is learned on a missed trial, and forgetting either continues ("forget") or pauses ("pause").
        hold_out: the fraction of each participant's trials, at the end, that is predicted instead of fitted.
        starts: the number of starting points of the optimiser.
        interval: the posterior probability between each `_low` and `_high`.
        keep: a checkpoint directory, with a file per finished participant. Pass it again to resume.
        client: a Dask client, cluster or scheduler address. The default is this machine's cores.
        threads: the number of this machine's cores to use.
        progress: show a progress bar on long runs. The default is to do so on a terminal or in a notebook.
        quiet: suppress the reports of how the table was read and of a slow task function, and the progress bar.
        **columns: how to read the table, such as `participant="subj", choice="key", reward="feedback"`. The options
            are those of `neuro_aif.data.trials.column_spec.ColumnSpec`, and any other name is a modality's.

    Returns:
        Each participant's posterior. Its `table` has a row per participant.
    """
    options = FitOptions(starts, interval, hold_out, missed)
    fixed = {**(fixed or {}), **({"scheme": scheme} if scheme else {})}
    model_spec = ModelSpec.from_arguments(make_task, priors, free, fixed, conditions, responses)
    cohort = load_dataset(data, model_spec, ColumnSpec.from_options(**columns), ["priors", *(fit.__kwdefaults__ or ())])
    shared = validate_shared_names(shared, model_spec)
    if not quiet:
        print_message(cohort)
    with open_progress_reporter(False if quiet and progress is None else progress) as report_progress:
        fits = fit_cohort(
            model_spec, cohort, options, keep, client, report_progress, threads, None if quiet else print_message
        )
    if fits.failures:
        warnings.warn(f"The fit failed for {format_names(fits.failures)}. See `failures` for why.", stacklevel=2)
    return share_parameters(fits, shared, options) if shared else fits


def resolve_model_spec(model_spec: ModelSpec, cohort: Dataset, missed: str) -> ModelSpec:
    """Complete `model_spec` from `cohort`: its settings, the levels of `by` columns, and the response predictors."""
    participants = list(cohort.participants.values())
    levels = list_levels(model_spec, participants)
    for column, column_levels in levels.items():
        if len(column_levels) > 1 and all(
            len(pd.unique(participant.conditions[column])) == 1 for participant in participants
        ):
            raise InputError(
                f"Each participant has one value of {column!r}, so by={column!r} cannot vary within a participant. "
                "Omit `by`, and compare participants with group_effects (--covariate on the command line)."
            )
    model_spec = dataclasses.replace(apply_dataset_settings(model_spec, cohort), levels=levels)
    return link_responses(model_spec, participants, missed)


def _validate_options(model_spec: ModelSpec, cohort: Dataset) -> None:
    """Raise InputError for a free or fixed name that the task function takes into `**options` and never reads."""
    if not model_spec.task_factory.option_names:
        return
    trials = concatenate_trials(list(cohort.participants.values()))
    contexts = factorize_conditions(trials.conditions, len(trials))[0]
    contexts = contexts[:: -(-len(contexts) // MAX_PROBED_CONTEXTS)]
    points = model_spec.to_natural(np.outer([0, -2, 2], np.ones(len(model_spec.free_parameters))))
    rows = [model_spec.collect_task_arguments(values, context) for values in points for context in contexts]
    names = {*(x.argument for x in model_spec.free_parameters), *model_spec.fixed} - cohort.settings.keys()
    model_spec.task_factory.validate_options(rows, names)


def fit_cohort(
    model_spec: ModelSpec,
    cohort: Dataset,
    options: FitOptions,
    checkpoint_directory: PathLike | None = None,
    client: Cluster = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    threads: int | None = None,
    report_slow_path: Callable[[str], None] | None = None,
) -> Fits:
    """Fit `model_spec` to each participant of `cohort`, except those with a valid file in `checkpoint_directory`.

    `report_slow_path` is called with one line of text, as soon as a batch shows that the task function is not traced.
    """
    participants = list(cohort.participants.values())
    model_spec = resolve_model_spec(model_spec, cohort, options.missed)
    _validate_options(model_spec, cohort)
    scaled_priors = compute_scaled_priors(model_spec, participants, options.missed, options.hold_out)
    model_spec = model_spec.replace_priors(scaled_priors.pooled)
    participant_priors = dict(zip(cohort.participants, scaled_priors.by_participant))
    results: dict[str, Estimate | str] = {}
    paths: dict[str, Path] = {}
    own_specs: dict[str, ModelSpec] = {}
    for own_spec, members in group_by_model_spec(model_spec, participants, participant_priors):
        own_specs |= {participant.name: own_spec for participant in members}
        if checkpoint_directory is not None:
            paths |= (own_paths := checkpoint.build_checkpoint_paths(checkpoint_directory, own_spec, members, options))
            saved_estimates = checkpoint.load_valid_estimates(own_paths, own_spec, cohort.participants, options)
            results |= {
                name: x.convert_coordinates(own_spec, model_spec, options.interval)
                for name, x in saved_estimates.items()
            }
    pending_participants = [participant for participant in participants if participant.name not in results]
    jobs = [
        job
        for level_spec, members in group_by_model_spec(model_spec, pending_participants, {})
        for job in split_into_jobs(BatchJob(level_spec, members, options, participant_priors), client, threads)
    ]
    slow_path_reason, allows_tracing = None, model_spec.allows_tracing
    progress(len(results), len(participants))
    for index, batch_result in fit_batches(jobs, client, threads):
        if batch_result.slow_path_reason and not slow_path_reason and report_slow_path:
            report_slow_path(describe_slow_path(batch_result.slow_path_reason))
        slow_path_reason = slow_path_reason or batch_result.slow_path_reason
        allows_tracing &= batch_result.allows_tracing
        for participant, result in zip(jobs[index].participants, batch_result.results):
            if isinstance(result, Estimate):
                if participant.name in paths:
                    checkpoint.save_estimate(paths[participant.name], result)
                result = result.convert_coordinates(own_specs[participant.name], model_spec, options.interval)
            results[participant.name] = result
        progress(len(results), len(participants))

    ordered_results = {participant.name: results[participant.name] for participant in participants}
    estimates = {name: result for name, result in ordered_results.items() if isinstance(result, Estimate)}
    failures = {name: result for name, result in ordered_results.items() if isinstance(result, str)}
    if not estimates:
        raise InputError(
            f"Every fit failed. For participant {participants[0].name!r}: {failures[participants[0].name]}"
        )
    model_spec = dataclasses.replace(model_spec, allows_tracing=allows_tracing)
    return Fits(
        model_spec,
        cohort,
        estimates,
        failures,
        options.interval,
        options.hold_out,
        options.missed,
        slow_path_reason,
        participant_priors,
    )
