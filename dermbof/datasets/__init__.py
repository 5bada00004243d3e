"""Dataset loading: file discovery, metadata tables, labels, group keys and image decoding."""
