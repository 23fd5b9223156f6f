"""The cache key of an entry: a hash of the inputs that determine its machine code.

The key follows the call graph, so it covers each kernel's bytecode and the value of each constant, in whichever
module it is defined. It ignores the text of kernels' comments and docstrings, file paths and timestamps.
"""

import hashlib
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.extending import is_jitted

from neuro_aif.engine.runtime.simd import WIDTH

_LOWERING_FILE_NAMES = ("simd_lowering.py", "struct_lowering.py", "linking.py", "lazy_compilation.py", "array_lanes.py")
# These files define code generation. They are read at import, so that a later edit cannot change this process's keys.
_LOWERING_SOURCES = [Path(__file__).with_name(name).read_bytes() for name in _LOWERING_FILE_NAMES]
_NUMBA_SETTING_NAMES = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT")


def compute_cache_key(entry: Dispatcher, argument_types: Sequence[object], processor: object) -> str:
    """Return the key of `entry` compiled for `argument_types` on `processor` (target triple, CPU name and features)."""
    # Free-threaded and debug builds lay out objects differently. Windows has no sys.abiflags.
    abi = getattr(sys, "abiflags", ""), sysconfig.get_config_var("EXT_SUFFIX")
    versions = sys.version_info[:3], abi, numba.__version__, llvmlite.__version__, np.__version__
    settings = [getattr(numba.config, name) for name in _NUMBA_SETTING_NAMES]
    components = (
        processor,
        versions,
        settings,
        tuple(argument_types),
        WIDTH,
        _LOWERING_SOURCES,
        list(_iter_value_components(entry, (), set())),
    )
    return hashlib.sha256(repr(components).encode()).hexdigest()[:24]


def _iter_value_components(value: Any, names: Sequence[str], visited: set[object]) -> Iterator[object]:
    """Yield the hashed components of a `value` that a kernel references.

    `names` are the globals and attributes that the kernel uses. `visited` holds the kernels and modules seen so far.
    """
    if is_jitted(value):
        yield value.__module__, value.__qualname__
        if value not in visited:
            visited.add(value)
            yield sorted(value.targetoptions.items())
            yield from _iter_function_components(value.py_func, visited)
    elif isinstance(value, ModuleType):
        yield value.__name__
        if (value, names) not in visited:
            visited.add((value, names))
            for name in names:
                if name in vars(value):
                    yield from _iter_value_components(vars(value)[name], names, visited)
    elif isinstance(value, tuple):
        yield len(value), getattr(value, "_fields", None)
        for item in value:
            yield from _iter_value_components(item, names, visited)
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names  # integers from 0 to 255 are operands in co_code, not in co_consts
        yield from _iter_value_components(value.co_consts, names, visited)
    elif callable(value):
        yield getattr(value, "__module__", None), getattr(value, "__name__", None)
    else:
        yield value


def _iter_function_components(function: FunctionType, visited: set[object]) -> Iterator[object]:
    """Yield the hashed components of `function`: its code, constants, defaults, closure and referenced globals."""
    code, names = function.__code__, _list_referenced_names(function.__code__)
    constants = tuple(None if value is function.__doc__ else value for value in code.co_consts)  # without the docstring
    closure_values = tuple(cell.cell_contents for cell in function.__closure__ or ())
    global_values = tuple(function.__globals__.get(name) for name in names)
    yield code.co_varnames
    yield from _iter_value_components(
        (code.replace(co_consts=constants), function.__defaults__, closure_values, global_values), names, visited
    )


def _list_referenced_names(code: CodeType) -> tuple[str, ...]:
    """Return the global and attribute names used by `code` and by the code objects nested in it."""
    nested_names = (_list_referenced_names(value) for value in code.co_consts if isinstance(value, CodeType))
    return sum(nested_names, code.co_names)
