"""Arithmetic that is written once, and that every back end runs."""
