"""Participants' trials, encoded for one model as read-only arrays."""

import dataclasses
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from neuro_aif.data.normalization import normalize_code, normalize_name
from neuro_aif.data.source_rows import FrozenArrays, SourceRows, freeze_array
from neuro_aif.errors import InputError
from neuro_aif.model.labels import Label
from neuro_aif.model.world import MISSING
from neuro_aif.types import Floats

# The value that an optional field has for a participant who lacks it.
FIELD_DEFAULTS = {"offers": 1, "later_offers": 1, "learning": 1, "forced": 0, "evidence": 0, "states": MISSING}


class LowerLevelData(NamedTuple):
    """The actions and outcomes of a lower level, which runs several times in each top-level trial."""

    actions: np.ndarray  # (trial, run, step)
    outcomes: (
        np.ndarray
    )  # (trial, run, time, modality): codes, packed if any is Gaussian; or a continuous level's values


@dataclasses.dataclass(frozen=True)
class TrialData(FrozenArrays):
    """One participant's trials in chronological order, or several participants' trials concatenated.

    The first axis of every array is the trial, and every array is read-only.
    """

    name: str
    actions: np.ndarray  # (trial, step): indices of the model's joint actions, or MISSING
    outcomes: np.ndarray  # (trial, time, modality)
    scored: np.ndarray  # (trial, step): False for a missed or forced choice
    blocks: np.ndarray  # (trial): each block has separate beliefs
    locations: np.ndarray | SourceRows  # (trial): the location in the user's data, for messages
    offers: np.ndarray | None = None  # (trial, action): the available actions at the first step
    forced: np.ndarray | None = None  # (trial, step)
    conditions: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)  # (trial), by column name
    learning: np.ndarray | None = None  # (trial): False on a test trial
    lower: tuple[LowerLevelData, ...] = ()  # from the second level down
    evidence: np.ndarray | None = None  # (trial, time, outcome): used where an outcome is SOFT
    source: SourceRows | None = None  # None if the trials did not come from a table
    states: np.ndarray | None = None  # (trial, time, factor): the true states, which only `replay` uses
    later_offers: np.ndarray | None = None  # (trial, step, action): from the second step on
    responses: Mapping[str, Floats] = dataclasses.field(default_factory=dict)  # (trial, ...), in the column's unit

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(
            conditions={name: freeze_array(values) for name, values in self.conditions.items()},
            responses={name: freeze_array(values) for name, values in self.responses.items()},
            lower=tuple(LowerLevelData(*map(freeze_array, level)) for level in self.lower),
        )

    def __len__(self) -> int:
        return len(self.actions)

    def select_trials(self, trials: np.ndarray | slice, name: str) -> TrialData:
        """Return the `trials` (indices or a slice) as the participant `name`."""

        def select(values: Any) -> Any:
            return (
                values[trials] if isinstance(trials, slice) else freeze_array(values[trials])
            )  # a view stays read-only

        fields = {field: select(value) for field, value in vars(self).items() if isinstance(value, np.ndarray)}
        source = None if self.source is None else self.source[trials]
        fields.update(
            name=name,
            source=source,
            locations=source if self.locations is self.source else select(self.locations),
            conditions={column: select(values) for column, values in self.conditions.items()},
            responses={column: select(values) for column, values in self.responses.items()},
            lower=tuple(LowerLevelData(*map(select, level)) for level in self.lower),
        )
        return self._replace_frozen(fields)

    def split_by_participant(self, names: Sequence[str], trial_counts: Sequence[int]) -> dict[str, TrialData]:
        """Split concatenated trials into the participants `names`, who have `trial_counts` trials."""
        bounds = pairwise([0, *accumulate(trial_counts)])
        return {name: self.select_trials(slice(start, stop), name) for name, (start, stop) in zip(names, bounds)}

    def get_role_columns(self, role: str) -> list[np.ndarray]:
        """Return the values of the user's columns whose `role` is "participant", "trial" or "block"."""
        return [] if self.source is None else self.source.get_role_columns(role)

    @property
    def label(self) -> Label:
        """The participant's identifier with the type that it has in the user's table, which may be a number."""
        columns = self.get_role_columns("participant")
        value = pd.Series(columns[0][:1]).tolist()[0] if len(columns) == 1 else None
        return value if value is not None and normalize_code(value) == normalize_code(self.name) else self.name

    @property
    def trial_numbers(self) -> np.ndarray:
        """The trial numbers in the user's table, or a count from 1 if it has none."""
        columns = self.get_role_columns("trial")
        return columns[-1] if columns else np.arange(len(self)) + 1

    @property
    def offers_by_step(self) -> np.ndarray | None:
        """The available actions as (trial, step, action), or None if all are always available."""
        if self.offers is None:
            return None
        offers = np.ones((*self.actions.shape, self.offers.shape[1]), np.int8)
        offers[:, 0], offers[:, 1:] = self.offers, 1 if self.later_offers is None else self.later_offers
        return offers

    @property
    def rows(self) -> pd.DataFrame:
        """A new DataFrame with the user's index, columns and values, and a row per trial."""
        return pd.DataFrame(index=range(len(self))) if self.source is None else self.source.to_frame()

    def get_numbers(self, column: str) -> Floats:
        """Return the response or numeric `column` as (trial, ...), with NaN where a value is missing."""
        if column in self.responses:
            return self.responses[column]
        if self.source is None:
            raise InputError(f"These trials have no column {column!r}. Fit a table that does.")
        return self.source.get_numbers(column)

    def assign_responses(self, responses: Mapping[str, Floats]) -> TrialData:
        """Return a copy with `responses`, each (trial, ...). Those with one value per trial also appear in `rows`."""
        source = SourceRows.from_row_count(len(self)) if self.source is None else self.source
        source = source.assign_columns({name: values for name, values in responses.items() if values.ndim == 1})
        return dataclasses.replace(self, source=source, responses={**self.responses, **responses})

    @property
    def missed(self) -> np.ndarray:
        """Whether each trial lacks its first action."""
        return (self.actions[:, :1] == MISSING).any(axis=1)

    @property
    def is_empty(self) -> np.ndarray:
        """Whether each trial was missed and has no outcome."""
        return self.missed & (self.outcomes == MISSING).all(axis=(1, 2))

    @property
    def checksum(self) -> str:
        """A digest of the scored choices that does not depend on how a model numbers its actions."""
        pattern = pd.factorize(self.actions[self.scored])[0].astype("<i8")
        return "c" + hashlib.sha256(pattern.tobytes()).hexdigest()[:7]

    def limit_scored_trials(self, fraction: float) -> TrialData:
        """Return a copy in which only the first `fraction` of the trials is scored."""
        is_included = np.arange(len(self)) < round(fraction * len(self))
        return dataclasses.replace(self, scored=self.scored & is_included[:, None])


