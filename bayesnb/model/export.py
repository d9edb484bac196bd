"""A fit in the form that ArviZ reads."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import jax
import numpy as np
import pandas as pd
import xarray
from jaxtyping import Float
from scipy import special

from bayesnb.families.belief import Parameters
from bayesnb.families.density import Draws
from bayesnb.inference.calibration import PoolPosterior
from bayesnb.inference.draws import Sites, log_prior
from bayesnb.inference.fit import Fit
from bayesnb.inference.held_out import IMPOSSIBLE
from bayesnb.inference.scoring import score
from bayesnb.model.explanations import token_names
from bayesnb.model.requirements import held_out
from bayesnb.model.simulation import (
    describe_sizes,
    draw_in_batches,
    joined,
    replicate,
    replicated_terms,
    site_sizes,
)
from bayesnb.numerics.cells import plain
from bayesnb.numerics.chunks import each_chunk, row_chunks
from bayesnb.numerics.compiling import on_host_too
from bayesnb.numerics.functions import Array, log
from bayesnb.terms.rows import Rows
from bayesnb.terms.sites import over_draws, parameters_at
from bayesnb.terms.strata.shares import Shares
from bayesnb.terms.term import Term

CHAINS = 4  # independent draws, exact or from SVI, are cut into chains because ArviZ's diagnostics want some
NEW = "(new)"  # the stratum that stands for any which training did not see
MODEST_BYTES = 2**29  # what a refusal suggests
SAMPLER_DTYPES = {"diverging": bool, "n_steps": int}  # a model file holds floats alone


def to_arviz(
    fit: Fit,
    classes: pd.Index,
    batch: Rows | None,
    index: pd.Index | None,
    draws: int,
    seed: int,
    predictive: bool,
    max_bytes: int,
) -> Any:
    rng, names = np.random.default_rng(seed), fit.schema.names
    shape = (CHAINS, draws) if fit.samples is None else fit.samples.shape
    if fit.samples is not None and not fit.samples.sampler and shape[1] % CHAINS == 0:
        shape = (CHAINS, shape[1] // CHAINS)
    sizes = site_sizes(fit)
    _check_size(fit, sizes, batch, shape, predictive, max_bytes)
    import arviz

    sites = {
        "posterior": draw_in_batches(fit, rng, shape[0] * shape[1], prior=False),
        "prior": draw_in_batches(fit, rng, shape[1], prior=True),
    }
    axes, labeller = (
        _second_axes(fit, names),
        _Labeller(classes, set(sizes), fit.shares and fit.shares.first.labels),
    )
    groups = {}
    for kind, drawn in sites.items():
        constant = (
            ["class_probs"] if fit.prior_on_classes.fixed and not (fit.user_program or fit.shares) else []
        )
        by_name = {name: values for name, values in drawn.items() if name not in constant}
        groups[kind] = labeller.parameters(by_name, shape if kind == "posterior" else (1, shape[1]), axes)
    pool = _draw_pool(fit, rng, shape[0] * shape[1])
    groups["posterior"] = groups["posterior"].merge(labeller.pool(fit, pool, shape))
    if fit.shares is None:  # a stratum's prior is other rows, and no assumption to be varied
        groups["log_prior"] = labeller.parameters(log_prior(fit, sites["posterior"]), shape, {})
    if fit.samples is not None:
        groups["sample_stats"] = labeller.parameters(
            {k: a.ravel().astype(SAMPLER_DTYPES.get(k, float)) for k, a in fit.samples.sampler.items()},
            shape,
            {},
        )
    if batch is not None and index is not None:
        row = index if index.is_unique and index.nlevels == 1 else pd.RangeIndex(len(index))
        if fit.calibration is None:
            pointwise = joined(_pointwise(fit, batch, sites["posterior"], rng), shape[0] * shape[1])
        else:
            pointwise = {"y": _of_pool(fit, batch, pool)}
        groups["log_likelihood"], observed = labeller.by_row(pointwise, shape, row), {"y": batch.y}
        for kind, drawn in sites.items():
            if predictive and drawn:
                cells, replicas = _replicas(fit, batch, names, drawn, rng)
                chains = shape[0] if kind == "posterior" else 1
                groups[f"{kind}_predictive"] = labeller.by_row(replicas, (chains, shape[1]), row)
                observed |= cells
        groups["observed_data"] = labeller.by_row(observed, (), row)
    tree = xarray.DataTree.from_dict({name: own for name, own in groups.items() if own.data_vars})
    return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree


def _draw_pool(fit: Fit, rng: np.random.Generator, draws: int) -> Sites:
    """The `weights` that are above 0, and the `offsets`. Without a posterior, they stay at the mode."""
    if (pool := fit.pool) is None:
        return {"factor": np.ones(draws), "offsets": np.tile(fit.offsets, (draws, 1))}
    mode = np.append(weights := fit.pool_weights(pool.blocks), fit.offsets)
    free = np.append(weights > 0, np.full(fit.num_classes, pool.has_offsets))
    root, drawn = (
        np.linalg.cholesky(pool.precision[np.ix_(*[np.flatnonzero(free)] * 2)]),
        np.tile(mode, (draws, 1)),
    )
    drawn[:, free] += np.linalg.solve(root.T, rng.normal(size=(len(root), draws))).T
    drawn_weights, offsets = np.split(drawn, [len(weights)], 1)
    along = pool.precision[: len(weights), : len(weights)] @ weights
    factor = 1 + (drawn_weights - weights) @ along / (1 + weights @ along)
    return {"weights": drawn_weights.clip(0), "offsets": offsets, "factor": factor}


def _of_pool(fit: Fit, rows: Rows, pool: Sites) -> Float[np.ndarray, "draws rows"]:
    """log p(y given x) under draws of the pool, each row's moved so that leaving it out gives `Model.loo`.

    A row also helped to choose the views and the prior, which no weighting of these draws could undo.
    """
    log_proba, log_prior = (
        score(fit, rows.x, "log_proba").clip(IMPOSSIBLE),
        log(fit.class_probs).clip(IMPOSSIBLE),
    )
    evidence, result = log_proba - log_prior - fit.offsets, np.empty((len(pool["factor"]), len(rows.y)))
    for some in row_chunks(len(rows.y), pool["offsets"].size, 2**22):
        logits = log_prior + pool["offsets"][:, None] + pool["factor"][:, None, None] * evidence[some]
        result[:, some] = special.log_softmax(logits, 2)[:, np.arange(logits.shape[1]), rows.y[some]]
    return result + held_out(fit, rows) + special.logsumexp(-result, 0, b=1 / len(result))


def _view_names(fit: Fit) -> list[str]:
    """Those of the pool's weights. A column's further views have the numbers that `summary` gives them."""
    if fit.stack is not None and cast(PoolPosterior, fit.pool).blocks is None:
        names = ["calibrated", *(view.name for view in fit.stack.views)]
        return [name if names.count(name) == 1 else f"{name} {j}" for j, name in enumerate(names)]
    seen: Counter[int] = Counter()
    names = []
    for term in fit.terms:
        for block in term.blocks:
            seen[block.columns[0]] += not term.generative
            name = str(fit.schema.names[block.columns[0]])
            names.append(name if term.generative else f"{name} {seen[block.columns[0]]}")
    return [names[j] for j in cast(PoolPosterior, fit.pool).blocks or ()]


def _pointwise(fit: Fit, batch: Rows, sites: Sites, rng: np.random.Generator) -> Iterator[Sites]:
    """For a batch of draws at a time, since scoring copies them."""
    size = sum(a[0].size for a in sites.values()) + len(batch.y)
    for some in row_chunks(len(sites["class_probs"]), size, 2**23):
        pointwise = log_proba_of_labels if fit.shares is None else _within_strata
        yield {"y": pointwise(fit, batch, {name: a[some] for name, a in sites.items()}, rng)}


def _within_strata(fit: Fit, batch: Rows, sites: Sites, rng: np.random.Generator) -> np.ndarray:
    """`log_proba_of_labels`, in which a row has its stratum's parameters."""
    shares = cast(Shares, fit.shares)
    slots, result = shares.slots(batch.x.cells(shares)), np.empty((len(sites["class_probs"]), len(batch.y)))
    plain_fit = replace(fit, terms=tuple(term.population for term in fit.terms if term is not shares))
    for slot in np.unique(slots):
        rows, own = np.flatnonzero(slots == slot), {name: a[:, :, slot] for name, a in sites.items()}
        result[:, rows] = log_proba_of_labels(plain_fit, batch.take(rows), own, rng, flat=True)
    return result


