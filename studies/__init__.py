"""The studies that produce the tables in docs/ and results/. They write metrics only, never an image."""
