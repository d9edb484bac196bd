"""The ways to get the program's parameters, and their options."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from bayesnb.messages import check_number, check_share, check_whole, listing, quote

VIEW_NAMES = ("linear", "quadratic", "neighbours", "process", "trees", "words")


@dataclass(frozen=True, kw_only=True)
class Point:
    """The classic fit: smoothed frequencies, means and sample variances.

    `alpha` rows are added to each level and `class_alpha` to each class. A variance divides by
    rows - `ddof`, and gains `var_smoothing` times its own column's variance, so units never matter.
    `None` is 1e-9, and a class that is constant in a column takes the variance of the classes that are not.

    >>> bnb.fit(iris, "species", method=bnb.Point(ddof=0)).method.ddof
    0
    """

    alpha: float = 1.0
    class_alpha: float = 0.0
    ddof: float = 1
    var_smoothing: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None or name != "var_smoothing":
                check_number(name, value, least=0)

    @property
    def _smoothing(self) -> float:
        return 1e-9 if self.var_smoothing is None else self.var_smoothing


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


@dataclass(frozen=True, kw_only=True)
class Stacked(Calibrated):
    """The calibrated score and joint views of the columns, pooled by their leave-one-out scores.

    `views` are some of "linear" and "quadratic" (normal classes with one covariance, or one each),
    "neighbours" (a vote of near clusters), "process" (a Gaussian process), "trees" (a forest) and "words"
    (ridge regression on a text or a block of counts). They and all weights are learned on at most `max_rows`
    rows, drawn with `seed`. No cluster, leaf or word of a view stands for fewer than `least_rows` distinct
    rows. With 1, the model and its file keep the training rows.

    >>> method = bnb.Stacked(views=["linear", "trees"], least_rows=5)
    >>> bnb.fit(iris, "species", method=method).predict(iris)[0]
    'setosa'
    """

    views: Sequence[str] = VIEW_NAMES
    max_rows: int = 10_000
    least_rows: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("least_rows", self.least_rows)
        if not isinstance(self.views, list | tuple | set | frozenset):
            raise TypeError(f"views must be a list of names, such as ['linear'], not {quote(self.views)}.")
        if unknown := [name for name in self.views if name not in VIEW_NAMES]:
            raise ValueError(f"There is no view {listing(unknown)}. Choose among {listing(VIEW_NAMES)}.")
        vars(self).update(views=tuple(name for name in VIEW_NAMES if name in self.views))


Method = Point | Posterior | NUTS | SVI | Calibrated | Stacked
METHODS: dict[str, type[Method]] = {
    "point": Point,
    "posterior": Posterior,
    "nuts": NUTS,
    "svi": SVI,
    "calibrated": Calibrated,
    "stacked": Stacked,
}


def as_method(method: str | Method) -> Method:
    """The method of that name, or the method itself."""
    if isinstance(method, Method):
        return method
    if isinstance(method, str) and method in METHODS:
        return METHODS[method]()
    error = ValueError if isinstance(method, str) else TypeError
    raise error(f"Unknown method {quote(method)}. Use {listing(METHODS, 10)}, or an object such as Point().")


def name_of(method: Method) -> str:
    return type(method).__name__.lower()
