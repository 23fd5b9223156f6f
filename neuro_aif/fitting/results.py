"""The result of `fit`, and the writing and reading of its table."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri

from neuro_aif.data.dataset import Dataset, TrialData
from neuro_aif.data.normalization import NUMBER_PATTERN
from neuro_aif.data.parsing.read_table import Source, read_table
from neuro_aif.data.trials.implied_outcomes import find_possible_actions
from neuro_aif.errors import InputError, import_optional, make_unknown_name_error
from neuro_aif.files import PathLike, write_atomically
from neuro_aif.fitting.laplace_result import LaplaceResult
from neuro_aif.fitting.likelihood.likelihood import Likelihood, collect_observations, mark_fitted_trials
from neuro_aif.fitting.model_reduction import Moments
from neuro_aif.fitting.model_spec import ModelSpec, get_first_context
from neuro_aif.fitting.participant_priors import Priors, standardize_priors
from neuro_aif.fitting.responses import ReactionTime
from neuro_aif.html_repr import render_html
from neuro_aif.model import Model, Task
from neuro_aif.model.labels import Label
from neuro_aif.validation import MAX_DRAW_COUNT, validate_integer

MAX_DRAW_ROUNDS = 1000
MIN_EFFECTIVE_DRAWS = 30
UNINFORMED_SD_RATIO = 0.85  # a parameter is flagged as uninformed if posterior sd / prior sd exceeds this

type PointConverter = Callable[[np.ndarray, np.ndarray | int], np.ndarray]
"""Converts standardized points (point, parameter) to natural units, given the index of their participants."""


@dataclasses.dataclass(frozen=True)
class Estimate:
    """One participant's posterior, in standardized coordinates. The field names are keys of checkpoint files."""

    gaussian: LaplaceResult
    low: np.ndarray
    high: np.ndarray
    effective_draws: float  # effective sample size of the importance sample that gives `low` and `high`
    held_out_log_likelihood: float
    choice_log_likelihood: float | None = None  # if responses were fitted too
    is_sampled: bool | None = None  # whether sequential Monte Carlo replaced the Laplace approximation
    has_refused_values: bool | None = None  # whether the model's function refused a point that was tried
    interval_log_likelihoods: np.ndarray | None = None  # at the points `low` and `high`
    response_scores: Mapping[str, float] | None = None  # by the name of their column in the table
    calibration_values: Mapping[str, float] | None = None  # the parameters whose residuals gave the noise of epochs

    def convert_coordinates(self, source: ModelSpec, target: ModelSpec, interval: float) -> Estimate:
        """Convert from the standardized coordinates of `source` to those of `target`.

        A parameter that only `target` has retains its prior, with a central interval of probability `interval`.
        """
        if source.free_parameters == target.free_parameters:
            return self
        indices = [target.parameter_names.index(name) for name in source.parameter_names]
        shift, scale = standardize_priors(source.free_parameters, [target.free_parameters[i] for i in indices])
        covariance = np.eye(len(target.free_parameters))
        covariance[np.ix_(indices, indices)] = self.gaussian.covariance * np.outer(scale, scale)
        points = np.outer([0, -1, 1], np.full(len(covariance), ndtri(0.5 + interval / 2)))
        points[:, indices] = shift + scale * np.array([self.gaussian.mean, self.low, self.high])
        gaussian = dataclasses.replace(self.gaussian, mean=points[0], covariance=covariance)
        return dataclasses.replace(self, gaussian=gaussian, low=points[1], high=points[2])


