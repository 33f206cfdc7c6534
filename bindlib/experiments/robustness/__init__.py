"""Whether a verdict survives other layers, tokens, rows and counts."""
