"""Whole epochs as a response: the density, the recovery of a planted signal, and the alignment with the table."""

import mne
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import signal, stats

import neuro_aif as na
from neuro_aif import fitting
from neuro_aif.fitting.epochs.noise import estimate_noise, select_subspace
from neuro_aif.fitting.epochs.regression import LOG_GRID_WEIGHTS, SIGNAL_TO_NOISE_GRID, Design, EpochRegression

SECONDS = np.arange(-4, 28) / 64
SYMBOLS = ["a", "b", "c"]
TRUTH = {"memory": 6.0, "eeg_latency": 0.21, "eeg_synapse": 0.03}


def draw_noise(trial_count, channel_count, rng):
    """Draw AR(1) noise that is correlated between channels, with the tails of a t distribution with 5 degrees."""
    noise = signal.lfilter([0.6], [1, -0.8], rng.normal(size=(trial_count, 20 + len(SECONDS), channel_count)), axis=1)
    mixing = np.linalg.cholesky(0.5 + 0.5 * np.eye(channel_count))
    return noise[:, 20:] @ mixing.T / np.sqrt(rng.chisquare(5, (trial_count, 1, 1)) / 5)


def label_epochs(values, seconds=SECONDS, **coordinates):
    return xr.DataArray(values, {"seconds": seconds, **coordinates}, ("trial", "seconds", "channel"))


def simulate_epochs(weights, trial_count=300, seed=0):
    """Return a table, and epochs that hold an alpha function times the leaky counter's surprise and `weights`."""
    rng = np.random.default_rng(seed)
    indices = rng.choice(3, trial_count, p=[0.6, 0.3, 0.1])
    surprise = na.rivals.leaky_counter(indices[:, None, None], 3, memory=TRUTH["memory"])["stimulus_surprise"]
    elapsed = (SECONDS - TRUTH["eeg_latency"]).clip(0) / TRUTH["eeg_synapse"]
    evoked = surprise[:, None, None] * (elapsed * np.exp(1 - elapsed))[:, None] * weights
    table = pd.DataFrame({"stimulus": np.array(SYMBOLS)[indices]})
    return table, label_epochs(evoked + draw_noise(trial_count, len(weights), rng))


def fit_epochs(table, epochs, on="stimulus_surprise", model=na.rivals.leaky_counter, kernel="alpha", **options):
    return na.fit(model, table, responses={"eeg": fitting.Epochs(epochs, on, kernel=kernel)}, quiet=True, **options)


def test_the_noise_is_a_multivariate_t_distribution():
    residuals = draw_noise(1500, 2, np.random.default_rng(0))[:, :6]
    noise = estimate_noise(residuals, select_subspace(residuals))
    whitening = np.kron(*noise.whitening)
    scale_matrix = np.linalg.inv(whitening @ whitening.T)
    assert noise.degrees_of_freedom == pytest.approx(5, abs=0.7)
    lags = abs(np.subtract.outer(range(6), range(6)))
    assert_allclose(scale_matrix, np.kron(0.8**lags, 0.5 + 0.5 * np.eye(2)), atol=0.1)
    expected = stats.multivariate_t(shape=scale_matrix, df=noise.degrees_of_freedom).logpdf(residuals.reshape(1500, -1))
    assert_allclose(noise.compute_log_density((noise.whitening.project(residuals) ** 2).sum(axis=(1, 2))), expected)