@dataclasses.dataclass(frozen=True, eq=False)
class Fits:
    """A model fitted to each participant of a cohort. `table` has a row per participant."""

    candidate: ModelSpec
    cohort: Dataset
    estimates: Mapping[str, Estimate]
    failures: Mapping[str, str]
    interval: float
    hold_out: float
    missed: str
    slow_path_reason: str | None = None
    participant_priors: Mapping[str, Priors] = dataclasses.field(default_factory=dict)  # `candidate` has them pooled
    shared: Sequence[str] = ()  # the free arguments that have one value for all participants
    scheme: str = dataclasses.field(init=False)  # the agent's, or "rival"
    _model: Model = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        """Store what the table needs of the task now, since the task function may change later."""
        task = self.candidate.build_median_task(get_first_context(self.person(self.participants[0])))
        vars(self).update(
            scheme="rival" if self.candidate.rival else task.parameters.active_scheme, _model=task.acting_model
        )

    @property
    def participants(self) -> list[str]:
        """Names of the participants whose fit succeeded."""
        return list(self.estimates)

    def person(self, participant: Label | None = None) -> TrialData:
        """Return the encoded trials of `participant`, which may be omitted if only one participant was fitted."""
        name = self.participants[0] if participant is None and len(self.estimates) == 1 else str(participant)
        if name in self.failures:
            raise InputError(f"The fit of participant {name!r} failed: {self.failures[name]}")
        if name not in self.estimates:
            raise make_unknown_name_error("participant", participant, self.participants)
        return self.cohort.participants[name]

    def get_model_spec(self, participant: Label | None = None) -> ModelSpec:
        """Return `candidate` with the default priors that were scaled by the data of `participant`."""
        priors = self.participant_priors.get(self.person(participant).name)
        return self.candidate.replace_priors(priors) if priors else self.candidate

    @cached_property
    def standardized_priors(self) -> tuple[np.ndarray, np.ndarray]:
        """The standardized means and sds of each participant's own priors, as (participant, parameter)."""
        pooled = self.candidate.free_parameters
        moments = [standardize_priors(self.get_model_spec(name).free_parameters, pooled) for name in self.participants]
        return np.array([mean for mean, _ in moments]), np.array([sd for _, sd in moments])

    def replace_pooled_priors(self, priors: Priors) -> Fits:
        """Return the same fits in the standardized coordinates of the pooled `priors`."""
        candidate = self.candidate.replace_priors(priors)
        estimates = {
            name: x.convert_coordinates(self.candidate, candidate, self.interval) for name, x in self.estimates.items()
        }
        return dataclasses.replace(self, candidate=candidate, estimates=estimates)

    def values(self, participant: Label | None = None) -> dict[str, float]:
        """Return the estimates of `participant`, in natural units."""
        mode = self.estimates[self.person(participant).name].gaussian.mean
        return dict(zip(self.candidate.parameter_names, self.candidate.to_natural(mode).tolist()))

    def likelihood(self, participants: Sequence[str] | None = None) -> Likelihood:
        """Return the Likelihood of `participants`, by default all who were fitted, to evaluate at other values.

        Raises:
            InputError: if the model's function has changed since the fit.
        """
        participant_data = [self.person(name) for name in (self.participants if participants is None else participants)]
        likelihood = Likelihood(self.candidate, participant_data, self.missed, self.hold_out)
        if changed_names := find_changed_participants(restore_noise(likelihood, self.estimates), self.estimates):
            raise InputError(
                f"The model's function no longer gives the fitted log-likelihood of participant {changed_names[0]!r}: "
                "a variable that it reads has changed since the fit, or it draws random numbers. Restore that "
                "variable, or fit again and pass the value with `fixed` or functools.partial."
            )
        return likelihood

    def validate_model(self, participants: Sequence[str] | None = None) -> None:
        """Raise InputError if the model's function has changed since `participants`, by default all, were fitted."""
        self.likelihood(participants)

    def draws(self, participant: Label | None, count: int, random: np.random.Generator) -> np.ndarray:
        """Return `count` draws from the Gaussian posterior of `participant`, using the generator `random`.

        The shape is (draw, parameter), in standardized coordinates. Draws that the model refuses are replaced.
        """
        count = validate_integer(count, "count", 0, 10 * MAX_DRAW_COUNT)
        estimate = self.estimates[name := self.person(participant).name]
        mean, cholesky_factor = estimate.gaussian.mean, np.linalg.cholesky(estimate.gaussian.covariance)
        likelihood = self.likelihood([name]) if estimate.has_refused_values else None
        points = np.empty((0, len(mean)))
        for _ in range(MAX_DRAW_ROUNDS):
            new_points = mean + random.standard_normal((count, len(mean))) @ cholesky_factor.T
            if likelihood:
                totals = likelihood.compute_totals(self.candidate.to_natural(new_points), np.zeros(count, int))
                new_points = new_points[np.isfinite(totals)]
            if len(points := np.vstack([points, new_points])) >= count:
                return points[:count]
        raise InputError(f"The model refuses nearly all values around the estimates of participant {name!r}.")

    def task(self, participant: Label | None = None, **conditions: object) -> Task:
        """Return the task of `participant` at their estimates. `conditions` default to those of their first trial."""
        if self.candidate.rival:
            raise InputError("A rival is not an agent, so it has no task or traces. Its estimates are in `values`.")
        participant_data = self.person(participant)
        for name in conditions.keys() - participant_data.conditions.keys():
            raise make_unknown_name_error("condition", name, participant_data.conditions)
        self.validate_model([participant_data.name])
        first_trial_context = get_first_context(participant_data)
        return self.candidate.build_task(list(self.values(participant).values()), {**first_trial_context, **conditions})

    @cached_property
    def posteriors(self) -> Moments:
        """Posterior means (participant, parameter) and covariances, on the unconstrained scale."""
        gaussians = [estimate.gaussian for estimate in self.estimates.values()]
        sd = np.sqrt(np.diag(self.candidate.prior.covariance))
        means = self.candidate.to_unconstrained(np.array([gaussian.mean for gaussian in gaussians]))
        return Moments(means, np.array([gaussian.covariance * np.outer(sd, sd) for gaussian in gaussians]))

    @property
    def table(self) -> pd.DataFrame:
        """A row per participant, with the estimates, their intervals, the evidence and any warnings."""
        return self._table.copy()

    @property
    def by_name(self) -> pd.DataFrame:
        """`table`, indexed by each participant's name as a string, as in `participants`."""
        return self._table.drop(columns="participant").set_axis(
            pd.Index(list(self.cohort.participants), name="participant")
        )

    @cached_property
    def _table(self) -> pd.DataFrame:
        rows = [self._build_row(participant_data) for participant_data in self.cohort.participants.values()]
        return pd.DataFrame(rows, columns=max(map(list, rows), key=len))

    def _build_row(self, participant: TrialData) -> dict[str, object]:
        training_data = participant.limit_scored_trials(1 - self.hold_out)
        row: dict[str, object] = {
            "participant": participant.label,
            "scheme": self.scheme,
            "n_choices": int(training_data.scored.sum()),
        }
        checksum, is_training_trial, responses = (
            training_data.checksum,
            mark_fitted_trials(len(participant), self.hold_out),
            self.candidate.responses,
        )
        is_observed, response_values = collect_observations(self.candidate, participant)
        if responses:
            response_count = int((is_observed & is_training_trial)[:, -len(responses) :].sum())
            row |= {"responses": "; ".join(sorted(responses)), "n_responses": response_count}
            checksum += _compute_checksum([response_values[x][is_training_trial[:, 0]] for x in sorted(responses)])
        final_columns = {"checksum": checksum, "error": self.failures.get(participant.name, "")}
        if participant.name in self.failures:
            return {**row, "converged": False, "uninformed": "", "cautions": "", **final_columns}
        estimate, names = self.estimates[participant.name], self.candidate.parameter_names
        gaussian = estimate.gaussian
        row |= {"log_likelihood": gaussian.log_likelihood, "log_evidence": gaussian.log_evidence}
        choice_log_likelihood = gaussian.log_likelihood
        if estimate.choice_log_likelihood is not None:
            row["choice_log_likelihood"] = choice_log_likelihood = estimate.choice_log_likelihood
        choice_parameter_count = sum(
            len(np.unique(indices))
            for name, indices in self.candidate.find_parameter_indices(participant.conditions).items()
            if name not in self.candidate.response_parameters
        )
        values = self.candidate.to_natural(np.array([gaussian.mean, estimate.low, estimate.high]))
        for name, (value, low, high) in zip(names, values.T):
            row |= {name: value, f"{name}_low": low, f"{name}_high": high}
        if self.hold_out:
            row["n_held_out"] = int((is_observed & ~is_training_trial).sum())
            row["held_out_log_likelihood"] = estimate.held_out_log_likelihood
        row |= estimate.response_scores or {}
        cautions = {
            "no better than chance": training_data.scored.any()
            and choice_log_likelihood - choice_parameter_count <= self._compute_chance_log_likelihood(training_data),
            "another mode": gaussian.rival_mode,
            "curvature clipped": gaussian.clipped > 0,
            "rough intervals": estimate.effective_draws < MIN_EFFECTIVE_DRAWS,
            "not Gaussian": estimate.is_sampled,
            "prior reaches refused values": estimate.has_refused_values,
        }
        own_parameters = self.get_model_spec(participant.name).free_parameters
        sd_ratios = (
            np.sqrt(np.diag(gaussian.covariance))
            / standardize_priors(own_parameters, self.candidate.free_parameters)[1]
        )
        return {
            **row,
            "converged": gaussian.converged,
            "uninformed": "; ".join(name for name, sd_ratio in zip(names, sd_ratios) if sd_ratio > UNINFORMED_SD_RATIO),
            "cautions": "; ".join(caution for caution, applies in cautions.items() if applies),
            **final_columns,
        }

    def _compute_chance_log_likelihood(self, participant: TrialData) -> float:
        """Return the log-likelihood of the choices of `participant` if all available actions are equally probable."""
        log_likelihood = 0.0
        for step, scored in enumerate(participant.scored.T):
            options = find_possible_actions(self._model, participant.actions[:, :step])
            options = options if step or participant.offers is None else options & participant.offers
            log_likelihood -= np.log(options[scored].sum(axis=1)).sum()
        return log_likelihood

    def is_pooled(self, argument: str) -> bool:
        """Return whether some participant's own prior of `argument` differs from that in `candidate`."""
        pooled_prior = self.candidate.priors[argument]
        return any(priors.get(argument, pooled_prior) != pooled_prior for priors in self.participant_priors.values())

    @property
    def summary(self) -> pd.DataFrame:
        """A row per parameter, with its prior and the quartiles of its estimates over participants."""
        table = self.table.query("error == ''")
        rows = {
            parameter.name: {
                "prior": "pooled " * self.is_pooled(parameter.argument) + repr(parameter.prior),
                **dict(zip(["25%", "median", "75%"], table[parameter.name].quantile([0.25, 0.5, 0.75]))),
                "uninformed": sum(parameter.name in names.split("; ") for names in table["uninformed"]),
            }
            for parameter in self.candidate.free_parameters
        }
        return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="parameter"))

    @property
    def verdict(self) -> list[str]:
        """Sentences that report the goodness of fit, and the participants whose fit failed or did not converge."""
        table = self.table.query("error == ''")
        mean_loss = (-table["log_likelihood"] / (table["n_choices"] + table.get("n_responses", 0))).mean()
        scheme_text = "" if self.candidate.rival else f" under the {self.scheme} scheme"
        terms = " or ".join([*["choice"] * bool(table["n_choices"].any()), *self.candidate.responses])
        lines = [
            f"Fitted {len(table)} of {len(self.cohort.participants)}{scheme_text}. "
            f"The mean negative log-likelihood per {terms} is {mean_loss:.3f}."
        ]
        for column, response in self.candidate.responses.items():
            if isinstance(response, ReactionTime):
                lines.append(response.describe_values(column, [*map(self.person, self.participants)]))
        if self.hold_out:
            mean_loss = (-table["held_out_log_likelihood"] / table["n_held_out"]).mean()
            lines.append(f"On the last {self.hold_out:.0%} of trials, which were held out, it is {mean_loss:.3f}.")
        for column in (column for column in self.candidate.responses if f"{column}_r2" in table):
            held_out_text = f", and {table[f'{column}_held_out_r2'].median():.3f} held out" if self.hold_out else ""
            lines.append(f"The median R² of {column} is {table[f'{column}_r2'].median():.3f}{held_out_text}.")
        lines += [f"All participants share {', '.join(self.shared)}."] * bool(self.shared)
        if unconverged_names := table.loc[~table["converged"], "participant"].astype(str).tolist():
            lines.append(f"Not converged: {', '.join(unconverged_names)}.")
        lines += [describe_slow_path(self.slow_path_reason)] if self.slow_path_reason else []
        return lines + [f"Failed for {name}: {error}" for name, error in self.failures.items()]

    def save(self, path: PathLike) -> None:
        """Write `table` to `path` as CSV, or as TSV or Excel if the suffix is .tsv or .xlsx."""
        save_table(self.table, path)

    def __repr__(self) -> str:
        parameters = [self.summary.to_string(float_format="{:.3g}".format)] if self.candidate.free_parameters else []
        return "\n".join([*self.verdict, *parameters])

    def _repr_html_(self) -> str:
        return render_html(*self.verdict, self.summary)


