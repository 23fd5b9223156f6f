"""Division of a cohort into batches, and their distribution over cores or a cluster."""

import dataclasses
import importlib
from collections.abc import Iterator, Sequence

import numpy as np

from neuro_aif.data.dataset import ParticipantList, TrialData
from neuro_aif.fingerprint import is_library
from neuro_aif.fitting.individual.batch import BatchJob, BatchResult, fit_batch
from neuro_aif.fitting.likelihood.likelihood import Likelihood
from neuro_aif.fitting.model_spec import ModelSpec, get_first_context
from neuro_aif.fitting.results import Estimate, find_changed_participants, restore_noise
from neuro_aif.fitting.tracing.parameter_encoder import can_trace
from neuro_aif.run.scheduler import map_on_cores
from neuro_aif.run.workers import Cluster, count_threads, limit_threads, map_as_completed

# Work is trials × (parameters + 1)² × the cost of a trial, which is 1 for the filter.
MAX_BATCH_WORK = 500_000  # about a second
MIN_BATCH_WORK = 100_000  # below which the setup of a batch is much of its time
BATCHES_PER_CORE = 4
SLOW_TRIAL_COST = 16
UNTRACED_TRIAL_COST = 64


def split_into_jobs(job: BatchJob, client: Cluster = None, threads: int | None = None) -> list[BatchJob]:
    """Divide `job` into batches for `client` or `threads` cores, each with only its own participants' priors."""
    priors = job.participant_priors
    return [
        job._replace(
            participants=ParticipantList(batch),
            participant_priors={x.name: priors[x.name] for x in batch if x.name in priors},
        )
        for batch in _split_participants(job.model_spec, job.participants, client, threads)
    ]


def _split_participants(
    model_spec: ModelSpec, participants: Sequence[TrialData], client: Cluster, threads: int | None
) -> list[Sequence[TrialData]]:
    """Group `participants` by trial count, into batches that fill the engine's calls and still finish in seconds."""
    if len(participants) < 2:
        return [participants] if participants else []
    trial_cost = max(_estimate_trial_cost(model_spec, participants[0]), 1 if client is None else SLOW_TRIAL_COST)
    work = sum(map(len, participants)) * (1 + len(model_spec.free_parameters)) ** 2 * trial_cost
    batch_count = -(-work // MAX_BATCH_WORK)
    if (core_count := count_threads(threads)) > 1:
        batch_count = max(batch_count, min(BATCHES_PER_CORE * core_count, work // MIN_BATCH_WORK))
    sorted_participants = sorted(participants, key=len)
    return [
        [sorted_participants[i] for i in indices]
        for indices in np.array_split(np.arange(len(participants)), min(batch_count, len(participants)))
    ]


def _estimate_trial_cost(model_spec: ModelSpec, participant: TrialData) -> int:
    """Return the order of magnitude of the time that `model_spec` needs for a trial of `participant`."""
    if model_spec.rival:
        return 1 if is_library(getattr(model_spec.rival.function, "__module__", None)) else SLOW_TRIAL_COST
    task = model_spec.build_median_task(get_first_context(participant))
    if not can_trace(model_spec, participant.conditions):
        return UNTRACED_TRIAL_COST
    traits = task.parameters.traits
    runs_neurons = traits.has_neurons and (traits.per_policy or model_spec.responses)  # choices alone need none
    return SLOW_TRIAL_COST if runs_neurons or task.parameters.planner or task.lower else 1


def fit_batches(
    jobs: Sequence[BatchJob], client: Cluster = None, threads: int | None = None
) -> Iterator[tuple[int, BatchResult]]:
    """Yield the index and the result of each of `jobs`, in order of completion, from `client` or `threads` cores."""
    if client is not None:
        return map_as_completed(fit_batch, jobs, client)
    return map_on_cores(fit_batch, jobs, threads, _import_libraries, is_reproduced)


def _import_libraries() -> None:
    """Import what a fit would on first use. Unpickling this function imports the rest."""
    importlib.import_module("scipy.stats")


def is_reproduced(job: BatchJob, batch_result: BatchResult) -> bool:
    """Return whether this process gives the log-likelihoods and the failures that another process found for `job`.

    They can differ if a user's function depends on state that is not pickled, such as an installed package's settings.
    """
    job = job._replace(model_spec=dataclasses.replace(job.model_spec, allows_tracing=batch_result.allows_tracing))
    model_spec, participants, options, _ = job
    results = {participant.name: result for participant, result in zip(participants, batch_result.results)}
    estimates = {name: result for name, result in results.items() if isinstance(result, Estimate)}
    failed = [participant for participant in participants if participant.name not in estimates]
    if failed and fit_batch(job._replace(participants=failed)).results != [results[x.name] for x in failed]:
        return False
    if not estimates:
        return True
    fitted = [participant for participant in participants if participant.name in estimates]
    with limit_threads(1):
        likelihood = restore_noise(Likelihood(model_spec, fitted, options.missed, options.hold_out), estimates)
        return not find_changed_participants(likelihood, estimates, job._replace(participants=fitted).build_converter())
