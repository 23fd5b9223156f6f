"""Kernels for the tree search. They are compiled only when a search first runs."""
