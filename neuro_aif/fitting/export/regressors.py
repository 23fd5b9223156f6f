"""Latent variables of the fitted models, labelled so that they can be joined to the user's table."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from neuro_aif.data.dataset import TrialData, concatenate_rows, concatenate_trials
from neuro_aif.errors import InputError
from neuro_aif.fitting.likelihood.agent_evaluator import AgentEvaluator
from neuro_aif.fitting.likelihood.replay import Replay
from neuro_aif.fitting.model_spec import ModelSpec, get_first_context
from neuro_aif.fitting.results import Fits, validate_fits
from neuro_aif.model import ContinuousModel
from neuro_aif.model.labels import Label
from neuro_aif.model.world import MISSING
from neuro_aif.signals import regressor_table as inside
from neuro_aif.types import Floats


def _override_scheme(fits: Fits, scheme: str | None) -> ModelSpec:
    changes = {"scheme": scheme} if scheme else {}
    return dataclasses.replace(fits.candidate, fixed={**fits.candidate.fixed, **changes})


def traces_at_fit(
    fits: Fits, participant: Label | None = None, *, record: str = "neural", scheme: str | None = None
) -> xr.DataTree:
    """Replay a participant's trials at their estimates.

    Args:
        fits: the result of `fit`.
        participant: may be omitted if only one participant was fitted.
        record: the record level, as in `simulate`.
        scheme: overrides the fitted scheme. The filter has no neural variables; pass "neural" to obtain them at
            values that were fitted under the filter.

    Returns:
        Traces, with several blocks along the `agent` axis, whose `long_name` is "block". The coordinates
        `trial_number` and `row` hold each trial's number and index in the table. The `trial` axis has those numbers
        too, unless they repeat or differ between blocks; it then counts from 1.
    """
    validate_fits(fits)
    if fits.candidate.rival:
        raise InputError("A rival is not an agent, so it has no traces. Use regressors() for its latent variables.")
    participant_data = fits.person(participant)
    fits.validate_model([participant_data.name])
    replay = Replay(_override_scheme(fits, scheme), participant_data, fits.missed)
    traces = replay.record_traces(np.array(list(fits.values(participant).values())), record)
    axes = ("agent", "time" if replay.layout.is_open_ended else "trial")

    def arrange_by_block(values: np.ndarray) -> xr.Variable:
        grid = (
            pd.Series(values[replay.layout.retained], [replay.layout.row, replay.layout.position])
            .infer_objects()
            .unstack()
            .to_numpy()
        )
        grid = grid if grid.dtype.kind in "iuf" else np.where(pd.isna(grid), "", grid).astype(str)
        return xr.Variable(axes, grid) if len(grid) > 1 else xr.Variable(axes[1:], grid[0])

    index = (
        participant_data.rows.index.to_flat_index().map(str)
        if participant_data.rows.index.nlevels > 1
        else participant_data.rows.index
    )
    labels = {
        "trial_number": arrange_by_block(participant_data.trial_numbers),
        "row": arrange_by_block(index.to_numpy()),
    }
    trial_numbers = np.atleast_2d(labels["trial_number"].values)
    has_common_numbers = (trial_numbers == trial_numbers[0]).all() and pd.Index(trial_numbers[0]).is_unique
    trials = (
        {}
        if replay.layout.is_open_ended
        else {"trial": trial_numbers[0] if has_common_numbers else np.arange(trial_numbers.shape[1]) + 1}
    )

    def add_trial_coordinates(node: xr.DataTree) -> xr.Dataset:
        dataset = node.to_dataset(inherit=False)
        if "agent" in dataset.coords:
            dataset = dataset.assign_coords(agent=dataset["agent"].assign_attrs(long_name="block"))
        has_trial_axes = (
            set(labels["row"].dims) <= set(dataset.dims) and dataset.sizes[axes[1]] == trial_numbers.shape[1]
        )
        return dataset.assign_coords(
            {**(labels if has_trial_axes else {}), **(trials if "trial" in dataset.coords else {})}
        )

    return xr.DataTree.from_dict({node.path: add_trial_coordinates(node) for node in traces.subtree})


def regressors(
    fits: Fits, *, scheme: str | None = None, every_time: bool = False, beliefs: bool = False
) -> pd.DataFrame:
    """Compute each fitted model's expectations and updates, as regressors for reaction times or brain activity.

    Choice regressors are read just before the choice; `update`, `error`, `surprise` and `dopamine` are responses to
    its outcome. Both are NaN where a step was missed.

    Args:
        fits: the result of `fit`.
        scheme: overrides the fitted scheme, as in `traces_at_fit`.
        every_time: give a row per `time` of a trial instead of per `step`, with the response to that time's outcomes
            and the choice that followed. The first has the response to a cue.
        beliefs: add each state's belief and each forecast, as in `signals.regressors`.

    Returns:
        A row per step of each trial, with the index and every column of the input row. A regressor whose name is taken
        by a different input column has the prefix `model_`. `attrs["constant"]` names the constant regressors.
    """
    validate_fits(fits)
    participants = [fits.person(name) for name in fits.participants]
    choices, responses = compute_regressors(fits, scheme, every_time, beliefs)
    actions, time_count = np.concatenate([x.actions for x in participants]), participants[0].outcomes.shape[1]
    step_count = time_count if every_time else max(1, actions.shape[1])
    trial = np.arange(len(actions)).repeat(step_count)
    table = {key: values[trial] for key, values in _build_key_columns(participants).items()}
    table["time" if every_time else "step"] = np.tile(np.arange(step_count), len(actions))
    table["source"] = np.array([location for x in participants for location in x.locations.tolist()], object)[trial]
    if actions.size:
        padding = [(0, 0), (0, step_count - actions.shape[1])]
        model = fits.candidate.build_median_task(get_first_context(participants[0])).acting_model
        table["choice"] = np.array([*model.action_labels, None])[
            np.pad(actions, padding, constant_values=MISSING).ravel()
        ]
        table["scored"] = np.pad(np.concatenate([x.scored for x in participants]), padding).ravel()
    user_table = concatenate_rows(participants).iloc[trial]
    model_table = pd.DataFrame(table | {key: x.ravel() for key, x in (choices | responses).items()}, user_table.index)
    user_table = user_table.drop(columns=user_table.index.names, errors="ignore")
    identical_columns = [
        name
        for name in model_table
        if name in user_table and model_table[name].astype(object).equals(user_table[name].astype(object))
    ]
    model_table = model_table.drop(
        columns=[name for name in model_table if name in user_table.index.names], errors="ignore"
    )
    model_table = model_table.rename(
        columns={name: f"model_{name}" for name in model_table if name in user_table and name not in identical_columns}
    )
    joined_table = pd.concat(
        [model_table, user_table.drop(columns=[name for name in user_table if name in model_table])], axis=1
    )
    names = [f"model_{name}" if f"model_{name}" in model_table else name for name in choices | responses]
    return inside.mark_constant_columns(
        joined_table,
        {name: model_table[name].to_numpy().reshape(-1, step_count) for name in names if name in model_table},
    )


def _build_key_columns(participants: Sequence[TrialData]) -> dict[str, np.ndarray]:
    """Return the participant, the trial number and any block of each trial of `participants`."""
    key_columns = {
        "participant": pd.Series([x.label for x in participants]).to_numpy().repeat([*map(len, participants)]),
        "trial": np.concatenate([x.trial_numbers for x in participants]),
    }
    if len(participants[0].get_role_columns("block")) == 1:
        return key_columns | {"block": np.concatenate([x.get_role_columns("block")[0] for x in participants])}
    has_blocks = any(x.blocks[0] for x in participants)
    return key_columns | ({"block": np.concatenate([x.blocks for x in participants])} if has_blocks else {})


def compute_regressors(
    fits: Fits, scheme: str | None = None, every_time: bool = False, beliefs: bool = False
) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """Return the choice regressors and the outcome regressors by name, as (trial, step) over all fitted participants.

    If `every_time`, or if a trial is one time step without a choice, the shape is (trial, time), and outcome regressors
    refer to that time step's outcome. The other arguments are those of `regressors`.
    """
    likelihood = fits.likelihood()
    participants, evaluator = likelihood.participants, likelihood.evaluator
    trial_data = concatenate_trials(participants)
    values = fits.candidate.to_natural(np.array([fits.estimates[x.name].gaussian.mean for x in participants]))
    is_trial = likelihood.pad_trials([np.ones(len(x), bool) for x in participants], False)

    def predict_trials(names: list[str]) -> dict[str, Floats]:
        quantities = evaluator.predict_quantities(values, np.arange(len(values)), names) if names else {}
        return {name: quantities[name][is_trial] for name in names}

    if not isinstance(evaluator, AgentEvaluator):
        if beliefs or (every_time and trial_data.outcomes.shape[1] > 1):
            raise InputError("A rival has only its own regressors, once a trial. Omit `every_time` and `beliefs`.")
        return _arrange_rival_regressors(predict_trials([*evaluator.regressors]), trial_data)
    if scheme:
        evaluator = AgentEvaluator(_override_scheme(fits, scheme), participants, fits.missed)
    model, actions, is_response = evaluator.model, trial_data.actions, evaluator.regressors
    is_passive = model.trial_length is None and len(model.joint_actions) == 1
    step_count = 0 if every_time or is_passive else actions.shape[1]
    has_choice_series = step_count or every_time or beliefs or isinstance(model, ContinuousModel)
    excluded_names = () if beliefs else inside.define_belief_regressors(model)
    series = predict_trials(
        [x for x in is_response if x not in excluded_names and (has_choice_series or is_response[x])]
    )
    for name, x in series.items():
        x = np.pad(x, [(0, 0), (0, evaluator.time_count - x.shape[1])], constant_values=np.nan)
        if step_count and is_response[name]:
            x = x[:, 1:] if model.trial_length else _select_next_times(x, trial_data)
        series[name] = np.where(actions == MISSING, np.nan, x[:, :step_count]) if step_count else x
    return {k: x for k, x in series.items() if not is_response[k]}, {k: x for k, x in series.items() if is_response[k]}


def _select_next_times(values: Floats, trial_data: TrialData) -> Floats:
    """Return for each time of an open-ended model the row of `values` at the next time of its block, or NaN."""
    retained, result = ~trial_data.is_empty, np.full_like(values, np.nan)
    result[retained] = pd.DataFrame(values[retained]).groupby(trial_data.blocks[retained]).shift(-1)
    return result


def _arrange_rival_regressors(
    series: dict[str, Floats], trial_data: TrialData
) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """Split a rival's `series` into choice and outcome regressors. The latter's names end in "error" or "surprise"."""
    is_missed = trial_data.actions == MISSING if trial_data.actions.size else trial_data.missed[:, None]
    series = {name: np.where(is_missed, np.nan, x[:, : is_missed.shape[1]]) for name, x in series.items()}
    errors = {name: x for name, x in series.items() if name.endswith(("error", "surprise"))}
    return {name: x for name, x in series.items() if name not in errors}, errors
