"""The commands `run`, `tasks` and `show`."""

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neuro_aif.cli.fitting_options import ThreadsOption
from neuro_aif.cli.loading import load_task, parse_settings, validate_output_paths
from neuro_aif.errors import InputError

if TYPE_CHECKING:
    from xarray import DataTree

DEFAULT_TRIAL_COUNT = 32


def run_task(
    task: Annotated[str, typer.Argument(help="A built-in name, a Python file, an SPM .mat file or saved traces.")],
    trials: Annotated[
        int | None, typer.Option(help="The number of trials.", show_default=str(DEFAULT_TRIAL_COUNT))
    ] = None,
    agents: Annotated[int | None, typer.Option(help="The number of independent agents.")] = None,
    steps: Annotated[int | None, typer.Option(help="Times per trial, for an open-ended model.")] = None,
    seed: Annotated[int | None, typer.Option(help="By default one is drawn, and saved.")] = None,
    scheme: Annotated[str | None, typer.Option(help="neural, spm or filter.")] = None,
    record: Annotated[str | None, typer.Option(help="behaviour, beliefs, neural (the default) or all.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Set a task's setting, or a parameter.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Save the traces as netCDF, or to a .mat as SPM's struct.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Save an overview to this PNG, SVG or PDF file.")] = None,
    threads: ThreadsOption = None,
    compare_schemes: Annotated[
        bool, typer.Option("--compare-schemes", help="Show where the schemes disagree on these trials.")
    ] = False,
) -> None:
    """Simulate a task, and save its traces and a figure."""
    import neuro_aif as na
    from neuro_aif.traces.storage.api import validate_suffix
    from neuro_aif.traces.summary import summarise_traces

    validate_output_paths([task], out, plot)
    if plot:
        from neuro_aif.plots.style import validate_figure_format

        validate_figure_format(plot)
    writes_struct = out is not None and out.suffix.lower() == ".mat"
    if out and not writes_struct:
        validate_suffix(out)
    if writes_struct and (steps or (agents or 1) > 1):
        raise InputError("SPM's struct holds one agent's trials of a fixed length. Leave out --agents and --steps.")
    overrides = parse_settings(settings) | ({"scheme": scheme} if scheme else {})
    suffix = Path(task).suffix.lower()
    is_saved = suffix in (".nc", ".nc4", ".h5")
    options: Any = {"agents": agents, "steps": steps, "seed": seed, "record": record or "neural", "threads": threads}
    if suffix == ".mat":
        traces = _run_struct(task, overrides, trials, options)
    elif is_saved and trials is agents is steps is seed is None:
        traces = na.rerun(na.load(task), record=record, **overrides)
    elif is_saved:
        traces = _run_saved_task(task, overrides, options | {"trials": trials, "record": record})
    else:
        default_trial_count = 1 if steps else DEFAULT_TRIAL_COUNT
        traces = na.simulate(load_task(task, overrides), default_trial_count if trials is None else trials, **options)
    if out:
        (na.write_spm if writes_struct else na.save)(traces, out)
    print(summarise_traces(traces))
    if out:
        print(f"Saved the traces to {out}")
    if plot:
        na.plots.save_figure(na.plots.overview(traces), plot)
        print(f"Saved the figure to {plot}")
    if compare_schemes:
        print(na.compare_schemes(traces))
    elif not out and not plot:
        print("Nothing was saved. Add --out traces.nc or --plot figure.png.")


def _run_saved_task(path: str, overrides: dict[str, Any], options: dict[str, Any]) -> DataTree:
    """Simulate the task saved at `path`. Each of `options` that is None takes its saved value, except the seed."""
    import neuro_aif as na
    from neuro_aif.traces.metadata import read_settings, read_tasks, squeeze_sweep

    saved_traces = squeeze_sweep(na.load(path), "to run again")
    settings, tasks = read_settings(saved_traces), [task.replace(**overrides) for task in read_tasks(saved_traces)]
    saved_options = {name: settings[name] for name in ("trials", "steps", "record")}
    saved_options["agents"] = settings["agents"] and range(*settings["agents"])
    explicit_options = {name: value for name, value in options.items() if value is not None}
    return na.simulate(tasks if len(tasks) > 1 else tasks[0], **saved_options | explicit_options)


def _run_struct(path: str, overrides: dict[str, Any], trials: int | None, options: dict[str, Any]) -> DataTree:
    """Simulate the SPM struct at `path`. For a struct array or a replay, `trials` defaults to the element count."""
    from neuro_aif.io.import_warnings import warn_import_notes
    from neuro_aif.io.spm.reader import import_spm
    from neuro_aif.model.task_factory import make_tasks
    from neuro_aif.run.simulation import simulate

    force_stored_values = overrides.pop("given", True)
    import_options = {name: overrides.pop(name, None) for name in ("variable", "solver", "options")}
    imported = import_spm(path, **import_options, given=force_stored_values)
    warn_import_notes(path, imported.notes)
    element_count, is_replay = len(imported.trials), imported.is_solved and force_stored_values
    if trials is None:
        trials = element_count if element_count > 1 or is_replay else DEFAULT_TRIAL_COUNT
    if trials > element_count and (is_replay or isinstance(imported.task.world, tuple)):
        hint = (
            ", or add --set given=false to simulate its model without the stored values" if force_stored_values else ""
        )
        raise InputError(
            f"{path} defines only {element_count} trial{'s' * (element_count > 1)}. Reduce --trials{hint}."
        )
    traces = simulate(next(make_tasks(lambda: imported.task, [overrides])), trials, **options)
    if is_replay and not overrides:
        warn_import_notes(path, imported.describe_differences(traces.isel(agent=0, missing_dims="ignore")))
    return traces


def list_tasks() -> None:
    """List the built-in tasks, with the settings that --set can change."""
    from neuro_aif.tasks import BUILT_IN

    for name, make_task in BUILT_IN.items():
        settings = ", ".join(f"{p.name}={p.default!r}" for p in inspect.signature(make_task).parameters.values())
        print(f"{name}\n    {(inspect.getdoc(make_task) or '').splitlines()[0]}\n    {settings}")


def show_traces(file: Annotated[Path, typer.Argument(help="Saved traces.")]) -> None:
    """Describe saved traces: the task, a summary of the results, and every variable."""
    import neuro_aif as na
    from neuro_aif.traces.summary import format_variable_list, summarise_traces

    traces = na.load(file)
    print(na.task_of(traces), summarise_traces(traces), format_variable_list(traces), sep="\n\n")
