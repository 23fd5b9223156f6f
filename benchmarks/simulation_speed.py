"""CPU time of simulations of a user's own task, whose conditions change on every trial, beside that of its fit."""

import time

import numpy as np
import pandas as pd

import neuro_aif as na
from benchmarks import reversal_study as study
from neuro_aif import fitting

PARTICIPANT_COUNT, TRIAL_COUNT = 10, 180


def get_feedback(arm, better):
    chance = 0.8 if arm == better else 0.2
    return "none" if arm == "start" else {f"{arm} wins": chance, "loss": 1 - chance}


WORLD = na.World(likelihood={"feedback": get_feedback}, carry_over={"better": [[0.95, 0.05], [0.05, 0.95]]})


def make_task(reward, hazard, reliability, left_magnitude, right_magnitude):
    return study.make_task(reward, hazard, reliability, left_magnitude, right_magnitude).replace(world=WORLD)


def make_row_world(row):
    return WORLD.replace(states={"better": row["better"]})


def main():
    table, thetas = study.simulate_study(PARTICIPANT_COUNT, TRIAL_COUNT)
    better_index = np.arange(TRIAL_COUNT) // study.REVERSAL_INTERVAL % 2
    table["better"] = np.tile(np.take(study.ARMS, better_index), PARTICIPANT_COUNT)
    values = pd.DataFrame(map(study.transform_to_natural, thetas), columns=[*study.PRIORS])
    conditions = table[["participant", *study.CONDITIONS]]

    def fit_study():
        return na.fit(make_task, table, study.PRIORS, conditions=study.CONDITIONS, quiet=True)

    fits = fit_study()
    fitting.simulate_choices(make_task, values[:1], conditions=table[study.CONDITIONS][:2])  # loads the kernels
    jobs = {
        "fit": fit_study,
        "simulate_choices": lambda: fitting.simulate_choices(make_task, values, conditions=conditions),
        "recover, own World": lambda: fitting.recover(fits, people=PARTICIPANT_COUNT),
        "recover, given World": lambda: fitting.recover(fits, people=PARTICIPANT_COUNT, world=WORLD),
        "recover, World by row": lambda: fitting.recover(fits, people=PARTICIPANT_COUNT, world=make_row_world),
        "predictive_curves, given World": lambda: fitting.predictive_curves(fits, free_running=True, world=WORLD),
    }
    seconds = {}
    for name, run_job in jobs.items():
        start = time.process_time()
        run_job()
        seconds[name] = time.process_time() - start
        print(f"{name:32}{seconds[name]:7.2f} s{seconds[name] / seconds['fit']:7.1f} times the fit")


if __name__ == "__main__":
    main()
