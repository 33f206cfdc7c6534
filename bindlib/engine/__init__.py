"""Runs any table of interventions on any Hugging Face decoder."""
