"""Dates and times, by the hour, the weekday and the season.

A cell is its place in the calendar, (month · 7 + weekday) · 24 + hour, each counted from 0. That is exact
in float32 too, where seconds since 1970 are not.
"""

import re
import zoneinfo
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesnb.families.base import Support
from bayesnb.families.belief import Parameters
from bayesnb.families.composite import Composite
from bayesnb.families.conjugate import Conjugate
from bayesnb.families.levels import dirichlet
from bayesnb.families.levels.categorical import Lookup
from bayesnb.families.levels.ordinal import LEAST, DirichletMixture, Tilted
from bayesnb.messages import check_number, quote
from bayesnb.numerics.functions import Array, namespace
from bayesnb.numerics.random import Random

# The levels of each field, and its step in a cell.
FIELDS = {"hour": (24, 1), "weekday": (7, 24), "month": (12, 168)}
NUM_CELLS = 24 * 7 * 12
PEAKS, HEIGHTS = np.arange(8) * np.pi / 4, np.array([0.5, 1.0, 2.0])


class SeenLevelsMixture(DirichletMixture):
    """A level that no row has had is equally rare in all classes.

    Otherwise a model of January to June would give every row of July to its smallest class.
    """

    def _evenly(self, parameters: Parameters) -> Parameters:
        seen = dirichlet.mean(self.before[..., 0, :]) > 2 * LEAST
        return {"probs": namespace(seen).where(seen, parameters["probs"], LEAST)}

    def point(self) -> Parameters:
        return self._evenly(super().point())

    def draw(self, rng: Random, size: tuple[int, ...]) -> Parameters:
        return self._evenly(super().draw(rng, size))


class CircularLevels(Tilted):
    """Levels round a circle. A class has the column's shares, or those times a wave with one peak."""

    _belief = SeenLevelsMixture

    def _tilts(self, counts: Array) -> tuple[np.ndarray, Array]:
        angles = np.arange(counts.shape[-1]) * 2 * np.pi / counts.shape[-1]
        waves = np.exp(HEIGHTS[:, None, None] * np.cos(angles - PEAKS[:, None])).reshape(-1, len(angles))
        weights, waves = np.append(len(waves), np.ones(len(waves))), np.vstack([np.ones_like(angles), waves])
        return np.log(weights), dirichlet.mean(counts).clip(LEAST)[..., None, :] * waves.astype(counts.dtype)

    def _point_density(self, parameters: Parameters, width: int) -> Lookup:
        probs = parameters["probs"]
        return Lookup.of(namespace(probs).where(probs > 2 * LEAST, probs, 1))


@dataclass(frozen=True, kw_only=True, repr=False)
class Timestamp(Composite, name="Timestamp"):
    """Dates and times, with the sites `hour_probs`, `weekday_probs` and `month_probs`.

    Each is Dirichlet about the column's shares, or about those times a wave, so that neighbours share
    strength. It counts for 1, 8 or 64 times `strength` rows. An hour, weekday or month that training did not
    see says nothing, and neither does the year. Level 0 is midnight, Monday or January.

    Cells that know their time zone are read on the clocks of `zone`, by default that of the training column.
    Any others are read as they are written.

    >>> days = pd.date_range("2025-01-01", periods=70)
    >>> shop = pd.DataFrame({"day": days, "busy": days.day_of_week >= 5})
    >>> bnb.fit(shop, "busy").predict(pd.DataFrame({"day": ["2025-08-01", "2025-08-02"]})).tolist()
    [False, True]
    """

    zone: str | None = None
    strength: float = 4.0

    reads = "dates"
    strengths = ("strength",)
    _support = Support(lambda x: (x >= 0) & (x < NUM_CELLS), "places in the calendar")

    def __post_init__(self) -> None:
        check_number("strength", self.strength, above=0)
        if self.zone is not None and not _is_zone(self.zone):
            raise ValueError(
                f"zone must name a time zone, such as 'Europe/Paris' or 'UTC+05:30', not {quote(self.zone)}."
            )

    def in_zone(self, zone: str | None) -> Self:
        """For a training column of this zone."""
        return replace(self, zone=self.zone or zone)

    @property
    def pieces(self) -> dict[str, Conjugate]:
        return {
            k: CircularLevels(levels=range(n))._with_options(strength=self.strength)
            for k, (n, _) in FIELDS.items()
        }

    def cut(self, x: Array) -> dict[str, Array]:
        x = self._as_observed(x)
        return {piece: x // step % size for piece, (size, step) in FIELDS.items()}

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return Calendar(parameters)

    def _as_values(self, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Times in 2001, on the clocks of the zone."""
        hour, weekday, month = (own.astype(int) for own in self.cut(cells).values())
        first = (np.datetime64("2001-01") + month.astype("m8[M]")).astype("M8[D]")
        days = (weekday - first.astype(int) - 3) % 7 + 7 * rng.integers(4, size=len(cells))
        return first.astype("M8[s]") + (24 * days + hour).astype("m8[h]")


def _is_zone(name: Any) -> bool:
    try:
        return bool(re.fullmatch(r"UTC([-+]([01]\d|2[0-3]):[0-5]\d)?", name) or zoneinfo.ZoneInfo(name))
    except (TypeError, ValueError, OSError, zoneinfo.ZoneInfoNotFoundError):
        return False


class Calendar(dist.Distribution):
    """Places in the calendar, whose hour, weekday and month are independent."""

    support = dist.constraints.integer_interval(0, NUM_CELLS - 1)  # type: ignore[assignment]
    pytree_data_fields = ("fields",)

    def __init__(self, parameters: Parameters) -> None:
        self.fields = {k: dist.Categorical(parameters[f"{k}_probs"], validate_args=False) for k in FIELDS}
        super().__init__(self.fields["hour"].batch_shape, validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        keys = dict(zip(FIELDS, jax.random.split(key, len(FIELDS)), strict=True))
        return sum(step * self.fields[k].sample(keys[k], sample_shape) for k, (_, step) in FIELDS.items())

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        return sum(self.fields[k].log_prob(jnp.asarray(value) // step % n) for k, (n, step) in FIELDS.items())
