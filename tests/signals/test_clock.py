"""Signals on an experiment's clock, and their way into MNE and nilearn."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import neuro_aif as na

signals, Clock = na.signals, na.signals.Clock
UNITS = ["about", "state"]
ONSETS = np.array([[3.0, 4.2, 5.01], [9.3, 10.0, 12.5], [13.1, 13.4, 13.6], [30.0, 31.0, 32.0]])

pytestmark = pytest.mark.filterwarnings("ignore::neuro_aif.signals.ConstantSignal")


@pytest.fixture(scope="module")
def traces():
    return na.simulate(na.tasks.tmaze(reliability=0.7).replace(time_constant=12), 4, agents=2, seed=3)


def compute_expected_signal(seconds, onsets, drive, latency, synapse):
    """Return Σ drive_i α(t - i/64), where `drive` is (trial, time, iteration)."""
    starts = np.add.outer(onsets, latency + np.arange(16) / 64).ravel()
    elapsed = np.subtract.outer(seconds, starts).clip(0) / synapse
    return elapsed * np.exp(1 - elapsed) @ np.ravel(drive)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.floats(20, 500), st.floats(0, 0.3), st.floats(0.01, 0.1), st.floats(0, 1))
def test_signals_follow_their_formula_at_any_onsets_and_rate(traces, rate, latency, synapse, baseline):
    agent_traces, clock = (
        traces.sel(agent=1),
        Clock(onsets=ONSETS, rate=rate, latency=latency, synapse=synapse, baseline=baseline),
    )
    shares = xr.DataArray((5 / 6) ** np.arange(16) / 6 / (1 - (5 / 6) ** 16), dims="iteration")
    state_errors = agent_traces["states/context"].prediction_error
    for signal, drive in (
        (
            -signals.lfp(agent_traces, "context", clock=clock).sum(UNITS, skipna=False),
            state_errors.clip(0).where(state_errors.about <= state_errors.time).sum(UNITS),
        ),
        (
            -signals.lfp(agent_traces, modality="reward", clock=clock).sum("outcome", skipna=False),
            agent_traces["outcomes/reward"].sensory_error.sum("outcome") * shares,
        ),
        (signals.dopamine(agent_traces, clock=clock), agent_traces["policies"].reward_prediction_error * shares),
    ):
        joined = signals.continuous(signal)
        expected = compute_expected_signal(joined.seconds.values, ONSETS, drive, latency, synapse)
        assert_allclose(joined, expected, atol=2e-3)
        assert 0 <= joined.seconds[0] - 3 + 1e-6 < 1 / rate


def test_the_default_clock(traces):
    rates, recorded = signals.firing_rates(traces, "context"), traces["states/context"]
    assert_allclose(rates.seconds[[0, -1]], [-0.25, 3.5 - 1 / 64])
    assert_allclose(rates.onset, [0, 3.5, 7, 10.5])
    assert_allclose(rates.isel(seconds=rates.iteration >= 0).values.ravel(), recorded.firing_rate.values.ravel())
    assert_allclose(rates.sel(seconds=-0.125, about=0), recorded.forecast.sel(time=0), atol=1e-9)
    assert_allclose(rates.sel(seconds=1.75), recorded.firing_rate.sel(time=1, iteration=15))
    assert rates.time.sel(seconds=[-0.125, 0, 0.984375, 1, 3.25]).values.tolist() == [-1, 0, 0, 1, 2]


def test_onsets_in_each_form(traces):
    regular = 5.0 * np.arange(4)[:, None] + 0.7 * np.arange(3)
    expected = signals.lfp(traces, clock=Clock(interval=0.7, gap=2.9))
    labelled = xr.DataArray(regular, {"trial": range(4), "time": range(3)})
    for onsets in regular, regular[:, 0], regular.ravel().tolist(), labelled[::-1].T:
        assert_allclose(signals.lfp(traces, clock=Clock(onsets=onsets, interval=0.7, gap=2.9)), expected, atol=1e-9)
    assert signals.lfp(traces.sel(trial=[1, 3]), clock=Clock(onsets=labelled)).onset.values.tolist() == [5, 15]
    assert_allclose(signals.regressors(traces, clock=Clock(onsets=ONSETS)).onset, np.tile(ONSETS.ravel(), 2))


def test_onsets_and_time_constants_can_differ_by_agent():
    tasks = [na.tasks.tmaze(reliability=0.7).replace(time_constant=tau) for tau in (3, 12)]
    traces = na.simulate(tasks, 4, seed=0)
    onsets = xr.DataArray([ONSETS, 1.5 * ONSETS], {"agent": [0, 1], "trial": range(4), "time": range(3)})
    dopamine, evoked = (
        signals.dopamine(traces, clock=Clock(onsets=onsets)),
        signals.erp(traces, "context", by="reward", clock=Clock(onsets=onsets)),
    )
    for agent, tau in enumerate((3, 12)):
        agent_signal, amplitudes = (
            signals.continuous(dopamine.sel(agent=agent)),
            signals.regressor(traces, "reward_prediction_error"),
        )
        weights = (1 - 2 / tau) ** np.arange(16)
        drive = np.multiply.outer(amplitudes[agent].values, weights / weights.sum())
        assert_allclose(
            agent_signal,
            compute_expected_signal(agent_signal.seconds.values, onsets[agent].values, drive, 0.08, 0.04),
            atol=2e-3,
        )
        single_agent_erp = signals.erp(traces.sel(agent=agent), "context", by="reward", clock=Clock(onsets=onsets))
        assert_allclose(evoked.sel(agent=agent, condition=single_agent_erp.condition), single_agent_erp, atol=1e-12)
    with pytest.raises(na.InputError, match="differ between agents"):
        signals.continuous(dopamine)


def test_spm_keeps_its_definitions_on_another_clock(traces):
    spm = na.rerun(traces, scheme="spm")
    default_signal, oversampled_signal = signals.dopamine(spm), signals.dopamine(spm, clock=Clock(rate=128, interval=2))
    assert_allclose(default_signal.values.ravel(), spm["precision"].dopamine.values.ravel())
    assert_allclose(oversampled_signal.isel(seconds=oversampled_signal.iteration >= 0)[..., ::2], default_signal)
    with pytest.raises(na.InputError, match="Select one scheme"):
        signals.lfp(na.sweep(na.tasks.tmaze(), {"scheme": ["neural", "spm"]}, seed=0, record="neural"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": 0}, "rate must be"),
        ({"gap": -1}, "gap must be"),
        ({"sfreq": 250}, "Did you mean 'rate'"),
        ({"onsets": [0, 5, 10]}, r"need \(4,\) or \(4, 3\)"),
        ({"onsets": [0, 5, 6, 15]}, "trial 2, time 0 comes before"),
        ({"onsets": [0, 5, np.nan, 15]}, "trial 2, time 0 is not a finite"),
        ({"onsets": ["0", "5", "10", "15"]}, "numbers of seconds"),
        ({"onsets": xr.DataArray([0, 5, 10, 15], {"trial": [1, 2, 3, 4]})}, "trial in the onsets: 0"),
        ({"onsets": [0, 1e6, 2e6, 3e6]}, "in seconds"),
    ],
)
def test_invalid_clock_arguments_raise_specific_errors(traces, options, message):
    with pytest.raises(na.InputError, match=message):
        signals.lfp(traces, clock=Clock(**options))


def test_epochs_take_a_baseline_correction(traces):
    pytest.importorskip("mne")
    options = {"by": "reward", "time": 2, "clock": Clock(interval=0.3, baseline=0.1, rate=250)}
    raw, corrected = (signals.to_mne(traces, "context", baseline=b, **options) for b in (None, (None, 0)))
    baseline_mean = raw.get_data()[..., raw.times <= 0].mean(axis=-1, keepdims=True)
    assert (raw.tmin, raw.info["sfreq"]) == (-0.1, 250) and abs(baseline_mean).max() > 1e-8
    assert_allclose(corrected.get_data(), raw.get_data() - baseline_mean, atol=1e-18)


@pytest.mark.parametrize(
    "baseline", [0.2, True, "ab", (0,), ((0, 1), 2), ("a", 0), (0, -0.1), (np.nan, 0), (-9, 0), (0, 99)]
)
def test_an_invalid_mne_baseline_is_named(traces, baseline):
    pytest.importorskip("mne")
    with pytest.raises(na.InputError, match="baseline must be"):
        signals.to_mne(traces, baseline=baseline)


def test_conditions_remain_distinct_in_mne(traces, tmp_path):
    mne, labels = pytest.importorskip("mne"), ["go", "no/go", "ждать; 2:1", r"no\x2fgo"]
    signals.to_mne(traces.sel(agent=0), "context", by=labels).save(tmp_path / "x-epo.fif", verbose="error")
    epochs = mne.read_epochs(tmp_path / "x-epo.fif", verbose="error")
    assert epochs.metadata.condition.tolist() == labels and len(epochs["go"]) == 1
    assert sorted(epochs[name].metadata.condition.item() for name in epochs.event_id) == sorted(labels)


@pytest.mark.parametrize("hrf", ["spm", "glover"])
def test_bold_agrees_with_nilearns_design(traces, hrf):
    glm, clock = pytest.importorskip("nilearn.glm.first_level"), Clock(onsets=ONSETS, gap=2)
    error = signals.regressor(traces, "reward_prediction_error", clock=clock)
    actual = signals.bold(error, 1.5, scans=40, hrf=hrf)
    events = [ONSETS.ravel() - 0.105, np.full(12, 0.2), error.sel(agent=1).values.ravel() / 0.2]
    expected = glm.compute_regressor(events, hrf, 1.5 * np.arange(40), oversampling=150)[0][:, 0]
    assert_allclose(actual.sel(agent=1), expected, atol=0.03 * abs(expected).max())
    # A burst has the area e × 0.04 s, and its centre comes 0.22 s after the outcome.
    delayed_bold = signals.bold(error.assign_coords(onset=error.onset + 0.22), 1.5, scans=40, hrf=hrf)
    from_signal = signals.bold(signals.dopamine(traces, clock=clock), 1.5, scans=40, hrf=hrf)
    assert_allclose(from_signal / (np.e * 0.04), delayed_bold, atol=0.03 * abs(expected).max())
    assert signals.bold(abs(signals.lfp(traces))).dims == ("agent", "seconds", "about", "state")
