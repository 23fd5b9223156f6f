"""The commands `fit`, `compare` and `recover`, as a user types them."""

import pandas as pd
import pytest
from typer.testing import CliRunner

import neuro_aif as na
from neuro_aif.cli import app
from neuro_aif.fitting.individual import scheduling
from neuro_aif.run.workers import count_threads

COLUMNS = "--participant subj --choice response --reward feedback --block pair"
USER_TASK_CODE = """
import neuro_aif as na

priors = {"worth": na.fitting.LogNormal(3)}


def make_task(worth):
    return na.tasks.bandit(reward=worth)
"""


def run_command(command):
    return CliRunner().invoke(app, command, catch_exceptions=False).output


@pytest.fixture(autouse=True)
def choices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = {"participant": ["01", "<b>2", "$3", "4"], "reward": [2, 6, 3, 8]}
    table = na.fitting.simulate_choices(na.tasks.bandit, values, trials=60)
    table = table.assign(pair=table.trial > 30, group=table.participant.isin(["01", "$3"]))
    table = table.rename(columns={"participant": "subj", "choice": "response", "reward": "feedback"})
    table.to_csv("choices.csv", index=False)


def test_fit_writes_what_python_returns_and_resumes(tmp_path):
    command = f"fit bandit choices.csv {COLUMNS} --out fits.csv --covariate group --regressors regressors.csv"
    assert "feedback: loss" in run_command(command)
    expected = na.fit(
        na.tasks.bandit, "choices.csv", participant="subj", choice="response", reward="feedback", block="pair"
    )
    saved = pd.read_csv("fits.csv")
    assert saved.participant.tolist() == ["01", "<b>2", "$3", "4"]
    assert saved.log_evidence.tolist() == pytest.approx(expected.table.log_evidence.tolist())
    report = (tmp_path / "fits.html").read_text(encoding="utf-8")
    assert report.count("<img") == 3 and "&lt;b&gt;2" in report and "<b>" not in report
    assert len(pd.read_csv("regressors.csv")) == 240 and len(pd.read_csv("fits_effects.csv")) == 6
    assert "4 of 4 were already done" in run_command(f"fit bandit choices.csv {COLUMNS}")


def test_a_users_task_is_fitted_and_compared(tmp_path):
    (tmp_path / "mine.py").write_text(USER_TASK_CODE)
    run_command(f"fit mine.py choices.csv {COLUMNS} --prior worth=4,0.5 --by worth=pair --out mine.csv")
    assert {"worth[True]", "worth[False]_low"} < set(pd.read_csv("mine.csv"))
    run_command(f"fit bandit choices.csv {COLUMNS} --set reward=0 --set habit=0 --set forgetting=0 --out chance.csv")
    run_command("compare mine.csv chance.csv --out comparison.csv --plot comparison.png")
    assert pd.read_csv("comparison.csv").set_index("model").log_evidence["chance"] < -20
    assert (tmp_path / "comparison.png").exists()


def test_fit_never_writes_over_its_data():
    with pytest.raises(na.InputError, match="is an input"):
        run_command(f"fit bandit choices.csv {COLUMNS} --out choices.csv")


def test_recover_writes_truths_beside_estimates(tmp_path):
    output = run_command("recover bandit --people 3 --trials 40 --set arms=3 --set habit=0 --out r.csv --plot r.svg")
    assert "coverage" in output and "<svg" in (tmp_path / "r.svg").read_text()
    assert {"reward", "reward_true"} < set(pd.read_csv("r.csv")) and "habit" not in pd.read_csv("r.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [("--covariate trial", "differs within"), ("--covariate site", "is constant"), ("--out fits.mat", "End its name")],
)
def test_mistakes_are_found_before_the_fit(options, message, tmp_path):
    pd.read_csv("choices.csv").assign(site="York").to_csv("choices.csv", index=False)
    with pytest.raises(na.InputError, match=message):
        run_command(f"fit bandit choices.csv {COLUMNS} {options}")
    assert not (tmp_path / "fits.kept").exists()


def test_the_suffix_selects_the_format_of_fits():
    pytest.importorskip("openpyxl")
    fits = na.fit(na.tasks.bandit, "choices.csv", {"reward": 3}, choice="response", reward="feedback")
    fits.save("a.xlsx")
    fits.save("b.tsv")
    assert pd.read_excel("a.xlsx").shape == pd.read_csv("b.tsv", sep="\t").shape == fits.table.shape
    assert "0.5" in run_command("compare a.xlsx b.tsv")


