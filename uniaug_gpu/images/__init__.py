"""Images in their callers' forms: Pillow images, `tv_tensors`, and lists of different sizes."""