def test_the_marginal_likelihood_equals_numerical_integration_over_the_weight():
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=200), np.exp(-(((SECONDS - 0.2) / 0.05) ** 2))
    regression = EpochRegression(draw_noise(200, 1, rng) + 0.4 * np.outer(x, kernel)[..., None], np.ones(200, bool))
    design = Design([x[None, :, None]], [kernel[None, None]])
    regression.calibrate_noise(design)
    noise, weights = regression.noise, np.linspace(-1, 2, 601)
    evoked = np.outer(x - np.average(x, weights=noise.trial_weights), kernel)[..., None]
    residuals = noise.whitening.project(regression.epochs - regression.mean - weights[:, None, None, None] * evoked)
    log_likelihoods = noise.compute_log_density((residuals**2).sum(axis=(2, 3))).sum(axis=1)
    unit = np.sqrt(np.mean(noise.trial_weights * (noise.whitening.project(evoked) ** 2).sum(axis=(1, 2))))
    prior = stats.norm.pdf(weights[:, None], 0, SIGNAL_TO_NOISE_GRID / unit) @ np.exp(LOG_GRID_WEIGHTS)
    expected = np.logaddexp.reduce(log_likelihoods + np.log(prior * 0.005))
    assert regression.compute_terms(design).sum() == pytest.approx(expected, abs=0.3)


def test_a_planted_signal_is_recovered_on_more_channels_than_the_parameter_limit():
    weights = np.linspace(-2, 3, 48)
    fits = fit_epochs(*simulate_epochs(weights, 150))
    assert fits.values() == pytest.approx(TRUTH, rel=0.1)
    assert_allclose(fitting.estimate_waveforms(fits).weight.squeeze(), weights, atol=0.4)


def test_a_stronger_signal_narrows_the_interval_in_proportion():
    weak, strong = (fit_epochs(*simulate_epochs(np.array([size]))).table.iloc[0] for size in (10.0, 100.0))
    ratio = np.log(weak.memory_high / weak.memory_low) / np.log(strong.memory_high / strong.memory_low)
    assert ratio == pytest.approx(10, rel=0.2)


@pytest.mark.parametrize("kernel", ["alpha", "free"])
@pytest.mark.parametrize("size", [0.0, 1.5])
def test_evidence_and_held_out_scores_favour_a_predictor_only_if_it_was_planted(size, kernel):
    table, epochs = simulate_epochs(np.array([size, -size]))
    full = fit_epochs(table, epochs, kernel=kernel, hold_out=0.25).table.iloc[0]
    null = fit_epochs(table, epochs, (), priors={}, hold_out=0.25).table.iloc[0]
    assert full.checksum == null.checksum and (full.n_responses, full.n_held_out) == (225, 75)
    assert (full.log_evidence - null.log_evidence > 3) == (size > 0)
    assert (full.eeg_held_out_log_likelihood - null.eeg_held_out_log_likelihood > 3) == (size > 0)
    assert (full.eeg_held_out_r2 - null.eeg_held_out_r2 > 0.01) == (size > 0)


def test_units_artefacts_and_held_out_epochs_do_not_move_the_estimates():
    table, epochs = simulate_epochs(np.array([4.0, -2.0]))
    expected = fit_epochs(table, epochs, hold_out=0.2).values()
    in_other_units = epochs * [1e-6, 1e-13] + 5e-13
    in_other_units[240:] *= -3
    assert fit_epochs(table, in_other_units, hold_out=0.2).values() == pytest.approx(expected, rel=1e-3)
    epochs[:240:40] += 300 * np.exp(-(((SECONDS - 0.25) / 0.1) ** 2))[:, None]
    assert fit_epochs(table, epochs, hold_out=0.2).values() == pytest.approx(expected, rel=0.1)


def test_the_time_constant_is_recovered_from_simulated_potentials():
    table, _ = simulate_epochs(np.zeros(1), 100)
    traces = na.replay(na.tasks.sequence(SYMBOLS, memory=6).replace(time_constant=12), table)
    potentials = na.signals.lfp(traces).sum("about").sel(seconds=slice(SECONDS[0], SECONDS[-1]))
    epochs = potentials + 0.002 * draw_noise(100, 3, np.random.default_rng(1))
    fits = fit_epochs(table, epochs.sum("state"), "symbol_state_error", na.tasks.sequence, free=["time_constant"])
    expected = {"memory": 6, "time_constant": 12, "eeg_latency": 0.08, "eeg_synapse": 0.04}
    assert fits.scheme == "neural" and fits.values() == pytest.approx(expected, rel=0.1)
    assert fitting.estimate_waveforms(fits).weight.item() == pytest.approx(-1, abs=0.05)