@dataclasses.dataclass(frozen=True)
class Dataset:
    """All participants' trials, with what was inferred from their table."""

    participants: Mapping[str, TrialData]
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # task arguments, such as the number of arms
    notes: Sequence[str] = ()  # messages on how the table was read
    conditions: Sequence[str] = ()  # columns that the task's schema passes to the task on each trial

    def summarize_participants(self) -> pd.DataFrame:
        """Return each participant's counts of trials, choices, misses and blocks, and first and last locations."""
        rows = [
            (
                len(participant),
                participant.scored.sum(),
                participant.missed.sum(),
                len(set(participant.blocks)),
                *(os.path.basename(participant.locations[trial]) for trial in (0, -1)),
            )
            for participant in self.participants.values()
        ]
        columns = ["trials", "scored", "missed", "blocks", "first", "last"]
        return pd.DataFrame(rows, pd.Index(list(self.participants), name="participant"), columns)

    def to_frame(self) -> pd.DataFrame:
        """Return all participants' source rows, with their names in the column `participant`."""
        rows = pd.concat([participant.rows for participant in self.participants.values()])
        names = np.repeat(list(self.participants), list(map(len, self.participants.values())))
        return rows.drop(columns=[x for x in rows if normalize_name(x) == "participant"]).assign(participant=names)

    def __repr__(self) -> str:
        participants = list(self.participants.values())
        trial_counts = sorted({min(map(len, participants)), max(map(len, participants))})
        scored_count = sum(int(participant.scored.sum()) for participant in participants)
        missed_count = sum(int(participant.missed.sum()) for participant in participants)
        summary = (
            f"{len(participants)} participant{'s' * (len(participants) > 1)}, "
            f"{' to '.join(map(str, trial_counts))} trials each: "
            f"{scored_count:,} choices to score, {missed_count:,} missed trials."
        )
        return "\n  ".join([summary, *self.notes])


