"""The plots of each kind of question. Nothing that plans or runs a model imports them."""
