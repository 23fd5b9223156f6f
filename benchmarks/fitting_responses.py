"""How long a fit with responses takes, beside the fit of the same choices alone.

python -m benchmarks.fitting_responses
"""

from functools import partial

import numpy as np

import neuro_aif as na
from benchmarks import reversal_study
from benchmarks.fitting_speed import make_fit_job, print_row
from neuro_aif import fitting
from neuro_aif.fitting import Linear, Poisson, ReactionTime


def make_ready_study(make_task, participant_count, trial_count):
    """Return a table of simulated choices in the ready task `make_task`, and `make_fit_job` for that task."""
    rewards = 5 * np.random.default_rng(0).lognormal(0, 0.5, participant_count)
    table = fitting.simulate_choices(make_task, {"reward": rewards}, trials=trial_count)
    return table, partial(make_fit_job, make_task)


def make_reversal_study():
    """Return a table of choices in a user's own task, and `make_fit_job` for that task."""
    options = {"priors": reversal_study.PRIORS, "conditions": reversal_study.CONDITIONS}
    return reversal_study.simulate_study()[0], partial(make_fit_job, reversal_study.make_task, **options)


def draw_responses(response, regressors, rng):
    """Draw a column for `response`, which depends on its standardised predictors among `regressors`."""
    predictors = regressors[list(response.on)]
    signal = 0.25 * ((predictors - predictors.mean()) / predictors.std()).sum(axis=1).to_numpy()
    if isinstance(response, Poisson):
        return rng.poisson(5 * np.exp(signal))
    return 0.3 + 0.5 * rng.lognormal(signal, 0.45) if isinstance(response, ReactionTime) else rng.normal(2 * signal)


def print_study_rows(name, study, responses):
    table, make_job = study
    regressors, rng = fitting.regressors(make_job(table)()), np.random.default_rng(0)
    for response in responses:
        job = make_job(table.assign(y=draw_responses(response, regressors, rng)), responses={"y": response})
        label = f"{name}: {type(response).__name__} on {' and '.join(response.on)}"
        print_row(label, job, "choices alone", make_job(table))


def main():
    print("| Job | CPU time | Beside | Ratio |\n|---|---|---|---|")
    print_study_rows(
        "Bandit, 50 by 200",
        make_ready_study(na.tasks.bandit, 50, 200),
        [
            ReactionTime("choice_entropy"),
            Linear("reward_surprise"),
            Poisson("chosen_value"),
            Linear("reward_prediction_error"),
        ],
    )
    print_study_rows(
        "A user's reversal task, 40 by 180",
        make_reversal_study(),
        [
            ReactionTime("choice_entropy"),
            Linear(["feedback_surprise", "better_update"]),
            Poisson("expected_value"),
            Linear("reward_prediction_error"),
        ],
    )
    for participant_count, trial_count in (4, 60), (60, 400):
        print_study_rows(
            f"Go/no-go, {participant_count} by {trial_count}",
            make_ready_study(na.tasks.go_nogo, participant_count, trial_count),
            [Linear("reward_prediction_error")],
        )


if __name__ == "__main__":
    main()
