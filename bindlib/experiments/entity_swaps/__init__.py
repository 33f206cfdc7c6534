"""Patches of the entities' own tokens (§C)."""
