"""`neuro-aif recover`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from neuro_aif.cli import fitting_options, table_options
from neuro_aif.cli.loading import run_python_file, validate_output_paths
from neuro_aif.errors import InputError


def run_recovery(
    context: typer.Context,
    tasks: Annotated[list[str], typer.Argument(help="A task, as for `fit`; or several, to recover the model.")],
    people: Annotated[int, typer.Option(help="Participants to simulate from each task's priors.")] = 50,
    trials: Annotated[int | None, typer.Option(help="Trials per participant, 200 by default.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    data: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Simulate this table's design, read as by `fit`.")
    ] = None,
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
    settings: fitting_options.SetOption = None,
    free: fitting_options.FreeOption = None,
    prior: fitting_options.PriorsOption = None,
    scheme: fitting_options.SchemeOption = None,
    times: fitting_options.ReactionTimeOption = None,
    linear: fitting_options.LinearOption = None,
    world: Annotated[
        str | None,
        typer.Option(help="A Python file that defines `world`; or 'task', for the task's default world."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write true and estimated values, or the confusion matrix, as CSV.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Plot the result to this file.")] = None,
    threads: fitting_options.ThreadsOption = None,
    scheduler: fitting_options.SchedulerOption = None,
) -> None:
    """Simulate participants and fit them, to test parameter recovery or model recovery."""
    table_arguments = table_options.parse_table_options(locals())
    if condition:
        table_arguments["conditions"] = fitting_options.split_items(condition)

    from neuro_aif import fitting
    from neuro_aif.data.readers.file_discovery import find_paths
    from neuro_aif.fitting.results import save_table, validate_table_format
    from neuro_aif.plots import fitting as plots
    from neuro_aif.plots.style import save_figure, validate_figure_format
    from neuro_aif.run.workers import limit_threads

    context.with_resource(limit_threads(threads))
    if len(tasks) > 1 and (data or table_arguments):
        raise InputError("A table is for recovering one task's parameters. For several tasks, give --world.")
    validate_output_paths([*tasks, *filter(None, [world]), *(find_paths(data) if data else [])], out, plot)
    if out:
        validate_table_format(out)
    if plot:
        validate_figure_format(plot)
    responses = fitting_options.parse_responses(times, None, linear)
    models = {
        task: fitting_options.build_model_arguments(task, settings, free, prior, scheme, responses=responses)
        for task in tasks
    }
    namespace = run_python_file(world) if world and world.endswith(".py") else {"world": world}
    if "world" not in namespace:
        raise InputError(f"{world} must define `world`.")
    with fitting_options.show_progress("Fitting") as progress:
        design: dict[str, Any] = {
            "people": people,
            "seed": seed,
            "client": scheduler,
            "progress": progress,
        }
        design |= {"world": namespace["world"]} | ({} if trials is None else {"trials": trials})
        if len(tasks) > 1:
            confusion = fitting.recover_models(models, **design)
            table = confusion.reset_index()
            summary, figure = confusion.round(2).to_string(), plots.confusion(confusion)
        else:
            model = models[tasks[0]]
            result = fitting.recover(model.pop("make_task"), **model, **design, data=data or None, **table_arguments)
            table = result.fits.table.join(result.truth.add_suffix("_true"), on="participant")
            summary, figure = repr(result), plots.recovery(result)
    print(summary)
    if out:
        save_table(table, out)
    if plot:
        save_figure(figure, plot)
