"""What runs in the peers' environments, where clickforest is not installed."""

# DeepCTR and tf.Transform need the same older TensorFlow, and both torch libraries the same torch.
PINS = {
    "catboost": ["catboost==1.2.10"],
    "tensorflow": [
        "apache-beam==2.79.0",
        "deepctr==0.9.4",
        "protobuf==6.33.6",
        "tensorflow==2.21.0",
        "tensorflow-serving-api==2.19.1",
        "tensorflow-transform==1.21.0",
        "tf-keras==2.21.0",
    ],
    "torch": ["deepctr-torch==0.3.0", "fuxictr==2.3.10", "torch==2.13.0"],
    "vowpalwabbit": ["vowpalwabbit==9.11.9"],
}
