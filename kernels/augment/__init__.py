"""Augmentation kernels. Importing this package, or its plain-data modules, needs no Triton."""
