"""Compilation of a rival's loop over trials, so that it evaluates one point of parameter space per SIMD lane."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from neuro_aif.engine.runtime import simd
from neuro_aif.engine.runtime.array_lanes import view_lanes
from neuro_aif.engine.runtime.jit import entry, inlined
from neuro_aif.engine.runtime.simd import WIDTH, Lanes, where
from neuro_aif.engine.runtime.structs import View
from neuro_aif.types import Floats


class LaneKernel:
    """A decorator for `function(parameters, outputs, state, *data)`, which runs one block of trials at WIDTH points.

    `parameters` is read through `select_trial`. The function fills `outputs` (trial, output), and may use `state` as
    scratch memory. Each of their items is Lanes. All points share `data`, so the function may branch on it.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        run_lanes = inlined(function)

        def run_points(parameters: Floats, outputs: Floats, state: Floats, data: tuple) -> None:
            for start in range(0, outputs.shape[2], WIDTH):
                run_lanes(view_lanes(parameters, start), view_lanes(outputs, start), view_lanes(state, 0), *data)

        run_points.__name__ = run_points.__qualname__ = f"{function.__name__}_points"  # its symbol and cache file
        self._run_points = entry(run_points)

    def __call__(
        self, parameters: Sequence[Any], data: tuple[Any, ...], output_count: int, state_count: int = 0
    ) -> Floats:
        """Return the outputs as (output, point, trial), or as (output, trial) if no parameter has a point axis.

        Args:
            parameters: numbers, or arrays that broadcast to (point, trial).
            data: the remaining arguments of the function. The first has one row per trial.
            output_count: the number of outputs per trial.
            state_count: the number of items in `state`.
        """
        shape, trial_count = np.broadcast(*parameters).shape, len(data[0])
        point_count, varies_by_trial = shape[0] if len(shape) == 2 else 1, shape[-1:] not in ((), (1,))
        lane_count = -(-point_count // WIDTH) * WIDTH
        stacked = np.empty((trial_count if varies_by_trial else 1, len(parameters), lane_count))
        for destination, values in zip(stacked[..., :point_count].transpose(1, 2, 0), parameters):
            destination[...] = values
        stacked[..., point_count:] = stacked[..., :1]
        outputs = np.empty((trial_count, output_count, lane_count))
        if trial_count:
            self._run_points(stacked, outputs, np.empty((state_count, WIDTH)), data)
        return outputs[..., :point_count].transpose(1, 2, 0) if len(shape) == 2 else outputs[..., 0].T.copy()


def stack_columns(trial_count: int, *columns: Any) -> Floats:
    """Return `columns`, which are numbers or arrays by trial, as floats with the shape (trial, column)."""
    stacked = np.empty((trial_count, len(columns)))
    for index, values in enumerate(columns):
        stacked[:, index] = values
    return stacked


@inlined
def select_trial(parameters: View, trial: int) -> View:
    """Return the `parameters` of `trial`. They have a single row if none varies by trial."""
    return parameters[trial if len(parameters) > 1 else 0]


@inlined
def exp(x: Lanes) -> Lanes:
    """Return e^`x`. Unlike `simd.exp`, it overflows to infinity and propagates NaN."""
    return where(x < 690, simd.exp(x), x * np.inf)


@inlined
def log_add_exp(a: Lanes, b: Lanes) -> Lanes:
    """Return ln(e^`a` + e^`b`), without overflow."""
    return simd.maximum(a, b) + simd.log(1 + exp(-simd.maximum(a - b, b - a)))
