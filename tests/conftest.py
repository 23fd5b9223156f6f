"""Configuration that all tests share, and the modules of the quick subset."""

import os
import sys

import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "agg")

settings.register_profile("reproducible", deadline=None, derandomize=True)
settings.load_profile("reproducible")

# `make quick` runs these. Each takes a few seconds once the kernels are compiled, and together they reach every layer.
QUICK_MODULES = [
    "agent/test_saved_agents.py",
    "data_pipeline/test_participants_and_order.py",
    "data_pipeline/test_tables.py",
    "engine/test_bayes.py",
    "engine/test_draws.py",
    "engine/test_neurons.py",
    "engine/test_references.py",
    "fitting/test_group.py",
    "fitting/test_inference.py",
    "fitting/test_responses.py",
    "io/test_pymdp_agents.py",
    "io/test_spm_*.py",
    "model/test_checks.py",
    "model/test_errors.py",
    "model/test_model_forms.py",
    "model/test_task_factory.py",
    "plots/test_public_api.py",
    "run/test_hierarchy.py",
    "run/test_links.py",
    "run/test_user_checks.py",
    "signals/test_signal_meanings.py",
    "signals/test_signal_references.py",
    "traces/test_stored_files.py",
]


def pytest_itemcollected(item):
    if any(item.path.match(pattern) for pattern in QUICK_MODULES):
        item.add_marker(pytest.mark.quick)


@pytest.fixture(autouse=True, scope="session")
def disable_worker_processes():
    """Otherwise the machine's load would decide where a fit runs. `fitting/test_worker_processes.py` enables them."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("neuro_aif.run.scheduler.MIN_ELAPSED_SECONDS", float("inf"))
        yield


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
