"""Binding tasks: their data files, and how they become prompts and tokens."""
