"""Offline searches for launch settings."""
