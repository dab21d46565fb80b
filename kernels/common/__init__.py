"""What all kernels share: op codes, draw tables, launching and tuned settings."""