def concatenate_trials(participants: Sequence[TrialData]) -> TrialData:
    """Concatenate what a model receives from `participants`, renumbering blocks so that none is shared."""

    def concatenate_field(field: str) -> Any:
        arrays = [getattr(participant, field) for participant in participants]
        if (example := next((array for array in arrays if array is not None), None)) is None:
            return None
        return np.concatenate(
            [
                np.full((len(participant), *example.shape[1:]), FIELD_DEFAULTS[field], example.dtype)
                if x is None
                else x
                for x, participant in zip(arrays, participants)
            ]
        )

    block_indices = [pd.factorize(participant.blocks)[0] for participant in participants]
    offsets = accumulate((index.max() + 1 for index in block_indices), initial=0)
    blocks = np.concatenate([index + offset for index, offset in zip(block_indices, offsets)])
    levels = zip(*(participant.lower for participant in participants))
    return TrialData(
        "",
        blocks=blocks,
        locations=blocks,
        conditions={
            name: np.concatenate([participant.conditions[name] for participant in participants])
            for name in participants[0].conditions
        },
        lower=tuple(LowerLevelData(*map(np.concatenate, zip(*level))) for level in levels),
        **{field: concatenate_field(field) for field in ("actions", "outcomes", "scored", *FIELD_DEFAULTS)},
    )


def concatenate_rows(participants: Sequence[TrialData]) -> pd.DataFrame:
    """Concatenate the `rows` of `participants`, building one DataFrame for all who share a table."""
    frames = []
    for source, members in _group_by_table(participants):
        frames += [x.rows for x in members] if source is None else [source.to_frame()]
    return pd.concat(frames)


def _group_by_table(participants: Sequence[TrialData]) -> Iterator[tuple[SourceRows | None, list[TrialData]]]:
    """Yield each run of `participants` who share a table, with their concatenated rows; or None if they have none."""
    for _, group in groupby(
        participants, lambda x: None if x.source is None else (id(x.source.file_index), id(x.source.columns))
    ):
        members = list(group)
        if sources := [x.source for x in members if x.source is not None]:
            yield dataclasses.replace(sources[0], selection=np.concatenate([x.selection for x in sources])), members
        else:
            yield None, members


class ParticipantList(list[TrialData]):
    """A list that pickles each column of the user's table once, and not once for each participant."""

    def __reduce__(self) -> tuple[Any, ...]:
        def detach_source(x: TrialData) -> TrialData:
            return x._replace_frozen({"source": None, "locations": None if x.locations is x.source else x.locations})

        return _attach_sources, ([(source, [*map(detach_source, x)]) for source, x in _group_by_table(self)],)


def _attach_sources(groups: list[tuple[SourceRows | None, list[TrialData]]]) -> ParticipantList:
    participants = ParticipantList()
    for source, members in groups:
        for x, stop in zip(members, accumulate(map(len, members))):
            rows = None if source is None else source[stop - len(x) : stop]
            participants.append(
                x._replace_frozen({"source": rows, "locations": rows if x.locations is None else x.locations})
            )
    return participants


def format_level(value: object) -> str:
    """Format the condition `value` as the name of its level."""
    return f"{value:.15g}" if isinstance(value, float) else str(value)


class Contexts(Sequence[dict[str, Any]]):
    """Combinations of conditions, stored as `columns`. An item is a new dictionary of Python values."""

    def __init__(self, columns: Mapping[str, np.ndarray], context_count: int) -> None:
        self.columns, self._indices = columns, range(context_count)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in self._indices[index]]
        row = self._indices[index]
        return {name: values.item(row) for name, values in self.columns.items()}


def factorize_conditions(conditions: Mapping[str, np.ndarray], trial_count: int) -> tuple[Contexts, np.ndarray]:
    """Return the distinct combinations of `conditions`, and the index of each of `trial_count` trials among them."""
    if not conditions:
        return Contexts({}, 1), np.zeros(trial_count, int)
    index = factorize_rows(list(conditions.values()))
    first_rows = np.unique(index, return_index=True)[1]
    return Contexts({name: values[first_rows] for name, values in conditions.items()}, len(first_rows)), index


def factorize_rows(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return the index of each row of `columns` among the distinct rows, which are in order of first appearance."""
    index = np.zeros(len(columns[0]), int)
    for column in columns:
        codes, levels = pd.factorize(column, use_na_sentinel=False)
        index = pd.factorize(index * len(levels) + codes)[0]
    return index
