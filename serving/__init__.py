"""Scorers for both engines, the forest, the server and latency measurement."""
