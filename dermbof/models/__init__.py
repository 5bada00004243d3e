"""Pipelines: the branches that a config describes, their fitting and prediction, and the model file."""
