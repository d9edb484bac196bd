"""Two-sample tests of new cells against a fit's statistics, each with its population stability index.

They assume no family, so a column that its family fits badly raises no alarm. The training rows are first
weighted to the new rows' class balance: `scale` is what a row of each class then counts for.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special, stats

from bayesnb.families.belief import Moments
from bayesnb.numerics.functions import divide

ByClass = Float[np.ndarray, " classes"]
RARE = 2  # levels that the smaller sample should hold fewer times are tested as one
OTHER_UNIT = 1.5  # the least factor that is called a change of unit


class Shift(NamedTuple):
    change: str
    psi: float
    p_value: float
    detail: str
    is_total: bool = False  # whether no value that the model knows is left


def _rows(counts: ByClass, scale: ByClass) -> float:
    """Kish's effective number."""
    return float(divide((scale @ counts) ** 2, scale**2 @ counts))


def _psi(before: np.ndarray, now: np.ndarray, rows: float) -> float:
    """Half a row keeps an empty level finite."""
    before, now = ((shares + 0.5 / rows) / (1 + 0.5 * len(shares) / rows) for shares in (before, now))
    return float((now - before) @ np.log(now / before))


def of_share(change: str, what: str, before: float, n: float, now: float, m: float) -> Shift:
    """Fisher's exact test that a share of `m` new rows is greater than one of `n` training rows."""
    hits = round(before * n), round(now * m)
    p = stats.hypergeom.sf(hits[1] - 1, round(n) + round(m), sum(hits), round(m)) if now > before else 1
    psi = _psi(np.array([before, 1 - before]), np.array([now, 1 - now]), max(min(n, m), 1))
    return Shift(
        change, psi * (now > before), float(np.nan_to_num(p, nan=1)), f"{now:.1%} {what}", now > 1 - 1e-9
    )


@dataclass(eq=False)
class Levels:
    """Counts of levels or bins. The last is that of all others, which training did not have."""

    before: Float[np.ndarray, "classes levels"]
    labels: list[str]
    now: Float[np.ndarray, " levels+1"] = field(init=False)

    def __post_init__(self) -> None:
        self.now = np.zeros(self.before.shape[1] + 1)

    def add(self, codes: np.ndarray, weight: np.ndarray) -> None:
        """NaN is a missing cell."""
        present = ~np.isnan(codes)
        self.now += np.bincount(codes[present].astype(int) % len(self.now), weight[present], len(self.now))

    def _merged(self, independent: float) -> tuple[np.ndarray, np.ndarray]:
        n, m = self.before.sum(), self.now.sum() * independent
        both = self.before.sum(0) + self.now[:-1] * independent
        is_common = (both * min(n, m) >= RARE * (n + m)) & (self.before.sum(0) > 0)
        before = np.c_[self.before[:, is_common], self.before[:, ~is_common].sum(1)]
        return before, np.append(self.now[:-1][is_common], self.now[np.append(~is_common, True)].sum())

    def shifts(self, scale: ByClass, independent: float) -> Iterator[Shift]:
        """`independent` is the number of independent new rows for each unit of their weight."""
        n, m = _rows(self.before.sum(1), scale), self.now.sum() * independent
        if not n * m:
            return
        counts, seen = self._merged(independent)
        before, now = scale @ counts / (scale @ counts).sum(), seen / seen.sum()
        both = (n * before + m * now) / (n + m)
        g = 2 * (n * special.rel_entr(before, both) + m * special.rel_entr(now, both)).sum()
        p = special.chdtrc(max(np.count_nonzero(both) - 1, 1), max(g, 0))
        was, became = scale @ self.before / (scale @ counts).sum(), self.now[:-1] / seen.sum()
        most = abs(became - was).argmax()
        detail = f"{self.labels[most]} went from {was[most]:.1%} to {became[most]:.1%}"
        yield Shift("values", _psi(before, now, min(n, m)), p, detail)

    def equations(self, independent: float) -> Float[np.ndarray, "equations classes"]:
        """Times `scale`, they are standard normal errors if only the class balance has moved."""
        n, m = self.before.sum(), self.now.sum() * independent
        if not n * m:
            return np.zeros((0, len(self.before)))
        counts, seen = self._merged(independent)
        now, both = seen / seen.sum(), (counts.sum(0) + seen * independent) / (n + m)
        return divide(counts - counts.sum(1, keepdims=True) * now, n * (both * (1 / n + 1 / m)) ** 0.5).T


