"""What a family is: a prior and a likelihood for a block of columns, and what follows from any such pair."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import MISSING, dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Bool, Float
from numpyro import handlers

from bayesnb.families.belief import Moments, Parameters, Statistics
from bayesnb.families.marginals import Marginal, can_marginalise
from bayesnb.messages import listing
from bayesnb.methods import Method
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.compiling import quick_jit
from bayesnb.numerics.functions import Array, namespace
from bayesnb.numerics.locking import numpyro_alone
from bayesnb.numerics.pytrees import ByValue, exportable

NAMED: dict[str, type["Family"]] = {}  # the families that model files and specs can name


@dataclasses.dataclass(frozen=True)
class Support:
    """The finite values that a family takes."""

    holds: Callable[[np.ndarray], np.ndarray]
    description: str


ANY_NUMBER = Support(np.isfinite, "numbers")
WHOLE_NUMBERS = Support(lambda x: (x >= 0) & (x == np.floor(x)), "whole numbers of at least 0")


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

    # Or "levels", "counts", "text", "dates" or "gaps"; or "parts", a family for each column.
    reads: ClassVar[str] = "numbers"
    _is_located: ClassVar[bool] = False  # whether moving the cells and `loc` together changes nothing
    _support: Any = None  # a `Support`, where it is known without tracing the likelihood
    _is_ordered: ClassVar[bool] = False  # whether the order of its levels matters
    _takes_sparse: ClassVar[bool] = False  # whether it reads a sparse matrix of numbers as one block
    _option_from_data: ClassVar[str] = ""  # the option, such as `edges`, that rows fill in if it is None

    def __init_subclass__(cls, name: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if name is not None:
            known = NAMED.get(name, cls)  # a notebook may define a class again
            if (known.__module__, known.__qualname__) != (cls.__module__, cls.__qualname__):
                raise ValueError(f"The name {name!r} belongs to {known}. Give {cls.__name__} another.")
            NAMED[name] = cls

    @abstractmethod
    def sample_parameters(self, num_classes: int, num_columns: int) -> Parameters:
        """Draw the parameters with `numpyro.sample`, and return them with classes on the first axis."""

    @abstractmethod
    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        """The distribution of the cells. It must broadcast over the parameters' first axis."""

    # The rest is private: what a `Term` asks of every family, with the answers that suit most.

    @property
    def _has_column_axis(self) -> bool:
        """Whether the sites of a single column keep their column axis."""
        return True

    def _spans_columns(self, num_columns: int, named_together: bool) -> bool:
        """Whether these columns make one block, and not one each."""
        return named_together or is_joint(self, num_columns)

    def _batch_key(self) -> Hashable:
        """Single columns whose families agree on this are computed together; with None, each stands alone."""
        return None

    def _batched(self, families: Sequence[Self], width: int) -> Self:
        """One family that does the work of these alike ones, for `width` cells."""
        return self

    def _with_options(self, **changes: Any) -> Self:
        """A copy with other options, which are not checked."""
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **changes)
        return changed

    def _hyperparameters(self) -> dict[str, Any]:
        """The options that JAX may trace."""
        return {}

    def _check_options(self, name: str, width: int, method: Method) -> None:  # noqa: B027
        """Refuse options that do not suit the block of this name, or the method."""

    # Its cells

    @property
    def _reads_labels(self) -> bool:
        """Whether a cell is found among levels or words, which are then its `_option_from_data`."""
        return self.reads in ("levels", "text")

    @property
    def _reads_counts(self) -> bool:
        return self.reads in ("counts", "text")

    @property
    def _readers(self) -> Sequence["Family | None"]:
        """The families that read its columns: one for each, or one for all. None leaves it to the dtype."""
        return [self]

    def _num_cells(self, num_columns: int) -> int:
        """How many a row has in so many columns."""
        return num_columns

    @property
    def _is_undeclared(self) -> bool:
        """Whether it leaves its levels, edges or words to the rows."""
        return bool(self._option_from_data) and getattr(self, self._option_from_data) is None

    @property
    def _level_labels(self) -> Sequence[Any] | None:
        """Its levels or bins, as a person would name them."""
        return None

    def _marginalises(self, num_columns: int) -> bool:
        """Whether a row's other cells still count when one is missing."""
        return num_columns == 1 or can_marginalise(example(self, num_columns))

    def _as_observed(self, x: Float[Array, "*rows columns"]) -> Array:
        """Cells as the likelihood takes them, with NaN for missing."""
        return x

    @property
    def _has_tails(self) -> bool:
        """Whether a cell can lie ever farther out. A calibrated score then clips it to the training range."""
        return self.reads == "numbers" and self._level_labels is None

    def _as_values(self, cells: np.ndarray, rng: np.random.Generator) -> Any:
        """A column's draws from the likelihood, as a table would hold them."""
        return cells

    # What it keeps of the rows, and takes from that

    def _class_statistics(self, batch: Batch) -> Statistics:
        """What the fit keeps of the rows: arrays of (classes, columns, ...)."""
        return vars(Moments.of(batch))

    def _fitted_to(self, statistics: Statistics) -> Self:
        """This family, with whatever its sites and likelihood leave to the data filled in."""
        return self

    def _informative_columns(self, statistics: Statistics, point: bool) -> Bool[Array, " columns"] | bool:
        """False for a column from which the family, or its `point` fit, can take no scale."""
        return True

    def _num_values(self, statistics: Statistics, width: int) -> Float[Array, "classes columns"] | None:
        """How many each class has had, where the statistics tell; infinity if they tell only of some."""
        counted = [statistics[name] for name in ("count", "counts") if name in statistics]
        arrays = counted[:1] or list(statistics.values())
        if any(array.shape[:2] != (len(arrays[0]), width) for array in arrays):
            return None
        total = sum(abs(array).sum(tuple(range(2, array.ndim))) for array in arrays)
        return total if counted else namespace(total).where(total > 0, np.inf, 0)

    def _constant_cells(self, statistics: Statistics) -> Array:
        """What the columns that are not informative held, where the statistics tell."""
        return np.nan

    def _initial_values(self, statistics: Statistics) -> Parameters:
        """Values of sites from which to begin optimising or sampling."""
        return {}

    def _check_fit(  # noqa: B027
        self, statistics: Statistics, method: Method, names: Sequence[Any], classes: Sequence[Any]
    ) -> None:
        """Refuse, or warn of, what all the rows have shown in the columns of these names."""

    def _shown_parameters(self, parameters: Parameters) -> Parameters:
        """What `summary` lists of some draws."""
        return parameters

    def _telling_columns(self, statistics: Statistics, top: int) -> np.ndarray | None:
        """For `summary`, if it is not to list all columns: the positions of each class's `top` ones."""
        return None

    # What the calibrated method needs

    def _learned_options(self, statistics: Statistics, num_blocks: int) -> list[list[dict[str, Any]]]:
        """Priors to choose among by leave-one-out loss. Each is some changes of options for each block."""
        return []

    def _as_if_new(self, statistics: Statistics, x: Array, taken: np.ndarray, undeclared: bool) -> Array:
        """Training cells, less any level or word that would be unseen without `taken` of its own row."""
        return x


