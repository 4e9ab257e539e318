"""Tasks and their metrics, and a linear model that needs no more than those."""
