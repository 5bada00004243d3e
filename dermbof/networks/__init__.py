"""Frozen, pretrained networks: checkpoint lookup, input preprocessing, quantization and inference."""
