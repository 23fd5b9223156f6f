"""Simulated potentials as MNE Epochs."""

import itertools
import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from neuro_aif.errors import InputError, import_optional
from neuro_aif.signals.clock import Clock
from neuro_aif.signals.epoching import get_unit_axes
from neuro_aif.signals.evoked_responses import Conditions, Times, extract_labelled_epochs
from neuro_aif.signals.timeline import Timeline
from neuro_aif.types import Floats
from neuro_aif.validation import validate_number

if TYPE_CHECKING:
    from mne import EpochsArray

type MneEpochs = EpochsArray  # evaluated lazily, so that `inspect.signature` works without importing MNE

VOLTS_PER_UNIT = 1e-6


def _escape_event_name(condition: str) -> str:
    r"""Escape the characters of `condition` that MNE cannot keep, so that / becomes \x2f.

    MNE splits tags at /. FIF files split names at ; and hold only Latin-1.
    """
    escaped_name = re.sub(r"[/;]|\\(?=[xuU])", lambda match: f"\\x{ord(match[0]):02x}", condition)
    return escaped_name.encode("latin-1", "backslashreplace").decode("latin-1")


def _validate_baseline(baseline: object, seconds: Floats, rate: float) -> tuple[float, float] | None:
    """Return the interval `baseline` within the sample times `seconds`, whose ends replace None."""
    if baseline is None:
        return None
    if not isinstance(baseline, tuple | list | np.ndarray) or np.shape(np.array(baseline, object)) != (2,):
        raise InputError(
            f"baseline must be an interval (start, end) in seconds, such as (None, 0); got {baseline!r}. "
            "To set how long before its outcome an epoch starts, use clock=Clock(baseline=...)."
        )
    start, end = (default if x is None else x for x, default in zip(baseline, seconds[[0, -1]]))
    earliest, latest = seconds[0] - 1 / rate, seconds[-1] + 1 / rate  # MNE allows one sample beyond the epoch
    start = validate_number(start, "The start of baseline", earliest, seconds[-1])
    return start, validate_number(end, "The end of baseline", max(start, seconds[0]), latest)


def to_mne(
    traces: xr.DataTree,
    factor: str | None = None,
    form: str = "filtered",
    *,
    modality: str | None = None,
    by: Conditions = None,
    time: Times = None,
    clock: Clock | None = None,
    baseline: tuple[float | None, float | None] | None = None,
) -> MneEpochs:
    r"""Export the LFPs as MNE epochs, with an EEG channel per unit and an event per condition.

    One arbitrary unit is written as 1 µV, and samples beyond a trial's end as 0. Characters that MNE would interpret
    or cannot save are escaped in the names of events and channels, so that "no/go" is the event "no\x2fgo".

    Args:
        traces: recorded at "neural" or above, or one level of them.
        factor: the factor whose units to use. The default is the first.
        form: the form of the LFP, as in `lfp`.
        modality: use the sensory error units of this modality, instead of a factor's units.
        by: the conditions, as in `erp`.
        time: the times whose outcomes start the epochs, as in `erp`.
        clock: the outcome onsets and the sampling rate.
        baseline: the interval for MNE's baseline correction, such as (None, 0).

    Returns:
        An `mne.EpochsArray`, whose metadata give each epoch's coordinates in the traces, its onset and its condition.
    """
    mne, timeline = import_optional("mne", "mne"), Timeline(traces, clock)
    epochs, conditions = extract_labelled_epochs(timeline, factor, form, by, time, modality)
    unit_labels = itertools.product(*(epochs[axis].values for axis in get_unit_axes(epochs)))
    units = (" at ".join(map(str, reversed(labels))) for labels in unit_labels)
    channels = [unit.encode("ascii", "backslashreplace").decode() for unit in units]
    has_condition = conditions.notnull().values.ravel()
    data = (
        np.nan_to_num(epochs.values.reshape(len(has_condition), -1, len(channels))[has_condition]).swapaxes(1, 2)
        * VOLTS_PER_UNIT
    )
    epoch_labels = itertools.product(*(conditions[axis].values for axis in conditions.dims))
    metadata = pd.DataFrame(list(epoch_labels), columns=list(conditions.dims))[has_condition].reset_index(drop=True)
    metadata["onset"] = epochs.onset.variable.set_dims(dict(conditions.sizes)).values.ravel()[has_condition]
    metadata["condition"] = conditions.values.ravel()[has_condition].astype(str)
    codes, names = pd.factorize(metadata["condition"], sort=True)
    return mne.EpochsArray(
        data,
        mne.create_info(channels, timeline.clock.rate, "eeg"),
        events=np.column_stack([np.flatnonzero(has_condition) * data.shape[-1], np.zeros_like(codes), codes + 1]),
        tmin=epochs.seconds.values[0],
        event_id={_escape_event_name(name): code + 1 for code, name in enumerate(names)},
        baseline=_validate_baseline(baseline, epochs.seconds.values, timeline.clock.rate),
        metadata=metadata,
        verbose="warning",
    )
