"""Simulated studies whose true performance is known, for `studies.null`."""
