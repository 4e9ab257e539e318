"""Measurements against other tools. Each module runs as `python -m benchmarks.NAME`."""
