"""Hyperparameter search, cross-validation and the permutation test."""
