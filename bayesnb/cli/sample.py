"""Some rows of a file that is read in chunks."""

import numpy as np
import pandas as pd

_LEAST_ROWS = 200  # however wide they are


class Sample:
    """Rows from the whole file, which may be sorted: those that draw the least random numbers."""

    def __init__(self, most_rows: int, most_cells: float = np.inf, seed: int = 0) -> None:
        self.rows = pd.DataFrame()
        self.num_offered = 0
        self._most = most_rows, most_cells
        self._keys = np.empty(0)
        self._rng = np.random.default_rng(seed)

    def add(self, frame: pd.DataFrame, eligible: np.ndarray | None = None) -> None:
        most_rows, most_cells = self._most
        size = int(min(most_rows, max(most_cells / frame.shape[1], _LEAST_ROWS)))
        offered = np.arange(len(frame)) if eligible is None else np.flatnonzero(eligible)
        keys = np.append(self._keys, self._rng.random(len(offered)))
        least = np.sort(np.argsort(keys)[:size])
        old, new = np.split(least, [np.searchsorted(least, len(self._keys))])
        taken = frame.iloc[offered[new - len(self._keys)]]
        self.rows = pd.concat([self.rows.iloc[old], taken]) if len(old) else taken
        self._keys, self.num_offered = keys[least], self.num_offered + len(offered)
