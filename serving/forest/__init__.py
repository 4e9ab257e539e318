"""The Deep Embedding Forest: fitting it and scoring with it."""
