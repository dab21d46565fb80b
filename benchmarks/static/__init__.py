"""What can be known of the kernels with no GPU."""
