"""The speed-up of fits and hierarchies on all cores over one, beside that of independent processes.

    python -m benchmarks.core_scaling [--cores N] [--rounds N] [JOB:PARTICIPANTS ...]

Each round of each job has a process of its own. It runs the job on one core, and then twice on all: the second time,
any worker processes that the first started are still running. The control is a loop that shares nothing, in one process
per core, so it shows how much this machine allows. Times are wall times, and each figure is the median of the rounds.
"""

import argparse
import multiprocessing
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import neuro_aif as na
from benchmarks import reversal_study
from benchmarks.timing import get_peak_megabytes
from neuro_aif import fitting
from neuro_aif.resource_limits import count_usable_cores

DEFAULT_JOBS = ["fit:40", "fit:400", "fit:4000", "untraced:200", "hierarchy:40", "hierarchy:400"]
CONTROL_ITERATIONS = 60_000_000


def make_untraced_task(reward, hazard, reliability):
    """Build the reversal task with equal magnitudes. The conversion to text prevents tracing."""
    return reversal_study.make_task(float(repr(reward)), hazard, reliability, 0.5, 0.5)


def create_job(name, table):
    """Return a function of `threads` that runs the job `name` on `table`, and returns a result that has a `table`."""
    if name == "untraced":
        return partial(na.fit, make_untraced_task, table, reversal_study.PRIORS, quiet=True)
    if name == "hierarchy":
        return partial(fitting.group_effects, reversal_study.fit_task(table, threads=1), table, ["group"])
    return {"fit": partial(reversal_study.fit_task, table)}[name]


def measure_round(name, participant_count, core_count):
    """Print the seconds on one core and twice on `core_count`, and the peak megabytes of this process."""
    table = reversal_study.simulate_study(participant_count)[0]
    with warnings.catch_warnings(action="ignore"):  # this call only loads the compiled code
        create_job(name, table[table.participant < 6])(threads=1, **({"draws": 100} if name == "hierarchy" else {}))
    job, tables = create_job(name, table), []
    for threads in 1, core_count, core_count:
        start_time = time.perf_counter()
        result = job(threads=threads)
        print(time.perf_counter() - start_time)
        tables.append(result.table)
    if not all(table.equals(tables[0]) for table in tables):
        raise SystemExit(f"The results of {name} depend on the number of cores.")
    print(get_peak_megabytes())


def measure_control(core_count):
    """Return the throughput of a Python loop in `core_count` processes, over that in one."""
    with ProcessPoolExecutor(core_count, multiprocessing.get_context("spawn")) as pool:
        seconds = []
        for process_count in core_count, 1, core_count:  # the first pass starts the processes
            start_time = time.perf_counter()
            list(pool.map(sum, [range(CONTROL_ITERATIONS)] * process_count))
            seconds.append(time.perf_counter() - start_time)
    return core_count * seconds[1] / seconds[2]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", default=DEFAULT_JOBS)
    parser.add_argument("--cores", type=int, default=count_usable_cores())
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"| Job | Participants | One core, s | Speed-up on {options.cores} | Repeated | Control | Peak MB |")
    print("|---|---|---|---|---|---|---|")
    for name, count in (job.split(":") for job in options.jobs):
        code = f"import {__spec__.name} as x; x.measure_round({name!r}, {int(count)}, {options.cores})"
        rounds = []
        for _ in range(options.rounds):
            output = subprocess.check_output([sys.executable, "-c", code])
            serial, first, repeated, megabytes = map(float, output.split())
            rounds.append([serial, serial / first, serial / repeated, measure_control(options.cores), megabytes])
        *figures, megabytes = np.median(rounds, axis=0)
        print(f"| {name} | {count} |", *(f"{x:.2f} |" for x in figures), f"{megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