def log_proba_of_labels(
    fit: Fit, batch: Rows, sites: Sites, rng: np.random.Generator, flat: bool = False
) -> Float[np.ndarray, "draws rows"]:
    """log p(y given x, parameters) in the generative model, with the gaps if they are evidence.

    With `flat`, conjugate terms are scored on the host, which suits many small sets of rows.
    """
    terms, log_classes = fit.generative_terms, log(sites["class_probs"])
    scorers = [
        _by_draw(term, parameters_at(term, sites, fit.num_classes), fit.num_classes, flat) for term in terms
    ]
    for term in fit.gap_terms:
        drawn = term.posterior.draw(rng, (len(log_classes), *term.belief_shape(fit.num_classes)))
        terms, scorers = [*terms, term], [*scorers, _by_draw(term, drawn, fit.num_classes)]
    readers = [batch.x.reader(term) for term in terms]
    result = np.empty((len(log_classes), len(batch.y)))

    def run(chunk: slice) -> None:
        scores = (scorer(read(chunk)) for scorer, read in zip(scorers, readers, strict=True))
        joint, y = sum(scores, log_classes[:, None]), batch.y[chunk]
        odds = joint - joint[:, np.arange(len(y)), y, None]
        result[:, chunk] = -np.logaddexp.reduce(odds, axis=2)

    width = fit.num_classes * (len(log_classes) + sum(term.width for term in terms))
    each_chunk(run, row_chunks(len(batch.y), width, 2**23))
    return result


