"""Decides whether a new version may serve: by its labels, by its fields and by a paired test."""
