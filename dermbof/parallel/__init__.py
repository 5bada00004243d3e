"""Parallel execution: locally through joblib, or on a Dask cluster."""

BACKEND_NAMES = ("auto", "threading", "loky")
"""The values of --backend."""
