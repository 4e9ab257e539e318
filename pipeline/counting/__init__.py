"""Counting features: how often an id or a combination of ids was seen, and with which labels."""