def test_a_checkpoint_restores_the_calibrated_noise(tmp_path, monkeypatch):
    data = simulate_epochs(np.array([4.0]), 60)
    expected = fit_epochs(*data, keep=tmp_path).table
    monkeypatch.setattr("neuro_aif.fitting.individual.scheduling.fit_batch", None)
    pd.testing.assert_frame_equal(fit_epochs(*data, keep=tmp_path).table, expected)


def load_epochs(table, epochs, **options):
    """Return the first value of each trial's epoch, by participant."""
    cohort = fit_epochs(table, epochs, (), priors={}, trial="trial" if "trial" in table else None, **options).cohort
    return {name: x.responses["eeg"][:, 0, 0] for name, x in cohort.participants.items()}


def make_interleaved_table():
    table, epochs = simulate_epochs(np.zeros(2), 40)
    return table.assign(participant=["q", "p"] * 20, trial=np.arange(40)[::-1] // 2 + 1), epochs


def test_an_epoch_follows_its_row_when_rows_are_sorted_or_selected():
    table, epochs = make_interleaved_table()
    expected = {"p": epochs.values[::-2, 0, 0], "q": epochs.values[-2::-2, 0, 0]}
    np.testing.assert_equal(load_epochs(table, epochs), expected)
    np.testing.assert_equal(load_epochs(table, {"p": epochs[1::2], "q": epochs[::2]}), expected)
    for selected_epochs in epochs, epochs[1::2]:
        np.testing.assert_equal(load_epochs(table, selected_epochs, rows={"participant": "p"}), {"p": expected["p"]})


def test_epochs_that_mne_dropped_are_not_scored():
    table, epochs = simulate_epochs(np.zeros(3), 30)
    info = mne.create_info(["trigger", "Cz", "Pz"], 64, ["stim", "eeg", "eeg"])
    recording = mne.EpochsArray(epochs.values.swapaxes(1, 2), info, tmin=SECONDS[0], metadata=table, verbose=False)
    expected = epochs.values[:, 0, 1].copy()
    expected[[2, 7]] = np.nan
    np.testing.assert_equal(*load_epochs(table, recording.drop([2, 7], verbose=False)).values(), expected)
    assert len(recording.ch_names) == 3
    with pytest.raises(na.InputError, match=r"does not match the table: epoch . has stimulus"):
        load_epochs(table[::-1], recording)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x[1:], "39 epochs, but the table has 40 trials"),
        (lambda x: {"p": x[::2]}, "no epochs for the participants"),
        (lambda x: x.assign_coords(participant=("trial", ["p", "q"] * 20)), "does not match the table"),
        (lambda x: x.assign_coords(trial=np.arange(40)[::-1]), "does not match the table"),
        (lambda x: x.assign_coords(seconds=1000 * SECONDS), "not in seconds"),
        (lambda x: x.assign_coords(seconds=SECONDS / 1000), "not in seconds"),
        (lambda x: x.assign_coords(seconds=np.arange(32)), "not in seconds"),
        (lambda x: x.assign_coords(seconds=SECONDS + 100), "since each trial's event"),
        (lambda x: x.drop_vars("seconds"), "`seconds` axis"),
        (lambda x: x.where(x.seconds < 0.3), "set all of it to NaN"),
        (lambda x: x.values, "got a ndarray"),
        (lambda x: x.where(x.trial < 6), "needs 10"),
    ],
)
def test_invalid_epochs_are_refused(change, message):
    table, epochs = make_interleaved_table()
    with pytest.raises(na.InputError, match=message):
        load_epochs(table, change(epochs))


def test_epochs_cannot_be_simulated():
    with pytest.raises(na.InputError, match="cannot be simulated"):
        fitting.recover(fit_epochs(*simulate_epochs(np.array([4.0]), 40)))
