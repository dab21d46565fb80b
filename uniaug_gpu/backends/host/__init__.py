"""Work on plans that the host does with numpy, in float64 where Pillow uses it."""
