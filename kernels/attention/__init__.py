"""Fused masked attention. `layout` and `settings` can be imported without Triton."""
