"""The Triton back end of augmentation."""
