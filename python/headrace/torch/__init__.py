"""PyTorch checkpoints in their own formats."""

from headrace.torch._save import save

__all__ = ["save"]
