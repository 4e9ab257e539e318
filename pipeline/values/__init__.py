"""Turns raw cells into clean ids, numbers, labels, words, lists and images."""
