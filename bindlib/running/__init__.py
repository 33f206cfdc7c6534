"""Load a model, place it on devices, and run designs on it."""
