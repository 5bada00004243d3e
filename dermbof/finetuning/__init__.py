"""Fine-tuning of pretrained networks. Importing any module of this package imports PyTorch."""
