"""The command line. Each command imports its implementation lazily, so that `--help` loads no numeric library."""
