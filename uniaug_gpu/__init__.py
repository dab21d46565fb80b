"""Per-image augmentation of whole batches."""
