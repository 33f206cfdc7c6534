"""The authors' own data, refitted. It runs no model."""
