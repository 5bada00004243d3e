"""Atomic writes, serialization and output directories."""
