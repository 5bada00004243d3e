"""The workflows from a config to its results: sample preparation, cross-validation, training and external tests."""
