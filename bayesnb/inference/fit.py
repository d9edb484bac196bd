"""A fit in numbers: what is kept of the rows, and the densities and predictor that follow from it."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import starmap
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Float

from bayesnb.families.belief import Parameters
from bayesnb.families.density import Density, MostlyZeros
from bayesnb.families.levels.dirichlet import ClassPrior
from bayesnb.inference.calibration import Calibration, PoolPosterior
from bayesnb.inference.weights import Weights
from bayesnb.messages import quote
from bayesnb.methods import NUTS, SVI, Method, Point, Posterior
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import plain
from bayesnb.numerics.functions import Array, in_jax, log, namespace
from bayesnb.numerics.pytrees import exportable, label, pytree, register_fields, static
from bayesnb.terms.borrowing import weighted_gain, with_borrowed_tokens, with_borrowing
from bayesnb.terms.predictor import Layout, Predictor
from bayesnb.terms.schema import Schema
from bayesnb.terms.sites import over_draws, parameters_at
from bayesnb.terms.strata.shares import Shares
from bayesnb.terms.term import Term
from bayesnb.terms.views.stack import Stack

AnyBatch = TypeVar("AnyBatch", bound=Batch)

register_fields(Point)  # its numbers can be traced
exportable(jax.tree_util.register_static(Posterior))


@dataclass(frozen=True, eq=False)
class Samples:
    """Draws of the sites that have no closed form, by public name. A point fit has one: the mode."""

    sites: dict[str, Float[np.ndarray, "chains draws ..."]]
    sampler: dict[str, Float[np.ndarray, "chains draws"]]
    derived: tuple[str, ...] = ()  # the sites that are deterministic
    prior: dict[str, Float[np.ndarray, "draws ..."]] = field(default_factory=dict)  # of a user's program
    log_prior: dict[str, Float[np.ndarray, " draws"]] = field(default_factory=dict)  # likewise, at `sites`

    @property
    def shape(self) -> tuple[int, int]:
        chains, draws = next(iter(self.sites.values())).shape[:2]
        return chains, draws

    @property
    def flat(self) -> dict[str, Float[np.ndarray, "draws ..."]]:
        """The chains end to end."""
        return {name: a.reshape(a.shape[0] * a.shape[1], *a.shape[2:]) for name, a in self.sites.items()}


@pytree
class Fit:
    """What both `Model` and `State` hold. Everything else is derived from it, when it is first asked for."""

    method: Method
    class_prior: ClassPrior | None = None  # None for the method's default
    class_counts: Float[Array, " classes"]
    terms: tuple[Term, ...]
    num_columns: int = static()
    calibration: Calibration | None = None
    stack: Stack | None = None  # the stacked method's joint views
    # How many observations a user's weight of 1 counts for, in `class_counts` and the statistics.
    discount: Float[Array, " classes"] | None = None
    weights: Weights | None = label(default=None)  # None if every row counted once
    schema: Schema = label(default=None)
    cells_of_levels: dict[int, Any] | None = label(default=None)  # for the `Layout`, from the encoder
    samples: Samples | None = label(default=None)
    user_program: Callable[..., Any] | None = label(default=None)

    def __getstate__(self) -> dict[str, Any]:
        return {own.name: getattr(self, own.name) for own in fields(self)}

    @property
    def num_classes(self) -> int:
        return len(self.class_counts)

    @property
    def is_point(self) -> bool:
        return isinstance(self.method, Point)

    @property
    def is_sampled(self) -> bool:
        """Whether even the class probabilities and the conjugate blocks are draws."""
        return isinstance(self.method, NUTS | SVI)

    def is_drawn(self, term: Term) -> bool:
        return (self.is_sampled and term.generative) or not term.conjugate

    @property
    def generative_terms(self) -> list[Term]:
        return [term for term in self.terms if term.generative]

    @property
    def gap_terms(self) -> list[Term]:
        """Those that `missing="evidence"` adds."""
        return [term for term in self.terms if term.of_gaps]

    @property
    def shares(self) -> Shares | None:
        """The term of the strata's own column, if there are strata."""
        return next((term for term in self.terms if isinstance(term, Shares)), None)

    @property
    def strata_name(self) -> Any:
        return self.shares and self.schema.names[self.shares.columns[0]]

    @property
    def population(self) -> "Fit":
        """With the same parameters in all strata, whose column is then one like any other."""
        return replace(self, terms=tuple(term.population for term in self.terms)) if self.shares else self

    def refuse_strata(self, member: str, cause: str) -> None:
        if self.shares:
            raise ValueError(f"{member} does not take a model with strata: {cause}.")

    def require_posterior(self, member: str) -> None:
        if self.is_point:
            raise ValueError(
                f'{member} needs a posterior, and this is a point fit. Fit with method="posterior".'
            )

    def checked(self) -> "Fit":
        """Refuse, or warn of, what shows only once all the rows have been counted."""
        for term in self.terms:
            names = self.schema.names[list(term.columns)]
            for block in term.blocks:
                block.check_options(self.method)
            for array in term.statistics.values():
                for place in np.argwhere(~np.isfinite(np.atleast_2d(array.T).T))[:1]:
                    name = quote(names[min(place[1], len(names) - 1)])
                    raise ValueError(
                        f"Column {name} has values so large that their sums overflow. Rescale it."
                    )
            term.check_fit(self.method, names, self.schema.classes)
        return self

    def discounted(self, batch: AnyBatch) -> AnyBatch:
        """The rows with the user's weights turned into observations."""
        if self.discount is None:
            return batch
        factor = self.discount[batch.y] if batch.y.ndim == 1 else batch.y @ self.discount
        unit = None if batch.unit is None else batch.unit * factor
        return replace(batch, weight=batch.weights * factor, unit=unit)

    # The classes

    @cached_property
    def class_scale(self) -> Float[Array, " classes"] | float:
        """What undoes the discount between classes, so that it never moves their balance."""
        return 1.0 if self.discount is None else self.discount.max() / self.discount

    @property
    def class_weights(self) -> Float[Array, " classes"]:
        return self.class_counts * self.class_scale

    @cached_property
    def prior_on_classes(self) -> ClassPrior:
        return self.class_prior or ClassPrior(values=0 * self.class_counts + 1)

    @cached_property
    def posterior_on_classes(self) -> ClassPrior:
        return self.prior_on_classes.update(self.class_weights)

    @property
    def belief_in_classes(self) -> ClassPrior:
        """Its mean is the class probabilities. In a point fit with no class prior, that is `class_alpha`."""
        if isinstance(self.method, Point) and self.class_prior is None:
            return ClassPrior(values=self.class_weights + self.method.class_alpha)
        return self.posterior_on_classes

    @cached_property
    def class_draws(self) -> Float[np.ndarray, "draws classes"] | None:
        """Sampled class probabilities, if there are any."""
        return None if self.samples is None else self.samples.flat.get("class_probs")

    @cached_property
    def class_probs(self) -> Float[Array, " classes"]:
        return (
            self.belief_in_classes.mean
            if self.is_point or self.class_draws is None
            else self.class_draws.mean(0)
        )

    @cached_property
    def offsets(self) -> Float[Array, " classes"]:
        return 0 * self.class_counts if self.calibration is None else self.calibration.offsets

    # The pool

    @property
    def pool(self) -> PoolPosterior | None:
        return None if self.calibration is None else self.calibration.posterior

    def pool_weights(self, blocks: tuple[int, ...] | None) -> Float[Array, " views"]:
        """The weights of these blocks; or with None, of the calibrated score and the joint views."""
        if blocks is None and self.stack is not None:
            return namespace(self.stack.weight).append(self.stack.calibrated_weight, self.stack.weight)
        weights = [term.weight for term in self.terms]
        return namespace(*weights).concatenate(weights)[np.array(blocks)]

    # The densities

    def drawn_parameters(self, term: Term) -> Parameters:
        return parameters_at(term, {} if self.samples is None else self.samples.flat, self.num_classes)

    @cached_property
    def own_densities(self) -> dict[Term, Density]:
        """For each term, what each class makes of its own values: masked, but not weighted."""
        return {term: self._density(term) for term in self.terms}

    def _density(self, term: Term) -> Density:
        if self.is_drawn(term):
            return over_draws(term, self.drawn_parameters(term))
        return term.density(self.method)

    @cached_property
    def borrowing_densities(self) -> dict[Term, Density]:
        """The same, with the other classes' density for a class that has rows but no values."""
        return {term: self._borrowing(term) for term in self.terms}

    def _borrowing(self, term: Term) -> Density:
        if self.user_program is not None:  # it says itself what classes share
            return self.own_densities[term]
        if not self.is_drawn(term) and (lent := with_borrowed_tokens(term, self.class_counts)) is not term:
            return self._density(lent)
        return with_borrowing(term, self.own_densities[term], self.borrowing_rows(term))

    def borrowing_rows(self, term: Term) -> Float[Array, " classes"]:
        """Those that borrow and lend. `class_alpha` asks for Laplace's rule throughout, as Weka has it."""
        if isinstance(self.method, Point) and term.family.reads in ("levels", "parts"):
            return self.class_counts * (self.method.class_alpha == 0)
        return self.class_counts

    def borrows(self, term: Term) -> bool:
        """Whether some class does; under `jit`, whether some class may."""
        return self.borrowing_densities[term] is not self.own_densities[term]

    def borrowed_evidence(self, term: Term, x: Array) -> Float[Array, "rows classes"]:
        """What borrowing adds to the term's weighted score, which is otherwise each class's own."""
        if not self.borrows(term):
            return np.zeros((1, 1))
        own, density = self.own_densities[term], self.borrowing_densities[term]
        x = x if term.reads_counts or not term.sparse else plain(x)
        return weighted_gain(term, density.by_block(x), own.by_block(x), x)

    @cached_property
    def densities(self) -> tuple[Density, ...]:
        """Those, in the form in which each term's cells are best scored."""

        def by_entry(term: Term) -> bool:
            sparse = term.sparse and not (term.family.joint or self.is_drawn(term))
            return sparse and not in_jax(self.class_counts)

        return tuple(MostlyZeros.of(d) if by_entry(t) else d for t, d in self.borrowing_densities.items())

    @cached_property
    def predictor(self) -> Predictor:
        log_prior, densities, uncalibrated = log(self.class_probs), self.densities, None
        if self.user_program is not None:
            log_prior = log(self.class_draws)
        if self.calibration is not None:
            pairs = list(zip(densities, self.terms, strict=True))
            uncalibrated = log_prior, tuple(density.weight * term.generative for density, term in pairs)
            log_prior, densities = log_prior + self.offsets, tuple(t.calibrated(d) for d, t in pairs)
        return Predictor(
            _log_prior=log_prior,
            _densities=densities,
            _uncalibrated=uncalibrated,
            _stack=self.stack,
            _layout=self.layout,
        )

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.terms, self.num_columns, self.cells_of_levels or {})

    @cached_property
    def device_predictor(self) -> Predictor:
        """The predictor in float64 on the device, so that a call moves only its rows."""
        with jax.enable_x64(True):
            return jax.device_put(self.predictor)

    def log_evidence(self) -> Array:
        self.refuse_strata(
            "log_evidence", "each stratum's prior has seen the other strata's rows. Compare models by `loo`"
        )
        return sum(
            (t.log_evidence() for t in self.generative_terms),
            self.prior_on_classes.log_evidence(self.class_weights),
        )

    # Other fits

    def has_shape_of(self, other: "Fit") -> bool:
        """Whether the statistics of both line up."""
        shapes = (
            [(type(t.family), tuple(t.columns), jax.tree.map(np.shape, t.statistics)) for t in fit.terms]
            + jax.tree.map(np.shape, [fit.stack and fit.stack.statistics])
            for fit in (self, other)
        )
        return next(shapes) == next(shapes)

    def each(self, change: Callable[..., Any], *others: "Fit") -> "Fit":
        """With `change(term, *the others' terms)` for each term, and for the joint views as one more."""
        fits = self, *others
        terms = tuple(starmap(change, zip(*(fit.terms for fit in fits), strict=True)))
        return replace(self, terms=terms, stack=self.stack and change(*(fit.stack for fit in fits)))

    def __add__(self, other: "Fit") -> "Fit":
        """With the rows of a fit whose statistics line up."""
        return replace(self.each(operator.add, other), class_counts=self.class_counts + other.class_counts)

    def with_block_weights(self, weights: Float[Array, " blocks"]) -> "Fit":
        """They lie end to end for all terms."""
        starts = np.cumsum([len(term.weight) for term in self.terms[:-1]], dtype=int)
        pairs = zip(self.terms, namespace(weights).split(weights, starts), strict=True)
        return replace(self, terms=tuple(replace(term, weight=own) for term, own in pairs))

    def tempered(self, factor: float) -> "Fit":
        """A calibrated or stacked fit with all its weights and offsets multiplied."""
        calibration = Calibration(offsets=factor * self.offsets)
        return replace(self.each(lambda term: term.scaled(factor)), calibration=calibration)

    def exact(self) -> "Fit":
        """The closed form of the posterior, which NUTS or SVI may only have approximated."""
        return replace(self, method=Posterior(), samples=None) if self.is_sampled else self

    def reweighted(self, factor: Array) -> "Fit":
        """The fit had every row's weight been multiplied."""
        fit = self.each(lambda term: term.reweighted(factor))
        return replace(fit, class_counts=self.class_counts * factor)

    def with_stronger_priors(self, factor: float) -> "Fit":
        """Each conjugate prior counts for `factor` times as many rows, as does a point fit's smoothing."""
        method, on_classes = self.method, self.class_prior if self.is_point else self.prior_on_classes
        alpha = method.alpha if isinstance(method, Point) else 1.0
        if isinstance(method, Point):
            method = replace(method, alpha=alpha * factor, class_alpha=method.class_alpha * factor)
        if on_classes is not None and not on_classes.fixed:
            on_classes = replace(on_classes, values=on_classes.values * factor)
        terms = tuple(term.stronger(factor, alpha) for term in self.terms)
        return replace(self, method=method, class_prior=on_classes, terms=terms)