class Options(Family):
    """A family that is a frozen dataclass of options, and takes each column by itself."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def _has_column_axis(self) -> bool:
        return False  # `sample_parameters` then gets None for `num_columns`

    def _spans_columns(self, num_columns: int, named_together: bool) -> bool:
        return False

    def _batch_key(self) -> Hashable:
        return id(self)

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
        changed = {k: spell(v) for k, v in options_of(self).items() if spell(v) != spell(defaults[k])}
        unnamed = {own.name for own in dataclasses.fields(self) if not own.kw_only and own.default is MISSING}
        unnamed -= {name for name in unnamed if isinstance(getattr(self, name), type)}
        options = (text if name in unnamed else f"{name}={text}" for name, text in changed.items())
        return f"{type(self).__name__}({', '.join(options)})"


def options_of(dataclass: Any) -> dict[str, Any]:
    return {
        field.name: getattr(dataclass, field.name) for field in dataclasses.fields(dataclass) if field.init
    }


def cell_support(family: Family, num_columns: int) -> Support | None:
    """The likelihood's support, unless it moves with the parameters or holds every number."""
    if family._support is not None:
        return None if family._support is ANY_NUMBER else family._support
    with jax.enable_x64(True):
        first, second = (example(family, num_columns, at).support for at in (0.0, 1.0))
    if not all(map(np.array_equal, jax.tree.leaves(first), jax.tree.leaves(second))):
        return None

    def holds(x: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True):
            inside = np.asarray(first(x))
        return (inside | np.isnan(x).any(-1))[:, None] if first.event_dim else inside

    return Support(holds, f"values in {first}")


def is_joint(family: Family, num_columns: int) -> bool:
    """Whether the likelihood is one of a whole row of the block, not of each cell."""
    return family._support is None and example(family, num_columns).event_dim > 0


def site_shape(num_classes: int, num_columns: int | None) -> tuple[int, ...]:
    return (num_classes,) if num_columns is None else (num_classes, num_columns)


def site(name: str, prior: Any, shape: tuple[int, ...]) -> Array:
    """A parameter for each class and column: drawn if `prior` is a distribution, else that constant."""
    if not isinstance(prior, dist.Distribution):
        return jnp.broadcast_to(prior, shape)
    return numpyro.sample(name, prior.expand(shape).to_event())


