"""The storage reader and writer for `torch.distributed.checkpoint`."""
