"""Whether the mixture predicts the errors that a model makes with no patch."""
