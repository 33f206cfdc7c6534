"""Can each mechanism be moved alone, by patching a low-rank part of the last token's state? See docs/subspaces.md."""
