"""Class probabilities under parameters drawn given the training data and the row itself.

The model is generative, so a new row tells something about the parameters. Each draw first picks the
row's class from the predictive, then draws the parameters as if the row had joined that class. The mean
of the resulting probabilities is the predictive exactly; that of plain posterior draws is not.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Float
from scipy import special
from threadpoolctl import threadpool_limits

from bayesnb.blocks import Group
from bayesnb.densities.sparse import damper
from bayesnb.families import dirichlet
from bayesnb.families.conjugate import Scorer
from bayesnb.families.tokens import TokenFamily
from bayesnb.inference.fit import Fit
from bayesnb.inference.rows import Source
from bayesnb.inference.scoring import FEW_DRAWS, warn_of_few_draws
from bayesnb.numerics.cells import padded_width, plain
from bayesnb.numerics.chunks import map_chunks, row_chunks
from bayesnb.numerics.functions import Array, log, weigh

Result = TypeVar("Result")
Scores = Float[np.ndarray, "classes rows draws"]


def map_conditioned(
    reduce: Callable[[slice, Scores], Result],
    fit: Fit,
    source: Source,
    proba: Float[np.ndarray, "rows classes"],
    draws: int,
    seed: int,
) -> list[Result]:
    """`reduce(rows, scores)` for each chunk of rows. `proba` is the predictive.

    The scores are log probabilities less those of each draw's best class, and `reduce` may overwrite them.
    """
    rng = np.random.default_rng(seed)
    strata = (rng.permutation(draws) + rng.random(draws)) / draws
    readers = [source.reader(group) for group in fit.groups]
    scorers = [None if fit.is_drawn(group) else _exact(group, rng, draws) for group in fit.groups]
    class_term = _class_term(fit, rng, draws)
    chunks = _chunks(fit, source, draws)
    size = padded_width(chunks[0].stop) if chunks[0].stop > 8 else chunks[0].stop  # each size compiles

    def run(rows: slice) -> tuple[Result, int]:
        rng, cells = np.random.default_rng([seed, rows.start]), [read(rows) for read in readers]
        chosen = (proba[rows].cumsum(1)[:, :-1, None] <= strata).sum(1)
        score, effective = class_term(chosen), np.full(len(chosen), np.inf)
        for scorer, x in zip(scorers, cells, strict=True):
            if scorer is not None:
                score += scorer(x, chosen, rng)
        for weight, table in _stored(fit, cells, size):
            picked, counting = _resample(table, chosen, rng)
            score += weigh(weight, picked)
            effective = np.minimum(effective, counting[np.arange(len(chosen)), proba[rows].argmax(1)])
        return reduce(rows, _below_best(score, proba[rows])), int((effective < FEW_DRAWS).sum())

    with threadpool_limits(1, "blas") if len(chunks) > 1 else nullcontext():  # the chunks fill the cores
        results = list(map_chunks(run, chunks))
    warn_of_few_draws(sum(starved for _, starved in results))
    return [result for result, _ in results]


def _exact(group: Group, rng: np.random.Generator, draws: int) -> Scorer:
    if isinstance(group.family, TokenFamily):
        tokens, damping = group.posterior._conditioned(rng, draws, group.weights), group.first.damping
        return lambda x, chosen, rng: tokens(x, chosen, rng) * damper(x, damping)
    scorer = group.posterior._conditioned(rng, draws, group.weights * group.informative)
    return lambda x, chosen, rng: scorer(plain(x), chosen, rng)


def _class_term(fit: Fit, rng: np.random.Generator, draws: int) -> Callable[[np.ndarray], np.ndarray]:
    classes, offsets = fit.posterior_on_classes, np.reshape(fit.offsets, (-1, 1))
    if fit.class_draws is not None:  # `_stored` has them
        without = with_row = np.zeros((fit.num_classes, draws))
    elif classes.fixed:
        without = with_row = np.tile(log(classes.values)[:, None] + offsets, draws)
    else:
        gammas, extra = dirichlet.gamma_draws(rng, classes.values, draws)
        without, with_row = gammas + offsets, np.logaddexp(gammas, extra) + offsets

    def term(chosen: np.ndarray) -> np.ndarray:
        score = np.repeat(without[:, None], len(chosen), 1)
        np.put_along_axis(score, chosen[None], with_row[chosen, np.arange(draws)][None], 0)
        return score

    return term


@jax.jit
def _each_draw(density: Any, x: Array) -> Float[Array, "blocks rows classes draws"]:
    return jax.lax.map(lambda draw: density.at(draw, x), density.parameters).transpose(2, 1, 3, 0)


def _stored(
    fit: Fit, cells: list[Array], size: int
) -> Iterator[tuple[float, Float[np.ndarray, "rows classes draws"]]]:
    """For each independent set of stored draws: its weight, and its log likelihood under each draw."""
    count, tables = cells[0].shape[0], list[tuple[float, np.ndarray]]()
    if fit.class_draws is not None:
        tables.append((1.0, np.broadcast_to(log(fit.class_draws).T, (count, *fit.class_draws.shape[::-1]))))
    for group, density, x in zip(fit.groups, fit.densities, cells, strict=True):
        if fit.is_drawn(group):
            padded = np.pad(plain(x).astype(float), ((0, size - count), (0, 0)))
            tables += zip(group.weights, np.asarray(_each_draw(density, padded))[:, :count], strict=True)
    if fit.user_program is not None:  # its blocks may depend on each other
        tables = [(1.0, np.asarray(sum(table for _, table in tables)))]
    return iter(tables)


def _resample(
    table: np.ndarray, chosen: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Pick stored draws in proportion to their likelihood in the chosen class, and count effective ones."""
    num_rows, num_classes, stored = table.shape
    shares = special.softmax(np.maximum(table, -1e300), axis=2)
    # All rows' and classes' distribution functions, end to end, for one search.
    ladder = shares.reshape(-1, stored).cumsum(1).clip(0, 1) + np.arange(num_rows * num_classes)[:, None]
    rung = np.arange(num_rows)[:, None] * num_classes + chosen
    picks = (np.searchsorted(ladder.ravel(), rung + rng.random(chosen.shape)) - rung * stored).clip(
        0, stored - 1
    )
    effective = 1 / (shares**2).sum(2) if stored > 1 else np.full((num_rows, num_classes), np.inf)
    return np.take_along_axis(table, picks[:, None], 2).swapaxes(0, 1), effective


def _below_best(score: np.ndarray, otherwise: np.ndarray) -> Scores:
    best = score.max(0)
    if (impossible := ~np.isfinite(best)).any():
        score = np.where(impossible, log(otherwise.T)[..., None], score)
        best = score.max(0)
    score -= best
    return score


def _chunks(fit: Fit, source: Source, draws: int) -> list[slice]:
    """Chunks whose temporaries hold about 2^19 numbers, or 16 times that for tokens and stored draws."""
    per_row = float(fit.num_classes * draws)
    for group, density in zip(fit.groups, fit.densities, strict=True):
        if fit.is_drawn(group):
            per_row += fit.num_classes * group.width * density.num_draws / 16  # type: ignore[attr-defined]
        elif isinstance(group.family, TokenFamily):
            per_row += (
                fit.num_classes * draws * source.row_lengths(group).sum() / max(source.num_rows, 1) / 16
            )
        else:
            per_row += fit.num_classes * group.width
    return row_chunks(source.num_rows, per_row, 2**19)