def _compute_checksum(responses: Sequence[np.ndarray]) -> str:
    """Return a digest of the finite `responses`: numbers to 9 digits, and epochs to single precision."""
    text = " ".join(f"{number:.9g}" for x in responses if x.ndim == 1 for number in x[np.isfinite(x)])
    digest = hashlib.sha256(text.encode())
    for epochs in (x for x in responses if x.ndim > 1):
        digest.update(epochs.astype("<f4")[np.isfinite(epochs)].data)
    return "r" + digest.hexdigest()[:7]


def describe_slow_path(reason: str) -> str:
    return f"The task function is called for each likelihood, which is slower than tracing it, because {reason}."


def restore_noise(likelihood: Likelihood, estimates: Mapping[str, Estimate]) -> Likelihood:
    """Give the epochs in the new `likelihood` the noise with which `estimates` were fitted, and return it."""
    model_spec = likelihood.model_spec
    for index, participant in enumerate(likelihood.participants):
        if (by_name := estimates[participant.name].calibration_values) is not None:
            values = [by_name.get(x.name, x.prior.median) for x in model_spec.free_parameters]
            likelihood.calibrate_noise(np.array(values, float), index)
    return likelihood


def find_changed_participants(
    likelihood: Likelihood,
    estimates: Mapping[str, Estimate],
    to_natural: PointConverter | None = None,
) -> list[str]:
    """Return the participants of `likelihood` whose stored log-likelihoods in `estimates` it does not reproduce.

    `to_natural` converts the points of `estimates`, if those are not in the standardized coordinates of the model.
    """
    names, points, expected = [participant.name for participant in likelihood.participants], [], []
    for estimate in (estimates[name] for name in names):
        end_values = [] if estimate.interval_log_likelihoods is None else estimate.interval_log_likelihoods.tolist()
        points.append([estimate.gaussian.mean, estimate.low, estimate.high][: 1 + len(end_values)])
        expected += [estimate.gaussian.log_likelihood, *end_values]
    participant_index = np.repeat(np.arange(len(names)), [*map(len, points)])
    stacked = np.concatenate(points)
    values = to_natural(stacked, participant_index) if to_natural else likelihood.model_spec.to_natural(stacked)
    actual = likelihood.compute_totals(values, participant_index)
    return [names[i] for i in np.unique(participant_index[~np.isclose(actual, expected, rtol=1e-8)])]


