"""NumPy fast paths and CUDA graphs. Each gives what the plain PyTorch path gives."""
