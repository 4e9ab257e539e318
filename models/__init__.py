"""Keras networks, their training and their export."""
