"""What feature kinds build on: the embedding table's rows, its vocabularies, TensorFlow ops."""
