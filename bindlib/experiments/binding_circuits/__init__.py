"""Which heads and MLPs carry each mechanism, and whether one can be removed without the others."""
