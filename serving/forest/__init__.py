"""Scores rows with a Deep Embedding Forest. `models.forest` fits one."""
