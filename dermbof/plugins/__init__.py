"""User-defined code: discovery, change detection, transfer to worker processes, and error reporting."""
