"""Model comparison and model reduction for a fitted cohort, with labelled results."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from neuro_aif.data.parsing.read_table import Source
from neuro_aif.errors import InputError, format_names, make_unknown_name_error
from neuro_aif.fitting.group.model_selection import Selection, select_models
from neuro_aif.fitting.individual.batch import BatchJob, FitOptions
from neuro_aif.fitting.individual.scheduling import fit_batches, split_into_jobs
from neuro_aif.fitting.results import Fits, read_fit_table, validate_independent_fits
from neuro_aif.html_repr import render_html
from neuro_aif.validation import validate_number


@dataclass(frozen=True)
class Comparison:
    log_evidence: pd.DataFrame  # (participant, model)
    selection: Selection
    excluded_participants: list[str]  # those for whom any model's fit failed

    @property
    def table(self) -> pd.DataFrame:
        totals = self.log_evidence.sum()
        return pd.DataFrame(
            {
                "log_evidence": totals - totals.max(),
                "best_for": self.log_evidence.idxmax(axis=1).value_counts().reindex(totals.index, fill_value=0),
                "frequency": self.selection.frequency,
                "exceedance": self.selection.exceedance,
                "protected_exceedance": self.selection.protected_exceedance,
            }
        ).rename_axis("model")

    @property
    def _summary_lines(self) -> list[str]:
        line = (
            f"{len(self.log_evidence)} participants. The probability that all models are equally common is "
            f"{self.selection.omnibus_risk:.3f}."
        )
        return [line] + [f"Left out, as a fit failed: {format_names(self.excluded_participants)}."] * bool(
            self.excluded_participants
        )

    def __repr__(self) -> str:
        return "\n".join([self.table.round(3).to_string(), *self._summary_lines])

    def _repr_html_(self) -> str:
        return render_html(self.table, *self._summary_lines)


def compare(models: Mapping[str, Fits | Source]) -> Comparison:
    """Compare models by random-effects Bayesian model selection.

    Args:
        models: by model name, the result of `fit` or its saved table. All must have scored the same choices.

    Returns:
        A Comparison, whose `table` has each model's evidence, frequency and exceedance probabilities, and whose
        `log_evidence` has each participant's evidence.
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise InputError(
            "A comparison needs the fits of two or more models by name, such as {'full': ..., 'less': ...}."
        )
    tables = {name: read_fit_table(fits.table if isinstance(fits, Fits) else fits) for name, fits in models.items()}
    (reference_name, reference), *others = tables.items()
    for name, table in others:
        if unmatched_names := sorted(set(table.index) ^ set(reference.index)):
            raise InputError(
                f"Only one of {reference_name!r} and {name!r} has the participants {format_names(unmatched_names)}."
            )
        response_names = [
            str(fit_table["responses"].iloc[0]) if "responses" in fit_table else "none"
            for fit_table in (reference, table)
        ]
        if response_names[0] != response_names[1]:
            raise InputError(
                f"{reference_name!r} and {name!r} were fitted to different responses ({response_names[0]}, against "
                f"{response_names[1]}), so their evidence is about different data. Fit both with the same `responses` "
                "columns; a response may have no predictors."
            )
        identity_columns = [column for column in ("n_choices", "checksum") if column in table and column in reference]
        differs = table.loc[reference.index, identity_columns] != reference[identity_columns]
        if differs.any(axis=None):
            raise InputError(
                f"{reference_name!r} and {name!r} scored different choices or responses of participant "
                f"{differs.any(axis=1).idxmax()!r}. Evidence can only be compared on the same choices."
            )
    evidence = pd.DataFrame({name: table["log_evidence"] for name, table in tables.items()})
    complete_evidence = evidence.dropna()
    return Comparison(
        complete_evidence, select_models(complete_evidence), list(evidence.index.difference(complete_evidence.index))
    )


def reduce_model(fits: Fits, **fixed: float) -> pd.DataFrame:
    """Compute each participant's evidence and estimates with some free parameters fixed, by fitting the others again.

    Args:
        fits: the result of `fit`.
        **fixed: the value of each parameter to fix, in natural units. It may be outside the range of its prior.

    Returns:
        A row per participant, with `log_evidence`, `log_evidence_change` and the estimates. `compare` accepts it.
    """
    validate_independent_fits(fits)
    model_spec, names, pinned_values = fits.candidate, fits.candidate.parameter_names, {}
    for name, value in fixed.items():
        if name not in names:
            raise make_unknown_name_error("free parameter", name, names)
        pinned_values[names.index(name)] = validate_number(value, name)
    fits.validate_model()
    options = FitOptions(
        interval=fits.interval, hold_out=fits.hold_out, missed=fits.missed, pinned_values=pinned_values
    )
    jobs = split_into_jobs(
        BatchJob(model_spec, [*map(fits.person, fits.participants)], options, fits.participant_priors)
    )
    rows = {}
    for index, batch_result in fit_batches(jobs):
        to_natural = jobs[index].build_converter()
        for participant_index, (participant, result) in enumerate(zip(jobs[index].participants, batch_result.results)):
            if isinstance(result, str):
                raise InputError(f"The reduced model failed for participant {participant.name!r}: {result}")
            log_evidence = result.gaussian.log_evidence
            rows[participant.name] = {
                "log_evidence": log_evidence,
                "log_evidence_change": log_evidence - fits.estimates[participant.name].gaussian.log_evidence,
                **dict(zip(names, to_natural(result.gaussian.mean[None], participant_index)[0])),
            }
    identity = fits.by_name.loc[fits.participants].filter(["n_choices", "responses", "checksum"])
    return identity.join(pd.DataFrame.from_dict(rows, "index")).reset_index()
