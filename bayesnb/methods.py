"""The ways to get the program's parameters, and their options."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from bayesnb.messages import listing, quote
from bayesnb.options import check_number, check_share, check_whole


@dataclass(frozen=True, kw_only=True)
class Point:
    """The classic fit: smoothed frequencies, means and sample variances.

    `alpha` rows are added to each level and `class_alpha` to each class. A variance divides by
    rows - `ddof`, and gains `var_smoothing` times its own column's variance, so units never matter.

    >>> bnb.fit(iris, "species", method=bnb.Point(ddof=0)).method.ddof
    0
    """

    alpha: float = 1.0
    class_alpha: float = 0.0
    ddof: float = 1
    var_smoothing: float = 1e-9

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_number(name, value, least=0)


@dataclass(frozen=True, kw_only=True)
class NUTS:
    """NumPyro's No-U-Turn sampler on the whole program. `num_samples` is per chain.

    >>> bnb.NUTS(num_chains=2).num_samples
    1000
    """

    num_warmup: int = 500
    num_samples: int = 1000
    num_chains: int = 4
    seed: int = 0
    target_accept_prob: float = 0.8

    def __post_init__(self) -> None:
        check_whole("num_warmup", self.num_warmup, least=0)
        check_whole("num_samples", self.num_samples, least=4)
        check_whole("num_chains", self.num_chains)
        check_whole("seed", self.seed, least=0)
        check_share("target_accept_prob", self.target_accept_prob)


@dataclass(frozen=True, kw_only=True)
class SVI:
    """NumPyro's variational inference on the whole program, kept as `num_samples` draws.

    `guide` is a class from `numpyro.infer.autoguide`, or any function from a model to such a guide.
    The default is `AutoNormal`.

    >>> from numpyro.infer.autoguide import AutoMultivariateNormal
    >>> method = bnb.SVI(guide=AutoMultivariateNormal, num_steps=5000)
    """

    num_steps: int = 3000
    guide: Callable[..., Any] | None = None
    seed: int = 0
    num_samples: int = 4000

    def __post_init__(self) -> None:
        check_whole("num_steps", self.num_steps)
        check_whole("num_samples", self.num_samples)
        check_whole("seed", self.seed, least=0)
        if self.guide is not None and not callable(self.guide):
            raise TypeError(f"guide must be an autoguide class such as AutoNormal, not {quote(self.guide)}.")


@dataclass(frozen=True, kw_only=True)
class Posterior:
    """The posterior: exact for conjugate families, and sampled by `nuts` for any others.

    >>> bnb.fit(iris, "species", method="posterior").method == bnb.Posterior()
    True
    """

    nuts: NUTS = field(default_factory=NUTS)

    def __post_init__(self) -> None:
        if not isinstance(self.nuts, NUTS):
            raise TypeError(f"nuts must be a bayesnb.NUTS(...), not {quote(self.nuts)}.")


@dataclass(frozen=True, kw_only=True)
class Calibrated:
    """The exact posterior, with families, priors and weights learned from leave-one-out scores.

    They are learned on at most `max_rows` rows, drawn with `seed`; the statistics come from all rows.

    >>> bnb.Calibrated(max_rows=5000).seed
    0
    """

    max_rows: int = 20_000
    seed: int = 0

    def __post_init__(self) -> None:
        check_whole("max_rows", self.max_rows, least=2)
        check_whole("seed", self.seed, least=0)


Method = Point | Posterior | NUTS | SVI | Calibrated
METHODS: dict[str, type[Method]] = {
    "point": Point,
    "posterior": Posterior,
    "nuts": NUTS,
    "svi": SVI,
    "calibrated": Calibrated,
}


def as_method(method: str | Method) -> Method:
    """The method of that name, or the method itself."""
    if isinstance(method, Method):
        return method
    if isinstance(method, str) and method in METHODS:
        return METHODS[method]()
    error = ValueError if isinstance(method, str) else TypeError
    raise error(f"Unknown method {quote(method)}. Use {listing(METHODS)}, or an object such as Point().")


def name_of(method: Method) -> str:
    return type(method).__name__.lower()
