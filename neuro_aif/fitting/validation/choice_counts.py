"""Counts of first choices over participants, for the real sequence of choices and for each replica of it."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from neuro_aif.data.continuous_arrays import decode_values
from neuro_aif.data.dataset import TrialData
from neuro_aif.data.gaussian_values import get_values
from neuro_aif.model import ContinuousModel, Model
from neuro_aif.model.labels import Label
from neuro_aif.model.world import SOFT
from neuro_aif.types import Ints


class ChoiceCounts:
    """Accumulates the choices of `sequence_count` sequences under `model`. Each sequence is a column of the results."""

    def __init__(self, model: Model, sequence_count: int) -> None:
        self._model, self._sequence_count = model, sequence_count
        self._choices = defaultdict[tuple[str, float], Ints](
            lambda: np.zeros((len(model.action_labels), sequence_count), int)
        )
        self._repeats = defaultdict[tuple[str, str], Ints](lambda: np.zeros((2, sequence_count), int))

    def add_participant(
        self, histories: list[tuple[TrialData, Ints]], groups: pd.DataFrame, levels: np.ndarray
    ) -> None:
        """Count the sequences of one participant.

        Args:
            histories: trials with the same design, each with first choices as (sequence, trial) that follow them.
            groups: the trial, level and position of each choice to count, as from `TrialGrouping.group_trials`.
            levels: the level of each trial.
        """
        trials, *group_columns = (groups[name].to_numpy() for name in ("trial", "level", "position"))
        (group_keys, group_index), blocks = _factorize_pairs(*group_columns), histories[0][0].blocks
        previous = pd.Series(np.arange(len(blocks))).groupby(blocks).shift(fill_value=-1).to_numpy()
        choices, start = np.zeros((len(group_keys), len(self._model.action_labels), self._sequence_count), int), 0
        for history, first_choices in histories:
            columns, is_scored = np.arange(start, start := start + len(first_choices)), history.scored[trials, 0]
            indices = group_index[is_scored, None], first_choices.T[trials[is_scored]], columns
            np.add.at(choices.reshape(-1), np.ravel_multi_index(indices, choices.shape), 1)

            pairs = np.flatnonzero(history.scored[:, 0] & (previous >= 0) & ~history.missed[previous])
            is_repeat = first_choices[:, pairs] == history.actions[previous[pairs], 0]
            keys, key_index = _factorize_pairs(levels[pairs], _label_feedback(self._model, history)[previous[pairs]])
            for index, key in enumerate(keys):
                repeat_counts = is_repeat[:, key_index == index].sum(axis=1)
                totals = np.full_like(repeat_counts, (key_index == index).sum())
                self._repeats[key][:, columns] += [repeat_counts, totals]
        for key, counts in zip(group_keys, choices):
            if counts.any():
                self._choices[key] += counts

    def compute_choice_fractions(self) -> pd.DataFrame:
        """Return the fraction of each choice that is ever made, by (level, position, choice)."""
        levels = list(dict.fromkeys(level for level, _ in self._choices))
        by_position = dict(sorted(self._choices.items(), key=lambda item: (levels.index(item[0][0]), item[0][1])))
        tables = self._build_tables(by_position, ["level", "position"], len(self._model.action_labels))
        counts = pd.concat(dict(zip(self._model.action_labels, tables)), names=["choice"])
        counts = counts.reorder_levels(["level", "position", "choice"])
        fractions = counts / counts.groupby(["level", "position"]).transform("sum")
        return fractions[fractions.groupby("choice").transform("sum").any(axis=1)]

    def compute_repeat_fractions(self) -> pd.DataFrame:
        """Return the fraction of choices that repeat the previous one, by (level, after), which is the feedback."""
        repeat_counts, totals = self._build_tables(self._repeats, ["level", "after"], 2)
        return (repeat_counts / totals).sort_index()

    def _build_tables(self, counts: Mapping[Any, Ints], names: list[str], table_count: int) -> list[pd.DataFrame]:
        """Convert `counts`, each (table, sequence), to tables that are indexed by its keys, with levels `names`."""
        values = np.reshape(list(counts.values()), (len(counts), table_count, self._sequence_count))
        return [pd.DataFrame(x, pd.MultiIndex.from_tuples(list(counts), names=names)) for x in values.swapaxes(0, 1)]


def _factorize_pairs(first: np.ndarray, second: np.ndarray) -> tuple[list[tuple[Any, Any]], Ints]:
    """Return the sorted distinct pairs of `first` and `second`, and the index of each pair among them."""
    pairs = list(zip(first.tolist(), second.tolist()))
    indices = {pair: index for index, pair in enumerate(sorted(set(pairs)))}
    return list(indices), np.array([indices[pair] for pair in pairs], int)


def _label_feedback(model: Model, participant: TrialData) -> np.ndarray:
    """Label each trial by its outcome in the modality with the widest range of preferences."""
    if isinstance(model, ContinuousModel):
        return _label_continuous_feedback(model, participant)
    g = int(model.preference_ranges.argmax())
    if g in model.gaussian_modalities:
        by_time = pd.DataFrame(get_values(model, participant.outcomes, participant.evidence, g))
        return _label_values(model.modalities[g], by_time.bfill(axis=1)[0], ("high", "low"))
    outcomes = participant.outcomes[..., g]
    if participant.evidence is not None:  # a soft outcome is labelled as its most probable one
        evidence = participant.evidence[..., model.outcome_offsets[g] : model.outcome_offsets[g + 1]]
        outcomes = np.where(outcomes == SOFT, evidence.argmax(axis=-1), outcomes)
    first_changed_outcome = outcomes[np.arange(len(outcomes)), (outcomes != outcomes[:, :1]).argmax(axis=1)]
    return np.array([f"{model.modalities[g]}: {label}" for label in [*model.outcomes[g], "missing"]])[
        first_changed_outcome
    ]


def _label_continuous_feedback(model: ContinuousModel, participant: TrialData) -> np.ndarray:
    """Label each trial by whether the first outcome with a preference was above the participant's mean."""
    g = int(np.argmax([outcome.preference is not None for outcome in model.outcomes.values()]))
    name, values = model.modalities[g], pd.Series(decode_values(participant.outcomes, participant.evidence)[:, 1, g])  # type: ignore[arg-type]
    return _label_values(name, values, (1, 0) if model.is_binary(name) else ("high", "low"))


def _label_values(name: Label, values: pd.Series, side_labels: tuple[Label, Label]) -> np.ndarray:
    """Label `values` of the outcome `name` with the first of `side_labels` above their mean, or else the second."""
    labels = np.where(values > values.mean(), *side_labels)
    return np.array([f"{name}: {label}" for label in np.where(values.isna(), "missing", labels.astype(str))])
