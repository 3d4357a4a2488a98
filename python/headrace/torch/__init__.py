"""PyTorch checkpoints in their own formats."""