def test_outcome_codes_and_missing_codes_can_be_declared():
    table = pd.read_csv("choices.csv", dtype={"subj": str})
    table = table.assign(response=table.response.mask(table.trial == 3), feedback=table.feedback.mask(table.trial == 5))
    points = table.feedback.map({"loss": 1, "win": 5}).mask((table.feedback == "win") & table.pair, 10)
    table.assign(response=table.response.fillna("X"), feedback=points.fillna(99)).to_csv("choices.csv", index=False)
    options = (
        "--missing X --missing feedback=99 --codes feedback=1:loss,5:win,10:win --set habit=2 --set forgetting=0.1"
    )
    run_command(f"fit bandit choices.csv {COLUMNS} {options} --set reward=3")
    expected = na.fit(na.tasks.bandit, table, {"reward": 3}, choice="response", reward="feedback", block="pair").table
    assert pd.read_csv("fits.csv").log_likelihood.tolist() == pytest.approx(expected.log_likelihood.tolist())


def test_a_dry_run_shows_the_reading_and_writes_nothing(tmp_path):
    output = run_command(f"fit bandit choices.csv {COLUMNS} --rows trial>10 --rows subj!=4 --dry-run")
    for text in "3 participants, 50 trials each", "Left out 90 of 240", "order of the rows", "feedback: loss", "row 12":
        assert text in output
    assert [path.name for path in tmp_path.iterdir()] == ["choices.csv"]


def test_events_are_written_for_each_run(tmp_path):
    table = pd.read_csv("choices.csv", dtype={"subj": str})
    table.assign(run=table.pair + 1, shown=(table.trial - 1) % 30 * 6).to_csv("choices.csv", index=False)
    options = "--set reward=3 --set habit=1 --set forgetting=0.1 --events glm --onset shown --modulator utility"
    run_command(f"fit bandit choices.csv {COLUMNS} {options}")
    events = pd.read_csv("glm/sub-b2/func/sub-b2_task-choices_run-2_events.tsv", sep="\t")
    assert events.trial_type.value_counts().to_dict() == {"choice": 30, "utility": 30}
    assert len(list(tmp_path.glob("glm/*/func/*.tsv"))) == 8


def test_rivals_responses_and_worlds(tmp_path):
    timed = {"rt": na.fitting.ReactionTime("choice_entropy", unit="ms")}
    na.fitting.simulate_choices(na.tasks.bandit, {"reward": [3, 6]}, trials=60, responses=timed).to_csv("timed.csv")
    for task in "bandit", "rescorla-wagner:bandit":
        assert "rt was read in ms" in run_command(f"fit {task} timed.csv --rt rt=choice_entropy --out {task[0]}.csv")
    assert pd.read_csv("r.csv").rt_median.between(0.7, 0.9).all()
    assert "Observed and predicted responses" in (tmp_path / "r.html").read_text()
    assert "protected_exceedance" in run_command("compare b.csv r.csv")
    (tmp_path / "world.py").write_text("import neuro_aif as na\nworld = na.tasks.bandit(chances=[0.7, 0.3])")
    assert "the `world` argument" in run_command("recover rescorla-wagner --world world.py --people 3 --trials 30")


@pytest.mark.parametrize("rival_name", ["rescorla-wagner", "Kalman"])
def test_a_rival_reads_its_table_with_a_task_file(tmp_path, rival_name):
    (tmp_path / "my_task.py").write_text(USER_TASK_CODE, encoding="utf-8")
    run_command(f"fit {rival_name}:my_task.py choices.csv {COLUMNS} --out actual.csv")
    run_command(f"fit {rival_name} choices.csv {COLUMNS} --out expected.csv")
    assert pd.read_csv("actual.csv").log_evidence.tolist() == pytest.approx(pd.read_csv("expected.csv").log_evidence)


@pytest.mark.parametrize(("option", "expected_reward"), [("", 3), ("--set worth=5", 5)])
def test_run_uses_the_prior_median_of_a_required_argument(tmp_path, option, expected_reward):
    (tmp_path / "my_task.py").write_text(USER_TASK_CODE, encoding="utf-8")
    run_command(f"run my_task.py --trials 1 --out traces.nc {option}")
    expected = na.tasks.bandit(reward=expected_reward).model.preferences["reward"]
    assert na.task_of(na.load("traces.nc")).model.preferences["reward"] == pytest.approx(expected)


def test_sweep_varies_one_argument_of_a_file_with_priors(tmp_path):
    (tmp_path / "my_task.py").write_text(USER_TASK_CODE, encoding="utf-8")
    run_command("sweep my_task.py --vary lapse=0,0.5 --trials 2 --out sweep.nc")
    assert na.load("sweep.nc")["actions"].lapse.values.tolist() == [0, 0.5]


@pytest.mark.parametrize("command", [f"fit bandit choices.csv {COLUMNS}", "recover bandit --people 3 --trials 20"])
def test_threads_limits_the_cores_of_a_command(command, monkeypatch):
    thread_counts, fit_batch = [], scheduling.fit_batch
    monkeypatch.setattr(
        scheduling, "fit_batch", lambda job: thread_counts.append(count_threads(None)) or fit_batch(job)
    )
    monkeypatch.setattr("neuro_aif.run.workers.count_usable_cores", lambda: 8)
    run_command(f"{command} --threads 3")
    assert thread_counts == [3] and count_threads(None) == 8
