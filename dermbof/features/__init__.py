"""Feature extraction from images and tables, and the sample table that indexes the cached features."""
