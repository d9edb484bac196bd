"""Seeded tables for the speed and memory benchmarks."""

import numpy as np
import pandas as pd
import scipy.sparse


def numbers(rows, columns=50, classes=10):
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    x = rng.standard_normal((rows, columns))
    x += rng.normal(0, 0.3, (classes, columns))[y]
    return x, y


def codes(rows, columns=50, classes=10, levels=8):
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    favourite = rng.integers(levels, size=(classes, columns))[y]
    return np.where(
        rng.random((rows, columns)) < 0.1, favourite, rng.integers(levels, size=favourite.shape)
    ), y


def documents(rows=200_000, words=50_000, classes=20, length=100):
    """Word counts by Zipf's law. Each class has its own order for all but the hundred commonest words."""
    rng = np.random.default_rng(0)
    y, lengths = rng.integers(classes, size=rows), rng.poisson(length * rng.gamma(4, 1 / 4, rows))
    row = np.repeat(np.arange(rows, dtype=np.int32), lengths)
    rank = (words ** rng.random(len(row))).astype(np.int32) - 1
    word = np.where(rank < 100, rank, 100 + (rank + 37 * y[row]) % (words - 100)).astype(np.int32)
    return scipy.sparse.csr_matrix((np.ones(len(row), int), (row, word)), (rows, words)), y


def mixed(rows):
    """Ten columns of numbers and ten of strings, with one cell in twenty missing."""
    (x, y), (levels, _) = numbers(rows, 10), codes(rows, 10)
    names = np.array(["north", "south", "east", "west", "up", "down", "left", "right"])
    table = pd.DataFrame(x).add_prefix("number").join(pd.DataFrame(names[levels]).add_prefix("string"))
    return table.mask(np.random.default_rng(1).random(table.shape) < 0.05), y
