"""The torch back end: images are grouped by op, and give the same bytes as the kernels."""
