"""Causal questions about a user's own pairs of prompts, from one patch to a whole circuit."""
