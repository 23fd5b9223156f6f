"""The tasks and worlds of a simulation, with few calls of the task function if its conditions change by trial."""

from functools import partial
from typing import NamedTuple

import numpy as np

from neuro_aif.data.dataset import factorize_rows
from neuro_aif.data.trial_inputs import TrialInputs
from neuro_aif.fingerprint import compute_fingerprint
from neuro_aif.fitting.likelihood.replay import Replay
from neuro_aif.fitting.tracing.parameter_encoder import MAX_UNTRACED_LEVELS, EncodedRequests, ParameterEncoder
from neuro_aif.fitting.tracing.tracer import Traced
from neuro_aif.fitting.validation.hidden_states import collect_world_tables
from neuro_aif.model import Task
from neuro_aif.types import Floats, Ints

MIN_REQUESTS_PER_PATH = 40  # tracing and verifying a path takes about as long as this many real calls
VERIFIED_WORLD_COUNT = 8  # requests whose shared world is compared with that of a real call


class EncodedRuns(NamedTuple):
    """The requests of `Replay.index_runs`, and their worlds.

    Attributes:
        requests: the agent's task in each request.
        worlds: a row for each group of requests that have the same generative process.
        world_row: each request's row of `worlds`.
    """

    requests: EncodedRequests
    worlds: TrialInputs
    world_row: Ints


def encode_runs(replay: Replay, values: Floats, world: object) -> EncodedRuns:
    """Encode each row of `values` in each context of `replay`. A `world` other than None replaces the tasks' own."""
    task = replay.median_task
    is_categorical = not (task.is_continuous or task.model.gaussian_modalities)
    if is_categorical and len(replay.contexts) > MAX_UNTRACED_LEVELS and (runs := _trace_runs(replay, values, world)):
        return runs
    tasks = replay.build_tasks(values)
    indices = np.arange(len(tasks))
    return EncodedRuns(EncodedRequests(tasks, indices, [], {}), _build_worlds(replay, tasks, world), indices)


def _trace_runs(replay: Replay, values: Floats, world: object) -> EncodedRuns | None:
    """Do the work of `encode_runs` by tracing. Return None if real calls are faster, raise or disagree.

    Requests share a world if they take one path, and agree in every traced number of the generative process. A
    function of the trial number may be random, so it is called again for each row of `values`.
    """
    encoder = ParameterEncoder(replay.model_spec, replay.contexts.columns, partial(_find_world_steps, replay, world))
    point, context = np.divmod(np.arange(len(values) * len(replay.contexts)), len(replay.contexts))
    max_path_count = len(point) // MIN_REQUESTS_PER_PATH
    if encoder.min_path_count <= max_path_count:
        encoder(values, point[:1], context[:1])  # finds the conditions that cannot be traced
    if not encoder.is_traced or encoder.min_path_count > max_path_count:
        return None
    requests = encoder(values, point, context)
    if requests.refusals or not encoder.verify_formulas(values, point, context):
        return None

    def build_task(request: int) -> Task:
        return replay.model_spec.build_task(values[point[request]], replay.contexts[context[request]])

    variant, is_traced = np.zeros_like(point), np.zeros(len(point), bool)
    for path, indices, step_values in requests.traced_requests:
        is_traced[indices] = True
        if path.selected_steps:
            variant[indices] = factorize_rows([step_values[step] for step in path.selected_steps])
    is_function = any(callable(task.world if world is None else world) for task in requests.tasks)
    world_row = factorize_rows([requests.template_index, variant, point * is_function])
    tasks = [
        build_task(i) if is_traced[i] else requests.tasks[requests.template_index[i]]
        for i in np.unique(world_row, return_index=True)[1]
    ]
    if world is None:
        for i in np.linspace(0, len(point) - 1, VERIFIED_WORLD_COUNT, dtype=int):
            if compute_fingerprint(build_task(i).world) != compute_fingerprint(tasks[world_row[i]].world):
                return None
    return EncodedRuns(requests, _build_worlds(replay, tasks, world), world_row)


def _find_world_steps(replay: Replay, world: object, symbolic_task: Task) -> list[int]:
    """Return the steps of the trace that are entries of the generative process of `symbolic_task`, on any trial."""
    tables = {
        table
        for model, bound_world in _build_worlds(replay, [symbolic_task], world).worlds
        for table in collect_world_tables(model, bound_world).values()
    }
    return sorted({x.step for table in tables if table for x in table.data if isinstance(x, Traced)})


def _build_worlds(replay: Replay, tasks: list[Task], world: object) -> TrialInputs:
    """Build a row of inputs for the trials of `replay` from each of `tasks`, in `world` unless that is None."""
    tasks = tasks if world is None else [task.replace(world=world) for task in tasks]
    trial_count = 1 if replay.layout.is_open_ended else len(replay.trial_data)
    return TrialInputs.from_worlds(tasks, trial_count, replay.trial_inputs.time_count)
