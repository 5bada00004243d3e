"""The experiment config: its schema, YAML loading, overrides and parameter grids."""