def parameters_of(family: Family, num_classes: int, num_columns: Any) -> Parameters:
    """`sample_parameters`, checked, and with every array given a class and a column axis."""
    parameters = family.sample_parameters(num_classes, num_columns)
    name = f"{type(family).__name__}.sample_parameters"
    if not isinstance(parameters, dict) or not parameters:
        raise TypeError(f"{name} must return a dict of the arrays that `likelihood` needs.")
    if wrong := [key for key, a in parameters.items() if jnp.shape(a)[:1] not in ((), (num_classes,))]:
        raise ValueError(f"{name} must put the {num_classes} classes on the first axis of {listing(wrong)}.")
    full = {key: jnp.broadcast_to(a, jnp.shape(a) or (num_classes,)) for key, a in parameters.items()}
    return {key: a[:, None] if a.ndim == 1 and num_columns else a for key, a in full.items()}


def example(family: Family, num_columns: int, at: float = 0.0, num_classes: int = 1) -> dist.Distribution:
    """The likelihood where every parameter is `at` in unconstrained coordinates."""

    def value(site: dict[str, Any]) -> Array | None:
        if site["type"] != "sample":
            return None
        to_support = dist.biject_to(site["fn"].support)
        return to_support(
            jnp.full(to_support.inverse_shape(site["fn"].shape(site["kwargs"]["sample_shape"])), at)
        )

    with numpyro_alone(), handlers.block(), handlers.substitute(substitute_fn=value):
        return family.likelihood(parameters_of(family, num_classes, num_columns))


class _Observed(dist.MaskedDistribution):
    """A value outside the support is impossible, whether or not NumPyro validates."""

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        return jnp.where(self.support(value) | ~self._mask, super().log_prob(value), -jnp.inf)


def observe(likelihood: dist.Distribution, cells: Array) -> tuple[dist.Distribution, Array]:
    """The likelihood of the cells that are present, and the cells with a harmless value for the others."""
    missing = jnp.isnan(cells)
    if not likelihood.event_dim:
        observed = _Observed(likelihood, ~missing)
    elif can_marginalise(likelihood):
        observed = _Observed(Marginal(likelihood, ~missing), ~missing.all(-1))
    else:
        missing = missing.any(-1, keepdims=True)
        observed = _Observed(likelihood, ~missing[..., 0])
    cells = jnp.where(missing, likelihood.support.feasible_like(jnp.zeros_like(cells)), cells)
    return observed, cells.astype(int) if likelihood.support.is_discrete else cells


def flatten(family: Family) -> tuple[list[Any], ByValue]:
    """A family as a pytree has its hyperparameters for leaves."""
    numbers = family._hyperparameters()
    return [numbers], ByValue(family._with_options(**dict.fromkeys(numbers)) if numbers else family)


def unflatten(rest: ByValue, leaves: Any) -> Any:
    return rest.value._with_options(**leaves[0]) if leaves[0] else rest.value


@dataclass(frozen=True, eq=False)
class LogLikelihood:
    """Every class's log likelihood of every cell, as a function that is a pytree."""

    family: Family

    def __call__(self, parameters: Parameters, x: Array) -> Float[Array, "rows classes columns"]:
        with numpyro_alone():
            likelihood, given = self.family.likelihood(parameters), self.family._as_observed(x)[:, None]
            observed, cells = observe(likelihood, given)
            terms = observed.log_prob(cells)
        return (terms[..., None] if likelihood.event_dim else terms).astype(x.dtype)


jax.tree_util.register_pytree_node(
    LogLikelihood, lambda it: flatten(it.family), lambda *parts: LogLikelihood(unflatten(*parts))
)
exportable(LogLikelihood)


@numpyro_alone()
def _sample(of: LogLikelihood, parameters: Parameters, seed: Array) -> Array:
    return of.family.likelihood(parameters).sample(jax.random.key(seed))


_sample_few, _sample_many = quick_jit(_sample), jax.jit(_sample)


def draw_from(
    family: Family, parameters: Parameters, draw: np.ndarray, y: np.ndarray, rng: np.random.Generator
) -> Float[np.ndarray, "rows columns"]:
    """A row for each pair of a draw and a class, as the likelihood gives it: codes for levels and bins."""
    parts, size = [], max(a[0, 0].size for a in parameters.values())
    run = _sample_many if len(y) * size > 2**21 else _sample_few
    with jax.enable_x64(True):
        for rows in row_chunks(len(y), size, 2**22):
            own = {name: a[draw[rows] % len(a), y[rows] % a.shape[1]] for name, a in parameters.items()}
            parts.append(np.asarray(run(LogLikelihood(family), own, rng.integers(2**63)), float))
    return np.concatenate(parts)
