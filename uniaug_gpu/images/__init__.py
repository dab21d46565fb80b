"""Getting images to a pipeline: reading files, and keeping different sizes together."""
