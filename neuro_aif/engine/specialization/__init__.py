"""Partial evaluation of the kernels, for replays that are repeated at many parameter values.

`kernel_tracing` runs the kernels on one recorded trial with symbolic parameters. Loops, index lookups and all that the
data determine are evaluated then, which leaves straight-line `expressions`. The `linker` drops those that no
output depends on, and the `virtual_machine` executes the rest. `ufuncs` and `symbolic_array` turn NumPy's formulas into
expressions too.
"""