def _by_draw(
    term: Term, parameters: Parameters, num_classes: int, flat: bool = False
) -> Callable[[Array], Float[np.ndarray, "draws rows classes"]]:
    """The term's log likelihood of some rows. Tokens cost only as much as their stored entries."""
    if term.conjugate and (flat or term.reads_counts or not term.generative):
        # Each pair of a draw and a class passes for a class.
        own = term.fitted._point_density(
            {k: a.reshape(-1, *a.shape[2:]) for k, a in parameters.items()}, term.width
        )
        own = own if term.family.joint else own.scaled(term.informative)
        return lambda x: own.on_host(x).reshape(x.shape[0], -1, num_classes).swapaxes(0, 1)
    density = over_draws(term, parameters)
    return lambda x: _evidence(density, plain(x).astype(float))


@on_host_too()
def _evidence(density: Draws, x: Array) -> Array:
    return jax.lax.map(lambda draw: density.at(draw, x).sum(1), density.parameters)


def _replicas(
    fit: Fit, batch: Rows, names: Sequence[Any], sites: Sites, rng: np.random.Generator
) -> tuple[Sites, Sites]:
    columns, observed, batches = replicate(fit, batch, sites, rng)
    keys = [f"{names[column]}.x" for column in columns]
    by_site = (dict(zip(keys, np.moveaxis(tables, 2, 0), strict=True)) for tables in batches)
    return dict(zip(keys, observed.T, strict=True)), joined(by_site, len(sites["class_probs"]))


def _check_size(
    fit: Fit, sizes: dict[str, int], batch: Rows | None, shape: tuple[int, int], predictive: bool, most: int
) -> None:
    """Refuse, before anything is drawn, a result of more than `most` bytes."""
    rows, both = 0 if batch is None else len(batch.y), (shape[0] + 1) * shape[1]  # the prior is one chain
    dense = sum(term.width for term in replicated_terms(fit))
    parts = {f"the parameters: {describe_sizes(sizes)}": sum(sizes.values()) * both}
    parts[f"the log likelihood of {rows:,} rows"] = rows * shape[0] * shape[1]
    parts["the replicas of predictive=True"] = predictive * rows * dense * both
    if (total := 8 * sum(parts.values())) <= most:
        return
    largest, draws = max(parts, key=parts.__getitem__), shape[1] * min(most, MODEST_BYTES) // total
    fewer = f"draws={draws:,}" if fit.samples is None else f"a fit with num_samples={draws:,}"
    ways = [f"{fewer} takes {total * draws / shape[1] / 1e9:.2g} GB"] * (draws > 0)
    ways += ["max_bytes raises the limit", "model.summary() gives intervals without any draws"]
    raise ValueError(
        f"to_arviz would take {total / 1e9:.3g} GB, over the limit of {most / 1e9:.3g} GB. The largest part "
        f"is {largest}. Instead, {'; '.join(ways)}."
    )


