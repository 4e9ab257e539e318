"""Raw cells into clean ids, numbers, words, lists and pictures."""
