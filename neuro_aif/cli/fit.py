"""`neuro-aif fit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from neuro_aif.cli import fitting_options, table_options
from neuro_aif.cli.fitting_options import MODEL_PANEL, split_items
from neuro_aif.cli.loading import validate_output_paths
from neuro_aif.errors import InputError


def fit_model(
    context: typer.Context,
    task: Annotated[
        str,
        typer.Argument(
            help="A built-in task, such as bandit; a rival such as kalman or binary-hgf, optionally with the task that "
            "reads its table, as in kalman:iowa or kalman:my_task.py; or a file with make_task and priors."
        ),
    ],
    data: Annotated[
        list[str],
        typer.Argument(help="Tables or logs, which may be compressed; or a study's directory or ZIP archive."),
    ],
    participant: table_options.ParticipantOption = None,
    choice: table_options.ChoiceOption = None,
    reward: table_options.RewardOption = None,
    outcome: table_options.OutcomeOption = None,
    block: table_options.BlockOption = None,
    trial: table_options.TrialOption = None,
    keep_order: table_options.KeepOrderOption = False,
    rows: table_options.RowsOption = None,
    file_names: table_options.FileNamesOption = None,
    encoding: table_options.EncodingOption = None,
    forced: table_options.ForcedOption = None,
    offer: table_options.OfferOption = None,
    test: table_options.TestOption = None,
    condition: table_options.ConditionOption = None,
    missing: table_options.MissingOption = None,
    codes: table_options.CodesOption = None,
    amounts: table_options.AmountsOption = None,
    lower: table_options.LowerOption = None,
    wide: Annotated[
        bool,
        table_options.make_table_flag("--wide", "Files have a row per participant, and each file is one variable."),
    ] = False,
    dry_run: Annotated[
        bool, table_options.make_table_flag("--dry-run", "Show how the table was read, and stop.")
    ] = False,
    settings: fitting_options.SetOption = None,
    free: fitting_options.FreeOption = None,
    prior: fitting_options.PriorsOption = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=COLUMN", help="Estimate a value for each level.", rich_help_panel=MODEL_PANEL),
    ] = None,
    scheme: fitting_options.SchemeOption = None,
    times: fitting_options.ReactionTimeOption = None,
    time_unit: fitting_options.ReactionTimeUnitOption = None,
    linear: fitting_options.LinearOption = None,
    missed: Annotated[
        str, typer.Option(help="On a missed trial, 'forget' (counts decay) or 'pause'.", rich_help_panel=MODEL_PANEL)
    ] = "forget",
    hold_out: Annotated[float, typer.Option(help="The fraction of final trials to predict and not fit.")] = 0.0,
    starts: Annotated[int, typer.Option(help="The number of starting points per optimisation.")] = 4,
    covariate: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Test its effect on the parameters. It may be in participants.tsv."),
    ] = None,
    group: Annotated[
        bool, typer.Option("--group", help="Estimate the group's means, and contrast --by levels.")
    ] = False,
    out: Annotated[Path, typer.Option(help="The table of fits.")] = Path("fits.csv"),
    report: Annotated[Path | None, typer.Option(help="The HTML report. Default: beside --out.")] = None,
    split: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Split the report's predictive check by this column.")
    ] = None,
    align: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Align that check on the trials on which this column is true.")
    ] = None,
    align_changes: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Align that check on the changes of this column.")
    ] = None,
    regressors: Annotated[Path | None, typer.Option(help="Also write each trial's regressors, as CSV.")] = None,
    events: Annotated[Path | None, typer.Option(metavar="DIRECTORY", help="Also write BIDS events files.")] = None,
    modulator: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A regressor for --events.")] = None,
    onset: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Choice onsets, for --events.")] = None,
    outcome_onset: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Outcome onsets, for --events.")
    ] = None,
    mcmc: Annotated[Path | None, typer.Option(help="Also sample the posteriors, into this netCDF file.")] = None,
    threads: fitting_options.ThreadsOption = None,
    scheduler: fitting_options.SchedulerOption = None,
) -> None:
    """Fit a task to each participant's choices. Run it again to resume after an interruption."""
    table_arguments = table_options.parse_table_options(locals())

    from neuro_aif import fitting
    from neuro_aif.data.parsing.read_table import read_wide
    from neuro_aif.data.readers.file_discovery import find_paths
    from neuro_aif.data.trials.column_spec import ColumnSpec
    from neuro_aif.data.trials.covariates import collect_covariates
    from neuro_aif.fitting.data_loading import load_dataset
    from neuro_aif.fitting.export.bids_paths import plan_runs, resolve_input_paths
    from neuro_aif.fitting.group.design_matrix import build_design_matrix
    from neuro_aif.fitting.individual.fit import FitOptions, fit_cohort, resolve_model_spec
    from neuro_aif.fitting.model_spec import ModelSpec
    from neuro_aif.fitting.results import save_table, validate_table_format
    from neuro_aif.fitting.validation.trial_grouping import TrialGrouping
    from neuro_aif.run.workers import limit_threads

    context.with_resource(limit_threads(threads))
    report = report or out.with_suffix(".html")
    effects_path = out.with_name(f"{out.stem}_effects.csv") if covariate or group else None
    for path in filter(None, [out, regressors]):
        validate_table_format(path)
    fit_options = FitOptions(starts=starts, hold_out=hold_out, missed=missed)
    responses = fitting_options.parse_responses(times, time_unit, linear)
    model_spec = ModelSpec.from_arguments(
        **fitting_options.build_model_arguments(task, settings, free, prior, scheme, by, responses),
        conditions=split_items(condition),
    )
    if wide and not participant:
        raise InputError("--wide needs --participant, to match the rows of the files.")
    dataset = load_dataset(
        read_wide(data, str(participant), encoding) if wide else data,
        model_spec,
        ColumnSpec.from_options(**table_arguments),
    )
    if not dry_run:
        sources = next(iter(dataset.participants.values())).source
        input_paths = [x.path for x in sources.files] if sources and not wide else list(map(str, find_paths(data)))
        validate_output_paths([task, *data, *input_paths], out, report, regressors, mcmc, effects_path)
    table = collect_covariates(dataset, split_items(covariate)) if covariate else None
    if effects_path:
        build_design_matrix(list(dataset.participants), table, split_items(covariate), "participant")
    source_paths = resolve_input_paths(dataset.participants.values())
    for participant_data in dataset.participants.values() if events else ():
        plan_runs(participant_data, Path(events or "").expanduser(), source_paths, split_items(onset) or "onset")
        for column in [*split_items(onset), *split_items(outcome_onset)]:
            participant_data.get_numbers(column)
    grouping = TrialGrouping(split, align, align_changes)
    if split or align or align_changes:  # raises before the fit, if a column does not suit
        from neuro_aif.plots.predictive import validate_level_count

        validate_level_count(grouping.level_column, grouping.count_levels(list(dataset.participants.values())))
    print(dataset, flush=True)
    if dry_run:
        resolve_model_spec(model_spec, dataset, missed)  # reads the responses, their predictors and the `by` columns
        print(dataset.summarize_participants().reset_index().to_string(index=False))
        return

    from neuro_aif.plots.fit_report import write_report
    from neuro_aif.traces.storage import netcdf

    with fitting_options.show_progress("Fitting", is_resumable=True) as progress:
        fits = fit_cohort(model_spec, dataset, fit_options, out.with_name(f"{out.stem}.kept"), scheduler, progress)
    fits.save(out)
    print(fits)
    effects = None
    if effects_path:
        effects = fitting.group_effects(fits, table, split_items(covariate), participant="participant")
        save_table(effects.table.reset_index(), effects_path)
        print(effects)
    write_report(
        fits,
        report,
        f"{Path(task).stem}, fitted to {Path(data[0]).name}" + " and others" * (len(data) > 1),
        effects,
        grouping,
    )
    if regressors:
        save_table(fitting.regressors(fits), regressors)
    if events:
        onset_columns: dict[str, Any] = {
            "onset": split_items(onset) or "onset",
            "outcome_onset": split_items(outcome_onset),
        }
        fitting.write_events(fits, events, split_items(modulator) or None, **onset_columns)
    if mcmc:
        samples = fitting.sample(fits, client=scheduler)
        netcdf.write_tree(samples, mcmc)
        print(fitting.diagnose(samples).round(3).to_string())
    print("Wrote", ", ".join(str(path) for path in (out, report, effects_path, regressors, events, mcmc) if path))
