"""The `neuro-aif` command. Each command imports what it needs when it runs, so that --help is instant."""

import atexit
import gc
import io
import os
import sys
import warnings

import typer

from neuro_aif.cli import check, compare, explore, fit, plot, recover, run, sweep
from neuro_aif.errors import InputError

GC_THRESHOLD = 500_000  # new container objects between collections; importing the plots creates about 250,000

app = typer.Typer(
    help="Simulate and fit the neural process theory of active inference.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command("run")(run.run_task)
app.command("sweep")(sweep.run_sweep)
app.command("tasks")(run.list_tasks)
app.command("show")(run.show_traces)
app.command("plot")(plot.plot_figure)
app.command("explore")(explore.explore_traces)
app.command("check")(check.check_model)
app.command("fit")(fit.fit_model)
app.command("compare")(compare.compare_models)
app.command("recover")(recover.run_recovery)


def main() -> None:
    # Imports create many long-lived objects. Scanning them for cycles, also at exit, would slow a short command.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)
    # By default each idle OpenBLAS thread busy-waits for 2**28 cycles, after NumPy's import too. This is the exponent.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    os.environ.setdefault("MPLBACKEND", "agg")  # commands write their figures, and open no window
    warnings.formatwarning = lambda message, *_, **__: f"Note: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # redirected on Windows, it has no Greek letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="neuro-aif")
    except OSError as error:
        sys.exit(f"Error: {error.strerror if error.strerror and not error.filename else error}")
    except (InputError, ModuleNotFoundError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: There is not enough memory. Use fewer agents or trials, or a lighter --record.")
