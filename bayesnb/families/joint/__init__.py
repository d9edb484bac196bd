"""Families of columns that depend on each other."""
