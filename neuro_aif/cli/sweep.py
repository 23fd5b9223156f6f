"""`neuro-aif sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from neuro_aif.cli.fitting_options import SchedulerOption, ThreadsOption
from neuro_aif.cli.loading import (
    find_task_factory,
    parse_assignments,
    parse_literal,
    parse_settings,
    validate_output_paths,
)
from neuro_aif.cli.run import DEFAULT_TRIAL_COUNT
from neuro_aif.errors import InputError


def run_sweep(
    task: Annotated[str, typer.Argument(help="A built-in name, or any file that `run` takes.")],
    out: Annotated[Path, typer.Option(help="A .zarr directory to stream to and resume from, or a .nc file.")],
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=A,B,...", help="An axis of the grid. NAME=FIRST:LAST:COUNT spaces values evenly."),
    ] = None,
    table: Annotated[Path | None, typer.Option(help="In place of a grid, a table with a row per point.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A value for all grid points.")
    ] = None,
    trials: Annotated[
        int | None, typer.Option(help="The number of trials.", show_default=str(DEFAULT_TRIAL_COUNT))
    ] = None,
    agents: Annotated[int, typer.Option(help="The number of agents per grid point.")] = 1,
    steps: Annotated[int | None, typer.Option(help="Times per trial, for an open-ended model.")] = None,
    seed: Annotated[int | None, typer.Option(help="By default one is drawn, and saved.")] = None,
    scheme: Annotated[str | None, typer.Option(help="neural, spm or filter.")] = None,
    record: Annotated[str, typer.Option(help="behaviour, beliefs, neural or all.")] = "behaviour",
    threads: ThreadsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Simulate a task over a grid or table of values. The same command again resumes a .zarr."""
    import neuro_aif as na

    if bool(vary) == bool(table):
        raise InputError("Give the values with either --vary NAME=A,B,... or --table FILE.")
    if out.suffix.lower() not in (".zarr", ".nc"):
        raise InputError(f"--out must end in .zarr, to stream to a directory, or in .nc, for one file; got {out}.")
    is_streamed = out.suffix.lower() == ".zarr"
    if not is_streamed:
        validate_output_paths([task, table or task], out)
    grid = {name: _parse_axis_values(name, text) for name, text in parse_assignments(vary, "--vary").items()}
    if len(grid) < len(vary or ()):
        raise InputError("--vary names something twice. List all of its values at once, as NAME=A,B,...")
    traces = na.sweep(
        find_task_factory(task),
        table or grid,
        (1 if steps else DEFAULT_TRIAL_COUNT) if trials is None else trials,
        agents=agents,
        fixed=parse_settings(settings) | ({"scheme": scheme} if scheme else {}),
        steps=steps,
        seed=seed,
        record=record,
        out=out if is_streamed else None,
        client=scheduler,
        threads=threads,
    )
    if not is_streamed:
        na.save(traces, out)
    sizes = list(traces["actions"]["log_probability"].sizes.items())[:-1]
    print(f"Saved {' × '.join(f'{axis} {size:,}' for axis, size in sizes)} to {out}")


def _parse_axis_values(name: str, text: str) -> list[object]:
    """Parse `text`, either A,B,... or FIRST:LAST:COUNT, into the values of the axis `name`."""
    import numpy as np

    from neuro_aif.sweeps.grid import MAX_GRID_POINTS

    if text.count(":") == 2 and "," not in text:
        first, last, count = map(parse_literal, text.split(":"))
        if not (isinstance(first, int | float) and isinstance(last, int | float) and isinstance(count, int)):
            raise InputError(f"--vary takes NAME=FIRST:LAST:COUNT in numbers, such as {name}=0:1:11; got {text!r}.")
        if count > MAX_GRID_POINTS:
            raise InputError(f"--vary {name} has {count:,} values; the limit is {MAX_GRID_POINTS:,}. Use fewer.")
        return [parse_literal(f"{value:.12g}") for value in np.linspace(first, last, max(count, 0))]
    if isinstance(values := parse_literal(f"[{text}]"), list):
        return values
    return [parse_literal(item.strip()) for item in text.split(",")]
