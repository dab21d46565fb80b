"""Back ends: the Triton kernels, batched torch ops and kornia."""
