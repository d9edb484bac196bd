"""Any family's sites and likelihood, checked and masked at missing cells."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Float
from numpyro import handlers

from bayesnb.families.marginals import Marginal, can_marginalise
from bayesnb.messages import listing
from bayesnb.numerics.functions import Array
from bayesnb.numerics.locking import numpyro_alone
from bayesnb.numerics.pytrees import ByValue

if TYPE_CHECKING:
    from bayesnb.families.base import Family

Parameters = dict[str, Array]


def parameters_of(family: "Family", num_classes: int, num_columns: Any) -> Parameters:
    """`sample_parameters`, checked, and with every array given a class and a column axis."""
    parameters = family.sample_parameters(num_classes, num_columns)
    name = f"{type(family).__name__}.sample_parameters"
    if not isinstance(parameters, dict) or not parameters:
        raise TypeError(f"{name} must return a dict of the arrays that `likelihood` needs.")
    if wrong := [key for key, a in parameters.items() if jnp.shape(a)[:1] not in ((), (num_classes,))]:
        raise ValueError(f"{name} must put the {num_classes} classes on the first axis of {listing(wrong)}.")
    full = {key: jnp.broadcast_to(a, jnp.shape(a) or (num_classes,)) for key, a in parameters.items()}
    return {key: a[:, None] if a.ndim == 1 and num_columns else a for key, a in full.items()}


def example(family: "Family", num_columns: int, at: float = 0.0, num_classes: int = 1) -> dist.Distribution:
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


def observe(likelihood: dist.Distribution, cells: Array) -> tuple[dist.Distribution, Array]:
    """The likelihood of the cells that are present, and the cells with a harmless value for the others."""
    missing = jnp.isnan(cells)
    if likelihood.event_dim and can_marginalise(likelihood):
        masked = Marginal(likelihood, ~missing)
    else:
        missing = missing.any(-1, keepdims=True) if likelihood.event_dim else missing
        masked = likelihood.mask(~missing[..., 0] if likelihood.event_dim else ~missing)
    cells = jnp.where(missing, likelihood.support.feasible_like(jnp.zeros_like(cells)), cells)
    return masked, cells.astype(int) if likelihood.support.is_discrete else cells


def flatten(family: "Family") -> tuple[list[Any], ByValue]:
    """A family as a pytree has its hyperparameters for leaves."""
    numbers = family.hyperparameters()
    return [numbers], ByValue(family.with_options(**dict.fromkeys(numbers)) if numbers else family)


def unflatten(rest: ByValue, leaves: Any) -> Any:
    return rest.value.with_options(**leaves[0]) if leaves[0] else rest.value


@dataclass(frozen=True, eq=False)
class LogLikelihood:
    """Every class's log likelihood of every cell, as a function that is a pytree."""

    family: "Family"

    def __call__(self, parameters: Parameters, x: Array) -> Float[Array, "rows classes columns"]:
        with numpyro_alone():
            likelihood, given = self.family.likelihood(parameters), self.family.as_observed(x)[:, None]
            masked, cells = observe(likelihood, given)
            missing = jnp.isnan(given).all(-1) if likelihood.event_dim else jnp.isnan(given)
            terms = jnp.where(likelihood.support(cells) | missing, masked.log_prob(cells), -jnp.inf)
        return (terms[..., None] if likelihood.event_dim else terms).astype(x.dtype)


jax.tree_util.register_pytree_node(
    LogLikelihood, lambda it: flatten(it.family), lambda *parts: LogLikelihood(unflatten(*parts))
)
