"""Fitted log densities as pytrees: the kernels behind every prediction."""
