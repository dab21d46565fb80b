"""Timing, result rows and their reports."""
