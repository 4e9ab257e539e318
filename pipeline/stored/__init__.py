"""The formats of what a run keeps."""
