"""Attention knockouts (§C)."""
