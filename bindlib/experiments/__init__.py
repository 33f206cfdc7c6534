"""The built-in experiments. Each file gives an `EXPERIMENT`, as a plugin does, and is found by being here."""
