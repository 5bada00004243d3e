"""The entry point of `python -m dermbof`."""

from dermbof.cli.main import main

main()
