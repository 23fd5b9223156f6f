"""Every scheme in plain NumPy: one agent, dense arrays, given outcomes and actions.

This shares no numerics with the engine, and is as slow as it is simple. Results have the names of the traces.
"""
