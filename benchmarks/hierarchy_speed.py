"""The hierarchical fit of `reversal_study`, beside its peers. Linux only.

    python -m benchmarks.hierarchy_speed

Name a Python that has NumPyro in NUMPYRO_PYTHON, and a checkout of an earlier version in BASELINE_CHECKOUT. Each adds
a row, and about a minute. Every measurement has a process of its own, which may use only one core.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from arviz_stats.base import array_stats

from benchmarks import reversal_study
from neuro_aif import fitting

ROOT = Path(__file__).parents[1]
SEED_COUNT = 3  # the chains' length varies with the seed


def measure_study(seed_count, output_path):
    """Save the mean CPU seconds and lowest effective size of the hierarchy, and the first seed's draws."""
    table = reversal_study.simulate_study()[0]
    fitting.group_effects(reversal_study.fit_task(table[table.participant < 4]), draws=100)  # loads the compiled code
    fits, start_time = reversal_study.fit_task(table), time.process_time()
    results = [fitting.group_effects(fits, table, ["group"], seed=seed) for seed in range(int(seed_count))]
    seconds, (effects, hyperparameters, *_) = (time.process_time() - start_time) / len(results), results[0].draws
    draws = np.dstack([effects[:, :, 0] + reversal_study.PRIOR_MEANS, effects[:, :, 1], hyperparameters**2])
    size = np.mean([min(table.ess_bulk.min() for table in (x.table, x.variability)) for x in results])
    np.savez(output_path, seconds=seconds, draws=draws, effective_size=size)


def run_process(command, checkout=ROOT):
    """Run `command` on one core with the package in `checkout`, and return the arrays that it saves."""
    environment = os.environ | {"PYTHONWARNINGS": "ignore:4 chains of 100"}
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "benchmarks").symlink_to(ROOT / "benchmarks")
        Path(directory, "neuro_aif").symlink_to(Path(checkout, "neuro_aif").resolve())
        command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *map(str, command), "result.npz"]
        subprocess.run(command, cwd=directory, env=environment, check=True)
        return dict(np.load(Path(directory, "result.npz")))


def run_study(seed_count=SEED_COUNT, checkout=ROOT):
    return run_process([sys.executable, "-m", "benchmarks.hierarchy_speed", seed_count], checkout)


def run_numpyro(python):
    table = reversal_study.simulate_study()[0]
    names = "chose_left", "won", "left_magnitude", "right_magnitude"
    arrays = dict(zip(names, map(np.column_stack, zip(*reversal_study.extract_arrays(table)))))
    contrast = (table.groupby("participant").group.first() == "patient").to_numpy() - 0.5
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, prior_means=reversal_study.PRIOR_MEANS, contrast=contrast, **arrays)
        return run_process([python, ROOT / "benchmarks" / "numpyro_timing.py", file.name])


def compute_discrepancy(first, second):
    """Return the largest difference in a posterior mean or sd between two sets of draws, in its standard errors."""
    scores = []
    for method, statistic in ("mean", np.mean), ("sd", np.std):
        errors = (array_stats.mcse(draws, 0, 1, method=method) for draws in (first, second))
        scores.append((statistic(first, axis=(0, 1)) - statistic(second, axis=(0, 1))) / np.hypot(*errors))
    return np.abs(scores).max()


def report_peers():
    ours = run_study()
    our_seconds, rows = ours["seconds"], {}
    if checkout := os.environ.get("BASELINE_CHECKOUT"):
        baseline = run_study(1, checkout)
        rows["The earlier version, until mixed"] = baseline["seconds"], baseline["effective_size"], baseline
    if python := os.environ.get("NUMPYRO_PYTHON"):
        peer = run_numpyro(python)
        size = array_stats.ess(peer["draws"], 0, 1, method="bulk").min()
        seconds = peer["seconds"] @ [1, ours["effective_size"] / size]
        rows["NumPyro, at our effective size"] = seconds + peer["compile_seconds"], ours["effective_size"], peer
        rows["The same, less the compiling that each run does"] = seconds, ours["effective_size"], peer
    print(
        "| 40 participants, one core | CPU seconds | Over ours | Lowest effective size | Largest difference, in SEs |"
    )
    print(f"|---|---|---|---|---|\n| Ours, until mixed | {our_seconds:.1f} | 1 | {ours['effective_size']:.0f} | |")
    for name, (seconds, size, result) in rows.items():
        discrepancy = compute_discrepancy(ours["draws"], result["draws"])
        print(f"| {name} | {seconds:.1f} | {seconds / our_seconds:.1f} | {size:.0f} | {discrepancy:.1f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        measure_study(*sys.argv[1:])
    else:
        report_peers()
