"""Clean columns into table rows: by Arrow, by TensorFlow ops, and by the compiled row encoder."""
