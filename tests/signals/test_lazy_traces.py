"""Signals of a sweep that is opened lazily from disk equal those of the same sweep in memory."""

import pytest

import neuro_aif as na

pytestmark = pytest.mark.filterwarnings("ignore::neuro_aif.signals.ConstantSignal")


@pytest.fixture(scope="module")
def lazy_traces(tmp_path_factory):
    pytest.importorskip("zarr")
    path = tmp_path_factory.mktemp("sweep") / "sweep.zarr"
    traces = na.sweep(na.tasks.tmaze, {"reward": [2, 4]}, trials=3, agents=2, seed=1, record="all", out=path)
    assert traces["policies"]["posterior"].chunks
    return traces


@pytest.mark.parametrize(
    "name", ["regressors", "reaction_time", "settling_time", "dopamine", "free_energy", "firing_rates", "lfp", "erp"]
)
def test_lazy_traces_give_the_same_signal(lazy_traces, name):
    compute_signal, options = getattr(na.signals, name), {"beliefs": True} if name == "regressors" else {}
    assert compute_signal(lazy_traces, **options).equals(compute_signal(lazy_traces.compute(), **options))
