"""The implementation of each command, from its inputs to its output files. The CLI and the Python API share it."""
