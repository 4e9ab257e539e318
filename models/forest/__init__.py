"""Fits a forest to a trained network. `serving.forest` scores with it."""