def _second_axes(fit: Fit, names: Sequence[Any]) -> dict[str, tuple[str, Sequence[Any]]]:
    """For each block whose sites have an axis after the classes: that axis's name and labels."""
    axes: dict[str, tuple[str, Sequence[Any]]] = {}
    for block in (block for term in fit.generative_terms for block in term.blocks):
        if block.level_labels is not None and not block.wide:
            axes[block.name] = f"{block.name}.level", block.level_labels or (None,)
        elif block.wide:
            axes[block.name] = (
                f"{block.name}.column",
                token_names(block, np.arange(block.width), names).tolist(),
            )
    return axes


class _Labeller:
    """Gives arrays named dimensions, and names that xarray accepts."""

    def __init__(self, classes: pd.Index, public: set[str], strata: Any) -> None:
        self.strata = None if strata is None else _coordinate([*strata, NEW])
        self.classes, self.public = _coordinate(classes), public
        self.names: dict[str, str] = {}

    def _name(self, name: str, others: Any) -> str:
        """xarray refuses a slash, as in km/h."""
        if name not in self.names:
            safe = name.replace("/", "_")
            while safe != name and (safe in others or safe in self.names.values()):
                safe += "_"
            self.names[name] = safe
        return self.names[name]

    def parameters(self, sites: Sites, shape: tuple[int, int], axes: dict[str, Any]) -> xarray.Dataset:
        variables, coords, dims_taken = {}, _counted(shape), {axis for axis, _ in axes.values()}
        for name, values in sites.items():
            safe = self._name(name, sites)
            dims = [f"{safe}_dim_{k}" for k in range(values.ndim - 1)]
            if name in self.public and values.shape[1:2] == (len(self.classes),):
                dims[0], coords["class"] = "class", self.classes
            axis, labels = axes.get(name.rpartition(".")[0], ("", ()))
            at = 1 if self.strata is None else 2
            if self.strata is not None and name in self.public:
                dims[1], coords["stratum"] = "stratum", self.strata
            if axis and name in self.public and values.shape[at + 1 : at + 2] == (len(labels),):
                dims[at] = self._name(axis, dims_taken)
                coords[dims[at]] = _coordinate(labels)
            variables[safe] = (["chain", "draw", *dims], values.reshape(shape + values.shape[1:]))
        return xarray.Dataset(variables, coords)

    def pool(self, fit: Fit, drawn: Sites, shape: tuple[int, int]) -> xarray.Dataset:
        variables, coords = {}, _counted(shape)
        if fit.pool is not None and (used := fit.pool_weights(fit.pool.blocks) > 0).any():
            variables["weights"] = ["chain", "draw", "view"], drawn["weights"][:, used].reshape(*shape, -1)
            coords["view"] = np.array(_view_names(fit))[used]
        if fit.pool is not None and fit.pool.has_offsets:
            variables["offsets"] = ["chain", "draw", "class"], drawn["offsets"].reshape(*shape, -1)
            coords["class"] = self.classes
        return xarray.Dataset(variables, coords)

    def by_row(self, arrays: Sites, shape: tuple[int, ...], row: pd.Index) -> xarray.Dataset:
        dims = [*_counted(shape), "row"]
        variables = {
            self._name(name, arrays): (dims, a.reshape(*shape, len(row))) for name, a in arrays.items()
        }
        return xarray.Dataset(variables, _counted(shape) | {"row": row.to_numpy()})


def _counted(shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    return {dim: np.arange(size) for dim, size in zip(("chain", "draw"), shape, strict=False)}


def _coordinate(labels: Any) -> np.ndarray:
    """Labels of one plain type as they are, and any others as text."""
    labels = list(labels)
    kinds = set(map(type, labels))
    if len(kinds) == 1 and kinds <= {str, int, float, bool}:
        return np.array(labels)
    spelled = [str(label) for label in labels]
    return np.array(spelled if len(set(spelled)) == len(labels) else [repr(label) for label in labels])
