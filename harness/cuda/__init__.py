"""The CUDA driver, called directly. Nothing here imports torch."""
