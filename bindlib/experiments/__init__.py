"""The built-in experiments, which are found by being here. None imports another.

One that runs the shared designs is a file. One with a design of its own is a folder, whose `design.py` imports nothing
that draws or analyses, and whose `experiment.py` gives the `EXPERIMENT`.
"""
