"""Encodings that are fitted to labels."""
