"""Decoding and validating image files as upright sRGB arrays, and mask files as boolean arrays."""
