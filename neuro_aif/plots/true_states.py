"""Which of the recorded states are the truth behind a trial's outcomes.

A world samples every state that it does not force, even if it also forces the outcomes. Such a state caused nothing
that the agent observed, so it is no standard for the agent's beliefs.
"""

from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np
import xarray as xr

from neuro_aif.model import Task, World
from neuro_aif.model.continuous.model import ContinuousModel
from neuro_aif.model.continuous.world import bind_continuous_world, build_process
from neuro_aif.model.labels import Labels, align_entries
from neuro_aif.model.world import FREE, bind_world
from neuro_aif.traces.metadata import read_settings, task_of
from neuro_aif.types import Flags


def mark_true_factors(traces: xr.DataTree) -> Flags:
    """Mark the factors of the level `traces` whose states were given, or caused an outcome, as (trial, factor).

    The trial axis has length 1 if all trials of the level are marked alike, as those of a continuous level are: its
    states persist between trials, so one that is marked in any trial is marked in all.
    """
    task = task_of(traces)
    if read_settings(traces)["mode"] == "replay":  # it records only the states that it was given
        return np.ones((1, len(task.model.factors)), bool)
    worlds = _list_trial_worlds(traces, task)
    if task.is_continuous:
        model = cast(ContinuousModel, task.model)
        causes = [
            x for world in set(worlds or _list_stored_worlds(task)) for x in _find_continuous_causes(model, world)
        ]
        return np.isin([model.factors], causes)
    if worlds is None:
        return _mark_in_any_world(task)[None]
    marks = {world: _mark_factors(task, world) for world in set(worlds)}
    return np.array([marks[world] for world in worlds])


def _list_trial_worlds(traces: xr.DataTree, task: Task) -> list[World] | None:
    """List the world of each trial of `traces`. Return None if the trial labels do not index the worlds of `task`."""
    trials = np.atleast_1d(traces.root.coords.get("trial", 0))
    if traces.attrs.get("level", 0) or trials.dtype.kind not in "iu":
        return None
    worlds = task.worlds(trials.max() + 1)
    return [worlds[trial] for trial in trials]


def _list_stored_worlds(task: Task) -> list[World]:
    return list(task.world.values()) if isinstance(task.world, Mapping) else task.worlds(1)


def _find_continuous_causes(model: ContinuousModel, world: World) -> set[str]:
    """Return the states that `world` forces, and the ancestors of the outcomes that it samples."""
    bound_world = bind_continuous_world(world, model)
    structure = build_process(bound_world, model).structure
    given_states = {name for name, values in bound_world.forced_states.items() if not np.isnan(values).all()}
    sampled_states = {*structure.states} - {x for x in given_states if not np.isnan(bound_world.forced_states[x]).any()}
    sampled_outcomes = [name for name, codes in zip(model.outcomes, bound_world.outcomes.T) if (codes == FREE).any()]
    names = structure.collect_names(sampled_outcomes, ("mean", "variance"))
    while parents := structure.collect_names([*names & sampled_states], ("next", "rate", "variance", "hazard")) - names:
        names |= parents
    return given_states | (names & {*structure.states})


def _mark_in_any_world(task: Task) -> Flags:
    return np.any([_mark_factors(task, world) for world in _list_stored_worlds(task)], axis=0)


def _mark_factors(task: Task, world: World) -> Flags:
    """Mark the factors that `world` forces, and the ancestors of the modalities that it samples."""
    model = task.acting_model
    is_sampled = [None in entry for entry in _list_forced_values(world.outcomes, model.modalities)]
    if task.state_links and not task.lower.is_continuous:
        is_lower_true = _mark_in_any_world(task.lower)
        for _, g, _ in task.state_links:
            is_sampled[g] &= any(is_lower_true[f] for f, modality, _ in task.state_links if modality == g)

    tables = bind_world(World(likelihood=world.likelihood, transitions=world.transitions), model, 1).tables

    def list_parents(array_type: str, index: int) -> Iterable[int]:
        return (tables[array_type][index] or model.get_table(array_type, index)).parents

    factors = {f for g in np.flatnonzero(is_sampled).tolist() for f in list_parents("likelihood", g)}
    while parents := {parent for f in factors for parent in list_parents("transitions", f)} - factors:
        factors |= parents
    forced_states = _list_forced_values(world.states, model.factors)
    return np.array([f in factors or any(x is not None for x in states) for f, states in enumerate(forced_states)])


def _list_forced_values(forced: Any, names: Labels) -> list[list[Any]]:
    """List the values by time that a stored world has in `forced` for each of `names`, with None for a sampled one."""
    return [[None] if entry is None else list(entry) for entry in align_entries(forced, names, "the world")]
