"""From files to batches: decoding, `collate`, the loader and its cache."""
