"""Diagrams drawn from any model: its graphs, its matrices and its circuit."""