def save_table(table: pd.DataFrame, path: PathLike) -> None:
    """Write `table` to `path` as CSV, TSV or xlsx. Text that a spreadsheet would run as a formula is escaped."""

    def escape_formula(value: object) -> object:
        is_formula = isinstance(value, str) and value.startswith(tuple("=+-@")) and not NUMBER_PATTERN.fullmatch(value)
        return f"'{value}" if is_formula else value

    table, suffix = table.map(escape_formula).rename(columns=escape_formula), validate_table_format(path)
    with write_atomically(path) as temporary_path:
        if suffix == ".xlsx":
            table.to_excel(temporary_path, index=False, engine="openpyxl")
        else:
            table.to_csv(temporary_path, index=False, sep="\t" if suffix == ".tsv" else ",")


def validate_table_format(path: PathLike) -> str:
    """Return the lower-case suffix of `path`, or raise InputError if a table cannot be written in that format."""
    suffix = Path(path).suffix.lower()
    if suffix not in ("", ".csv", ".tsv", ".txt", ".xlsx"):
        raise InputError(f"A table cannot be written to {path}. End its name in .csv, .tsv or .xlsx.")
    if suffix == ".xlsx":
        import_optional("openpyxl", "excel")
    return suffix


def validate_fits(fits: object) -> None:
    """Raise InputError unless `fits` is a Fits."""
    if not isinstance(fits, Fits):
        raise InputError(
            f"Expected what fit() returns; got a {type(fits).__name__}. A saved table lacks the posteriors: "
            "fit again, with `keep` set to the checkpoint directory if there is one."
        )


def validate_independent_fits(fits: Fits) -> None:
    """Raise InputError unless `fits` is a Fits in which each participant has their own parameters."""
    validate_fits(fits)
    if fits.shared:
        raise InputError(
            f"This needs independent participants, but they share {', '.join(fits.shared)}. Fit again without "
            "`shared`, or with those parameters in `fixed`."
        )


def read_fit_table(source: Source) -> pd.DataFrame:
    """Read the columns that model comparison needs from the table of fits `source`, indexed by participant."""
    table = read_table(source, expect=["participant", "n_choices", "log_evidence"])
    participant_names = pd.Index(table.parse_levels("participant"), name="participant")
    table.reject_rows(participant_names.duplicated(), "participant", "has more than one row.")
    texts = {name: table.get_texts(name).to_numpy() for name in ("checksum", "responses") if name in table}
    numbers = {name: table.parse_numbers(name) for name in ("n_choices", "log_evidence")}
    return pd.DataFrame(numbers | texts, participant_names)
