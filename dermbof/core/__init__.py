"""Foundations of all other packages: errors, components, hashing, random streams, JIT compilation and serialization."""

THREAD_LIMIT_VARIABLES = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
"""The environment variables that set how many threads a native library starts when it is loaded."""