@dataclass(eq=False)
class Numbers:
    """Means and spreads. Where `before.squares` is NaN, the fit has kept only the means."""

    before: Moments  # of (classes,)
    bounds: tuple[float, float] = (-np.inf, np.inf)  # of the training values
    has_unit: bool = True
    sums: Float[np.ndarray, " 5"] = field(default_factory=lambda: np.zeros(5))  # of powers about `origin`
    origin: float = 0.0
    size: float = 1.0  # the unit of those sums, so that no power overflows

    def add(self, x: np.ndarray, weight: np.ndarray) -> None:
        x, weight = x[~np.isnan(x)], weight[~np.isnan(x)]
        if len(x) and not self.sums[0]:
            self.origin = float(np.median(x))
            self.size = float(np.ptp(x) or abs(self.origin) or 1)
        self.sums += weight @ np.vander(((x - self.origin) / self.size).clip(-1e30, 1e30), 5, increasing=True)

    def _now(self) -> tuple[float, float, float]:
        """The mean, the standard deviation and the kurtosis."""
        _, mean, second, third, fourth = self.sums / self.sums[0]
        variance = max(second - mean**2, 0)
        fourth += -4 * mean * third + 6 * mean**2 * second - 3 * mean**4
        return self.origin + self.size * mean, self.size * variance**0.5, float(divide(fourth, variance**2))

    def _before(self, scale: ByClass) -> tuple[float, float]:
        own = self.before
        pooled = replace(own, count=scale * own.count, squares=scale * np.nan_to_num(own.squares)).pooled()
        sd = np.nan if np.isnan(own.squares).any() else (pooled.squares / pooled.count) ** 0.5
        return float(pooled.mean), float(sd)

    def shifts(self, scale: ByClass, independent: float) -> list[Shift]:
        n, m = _rows(self.before.count, scale), self.sums[0] * independent
        if min(n, m) < 3:
            return []
        (was, old), (mean, sd, kurtosis) = self._before(scale), self._now()
        detail, has_spread = f"mean {was:.4g} to {mean:.4g}", not np.isnan(old)
        detail += f", standard deviation {old:.4g} to {sd:.4g}" * has_spread
        ends = np.nan_to_num(np.abs(np.subtract(self.bounds, was)), posinf=0)
        # The new rows' spread stands in for an unknown one, as if one of them had been extreme.
        old = old if has_spread else np.hypot(sd, ends.max() / m**0.5)
        if not max(old, sd):
            return [] if np.isclose(mean, was, atol=0) else [Shift("values", np.inf, 0.0, detail)]
        with np.errstate(all="ignore"):
            kurtosis = max(kurtosis, 3, ((ends / old) ** 4).sum() / n + 2)
            was, old, mean, sd = np.array([was, old, mean, sd]) / max(old, sd)
            # The index of two normals has a part for the means, and one for the spreads.
            ratio = np.clip((sd / old) ** 2, 1e-12, 1e12) if has_spread else 1.0
            of_means, of_spreads = 2 * (mean - was) ** 2 / (old**2 + sd**2), (ratio + 1 / ratio) / 2 - 1
            # The greater spread serves for both, since a sample that lacks the outliers understates it.
            tests = [(of_means, 2 * special.stdtr(n + m - 2, -abs(mean - was) / (1 / n + 1 / m) ** 0.5))]
            tests.append((of_spreads, _spread_test(ratio, kurtosis, n, m)))
            factor = sd / old
            if (self.bounds[0] >= 0 or self.bounds[1] <= 0) and mean * was > 0:
                # The mean of skewed amounts is nearer to a gamma than to a normal.
                spread, factor = max((old / was) ** 2, (sd / mean) ** 2), mean / was
                tests.append((of_means + of_spreads, _ratio_test(factor, n / spread, m / spread)))
            is_scaled = abs(np.log(sd / old / factor)) < abs(np.log(factor)) / 2 > np.log(OTHER_UNIT) / 2
            is_scaled = self.has_unit and is_scaled and abs(mean - factor * was) < sd / 2
        change, detail = ("unit", f"about {factor:.2g} times: {detail}") if is_scaled else ("values", detail)
        return [Shift(change, psi, 1.0 if np.isnan(p) else p, detail) for psi, p in tests]

    def equations(self, independent: float) -> Float[np.ndarray, "equations classes"]:
        own, n, m = self.before, self.before.count.sum(), self.sums[0] * independent
        if min(n, m) < 3:
            return np.zeros((0, len(own.count)))
        mean, sd, _ = self._now()
        error = np.fmax(sd, self._before(np.ones(len(own.count)))[1]) * (1 / n + 1 / m) ** 0.5
        return divide(own.count / n * (own.mean - mean), error)[None]


def _spread_test(ratio: float, kurtosis: float, n: float, m: float) -> float:
    """Of the new variance over the old. Heavy tails leave each few degrees of freedom."""
    before, now = (n - 1) / (kurtosis - 1), (m - 1) / (kurtosis - 1)
    if 1e-12 < ratio < 1e12:
        return _ratio_test(ratio, before, now)
    # A side that is constant may merely lack the few values that make the other's spread.
    return (n / (n + m)) ** before if ratio < 1 else (m / (n + m)) ** now


def _ratio_test(ratio: float, before: float, now: float) -> float:
    """Two-sided, for the ratio of two gamma variables of one mean, with these shapes."""
    return 2 * min(special.fdtr(2 * now, 2 * before, ratio), special.fdtrc(2 * now, 2 * before, ratio))
