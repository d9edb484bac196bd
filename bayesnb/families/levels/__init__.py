"""Families of levels."""
