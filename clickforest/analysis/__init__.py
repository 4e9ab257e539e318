"""What a trained model does on held-out rows: metrics, drift and explanations."""
