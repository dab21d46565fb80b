"""Augmentation kernels for the CPU, compiled by Numba for the machine's own vector instructions."""
