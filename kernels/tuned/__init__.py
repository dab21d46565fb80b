"""Tuned launch settings on disk."""
