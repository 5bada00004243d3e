"""The Python interface, which the package `dermbof` re-exports. See docs/python.md."""
