"""What a family is: a prior and a likelihood for a block of columns."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Bool, Float

from bayesnb.families.statistics import Labelled, Moments
from bayesnb.messages import listing
from bayesnb.numerics.functions import Array

Parameters = dict[str, Array]


@dataclasses.dataclass(frozen=True)
class Support:
    """The finite values that a family takes."""

    holds: Callable[[np.ndarray], np.ndarray]
    description: str


class Family(ABC):
    """The distribution of a column within each class. Subclass it and write two methods.

    >>> import numpyro, numpyro.distributions as dist
    >>> class Laplace(bnb.Family):
    ...     def sample_parameters(self, num_classes, num_columns):
    ...         shape = (num_classes, num_columns)
    ...         loc = numpyro.sample("loc", dist.Normal(0, 10).expand(shape).to_event())
    ...         scale = numpyro.sample("scale", dist.HalfNormal(5).expand(shape).to_event())
    ...         return {"loc": loc, "scale": scale}
    ...
    ...     def likelihood(self, parameters):
    ...         return dist.Laplace(parameters["loc"], parameters["scale"])
    >>> bnb.fit(iris[["petal_width", "species"]], "species", families=Laplace()).predict(iris)[0]
    'setosa'
    """

    # Whether moving the cells and the parameter `loc` together leaves the likelihood as it is.
    _located: ClassVar[bool] = False

    @abstractmethod
    def sample_parameters(self, num_classes: int, num_columns: int) -> Parameters:
        """Draw the parameters with `numpyro.sample`, and return them with classes on the first axis."""

    @abstractmethod
    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        """The distribution of the cells. It must broadcast over the parameters' first axis."""

    def _parameters(self, num_classes: int, num_columns: Any) -> Parameters:
        """`sample_parameters`, checked, and with every array given a class and a column axis."""
        parameters = self.sample_parameters(num_classes, num_columns)
        name = f"{type(self).__name__}.sample_parameters"
        if not isinstance(parameters, dict) or not parameters:
            raise TypeError(f"{name} must return a dict of the arrays that `likelihood` needs.")
        if wrong := [key for key, a in parameters.items() if jnp.shape(a)[:1] not in ((), (num_classes,))]:
            raise ValueError(
                f"{name} must put the {num_classes} classes on the first axis of {listing(wrong)}."
            )
        full = {key: jnp.broadcast_to(a, jnp.shape(a) or (num_classes,)) for key, a in parameters.items()}
        return {key: a[:, None] if a.ndim == 1 and num_columns else a for key, a in full.items()}

    def _example(self, num_columns: int, seed: int = 0) -> dist.Distribution:
        """The likelihood of one class at a draw from the prior."""
        return self.likelihood(numpyro.handlers.seed(self._parameters, seed)(1, num_columns))

    def _is_joint(self, num_columns: int) -> bool:
        """Whether the likelihood is one of a whole row of the block, not of each cell."""
        return self._example(num_columns).event_dim > 0

    def _support(self, num_columns: int) -> Support | None:
        """The likelihood's support, unless it moves with the parameters."""
        with jax.enable_x64(True):
            first, second = (self._example(num_columns, seed).support for seed in (0, 1))
        if not all(map(np.array_equal, jax.tree.leaves(first), jax.tree.leaves(second))):
            return None

        def holds(x: np.ndarray) -> np.ndarray:
            with jax.enable_x64(True):
                inside = np.asarray(first(x))
            return (inside | np.isnan(x).any(-1))[:, None] if first.event_dim else inside

        return Support(holds, f"values in {first}")

    def _statistics(self, rows: Labelled) -> Any:
        """What the fit keeps of the rows."""
        return Moments.of(rows)

    def _prior(self, statistics: Any, alpha: float = 1.0) -> Self:
        """This family, with whatever it leaves to the data filled in."""
        return self

    def _informative(self, statistics: Any) -> Bool[Array, "1 columns"] | bool:
        """False for a column from which the family can take no scale."""
        return True

    def _start(self, statistics: Any) -> Parameters:
        """Values of sites from which to begin optimising or sampling."""
        return {}

    def _cells(self, x: Array) -> Array:
        """Cells as the likelihood takes them, with NaN for missing."""
        return x

    def _observe(self, parameters: Parameters, x: Array) -> tuple[dist.Distribution, Array]:
        """The likelihood masked at missing cells, and the cells with a harmless value there."""
        likelihood, cells = self.likelihood(parameters), self._cells(x)
        missing = jnp.isnan(cells).any(-1) if likelihood.event_dim else jnp.isnan(cells)
        blank = missing[..., None] if likelihood.event_dim else missing
        cells = jnp.where(blank, likelihood.support.feasible_like(jnp.zeros_like(cells)), cells)
        return likelihood.mask(~missing), cells.astype(int) if likelihood.support.is_discrete else cells

    def _log_likelihood(self, parameters: Parameters, x: Array) -> Float[Array, "rows classes columns"]:
        """Every class's log likelihood of every cell."""
        with numpyro.validation_enabled(False):
            likelihood, cells = self._observe(parameters, x[:, None])
            missing = jnp.isnan(self._cells(x[:, None]))
            outside = ~likelihood.support(cells) & ~(missing.any(-1) if likelihood.event_dim else missing)
            terms = jnp.where(outside, -jnp.inf, likelihood.log_prob(cells)).astype(x.dtype)
        return terms[..., None] if likelihood.event_dim else terms


class Builtin(Family):
    """A family of this package: a frozen dataclass that can serve many columns at once.

    Once fitted, an option that differs by class or column is an array of (classes or 1, columns, ...).
    With `num_columns=None` the sites have no column axis: the form for one column of the program.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def _with(self, **changes: Any) -> Self:
        """A copy with other options, which may be arrays and are not checked."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def _column(self, position: int) -> Self:
        return self._with(**{k: a[:, position] for k, a in vars(self).items() if isinstance(a, np.ndarray)})

    def _likeness(self) -> Hashable:
        """Columns whose families agree on this are computed together."""
        return id(self)

    def _serving(self, families: Sequence[Self]) -> Self:
        """One family that does the work of these alike ones, a column each."""
        return self

    def _options(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.init}

    def __repr__(self) -> str:
        def spell(value: Any) -> str:
            if isinstance(value, tuple) and len(value) > 6:
                return f"({listing(value, 4)})"
            if isinstance(value, dist.Distribution):
                return f"{type(value).__name__}(...)"
            if isinstance(value, dict):
                return "{" + ", ".join(f"{key!r}: {spell(item)}" for key, item in value.items()) + "}"
            return value.__name__ if isinstance(value, type) else repr(value)

        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        changed = {k: spell(v) for k, v in self._options().items() if spell(v) != spell(defaults[k])}
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in changed.items())})"


def site(name: str, prior: Any, num_classes: int, num_columns: int | None) -> Array:
    """A parameter for each class and column: drawn if `prior` is a distribution, else that constant."""
    shape = (num_classes,) if num_columns is None else (num_classes, num_columns)
    if not isinstance(prior, dist.Distribution):
        return jnp.broadcast_to(prior, shape)
    return numpyro.sample(name, prior.expand(shape).to_event())
