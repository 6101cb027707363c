"""Video files to PyTorch training batches, on NVDEC or the CPU."""
