"""The count tower: a small network on the counting features, beside the model's own network."""
