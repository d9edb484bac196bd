"""Class probabilities under parameters drawn given the training data and the row itself.

The model is generative, so a new row tells something about the parameters. Each draw first picks the
row's class from the predictive, then draws the parameters as if the row had joined that class. The mean
of the resulting probabilities is the predictive exactly; that of plain posterior draws is not.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, TypeVar

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy import special

from bayesnb.families import cumulants
from bayesnb.families.levels.dirichlet import ClassPrior
from bayesnb.inference.fit import Fit
from bayesnb.inference.scoring import FEW_DRAWS, warn_of_few_draws
from bayesnb.numerics.cells import padded_width, plain
from bayesnb.numerics.chunks import map_chunks
from bayesnb.numerics.functions import Array, below_best, joins, log, namespace, weigh
from bayesnb.numerics.random import Random
from bayesnb.terms.rows import Source
from bayesnb.terms.term import Term

Result = TypeVar("Result")
Scores = Float[Array, "classes rows draws"]

# What draws must be right for: each row by itself, all rows together, or only sums over many rows.
Purpose = Literal["intervals", "rows", "totals"]

MANY_COLUMNS = 16  # from so many on, a sum's cumulants serve as well as a draw for each column


def closed_form_scorer(
    fit: Fit, rng: Random, draws: int, purpose: Purpose
) -> Callable[[list[Array], Array, Random], tuple[Array, Scores]]:
    """From each term's cells and the predictive, to the class that each row joins and its scores.

    The terms that have cumulants go by those if their parameters' draws would not fit, or if they have
    many columns and the draws need only be right row by row.
    """
    choose = _choosing(rng, draws)
    weights = {t: t.weight * (t.family.joint or t.informative) for t in fit.terms if not fit.is_drawn(t)}
    summed = {t: own for t, weight in weights.items() if (own := t.cumulants(weight))}
    parameters = sum(max(map(np.size, jax.tree.leaves(term.posterior))) for term in summed)
    if parameters * draws <= cumulants.ROOM and not (
        purpose == "intervals" and sum(t.width for t in summed) >= MANY_COLUMNS
    ):
        summed = {}
    scorers = {t: t.conditioned(rng, draws, weights[t]) for t in weights if t not in summed}
    in_totals = weights.items() if purpose == "totals" else ()
    errors = {t: shared for t, weight in in_totals if (shared := t.shared_errors(rng, draws, weight))}
    # Sampled class probabilities are among the stored draws.
    classes = fit.posterior_on_classes if fit.class_draws is None else ClassPrior.equal(fit.num_classes)
    log_prior = classes.conditioned(rng, draws) + fit.offsets[:, None]
    with_sum = cumulants.drawing(rng, log_prior) if summed else None

    def prior(chosen: Array) -> Scores:
        without, with_row = log_prior[:, :, None]
        return namespace(chosen).where(joins(chosen, fit.num_classes), with_row, without)

    def score(cells: list[Array], proba: Array, rng: Random) -> tuple[Array, Scores]:
        chosen, pairs = choose(proba), _as_scored(fit, cells)
        if with_sum is None:
            scores = prior(chosen)
        else:
            scores = with_sum(sum(summed[term](x) for term, x in pairs if term in summed), chosen)
        # A factor that no parameter bears on leaves the draws' mean the predictive.
        scores = sum((fit.borrowed_evidence(t, x).T[..., None] for t, x in pairs if fit.borrows(t)), scores)
        for drawn in (scorers, errors):
            scores = sum((t.damped(drawn[t](x, chosen, rng), x) for t, x in pairs if t in drawn), scores)
        if fit.stack is not None:
            scores = fit.stack.boosted(scores, prior(chosen), cells) + fit.stack.draw(cells, rng, draws)
        return chosen, scores

    return score


def pool_scorer(
    fit: Fit, rng: Random, draws: int, purpose: Purpose
) -> Callable[[Scores, Sequence[Any], Array, Random], Scores]:
    """What adds the doubt about a pool and its misfit to scores, given their cells and the predictive.

    A row's own error leaves its mean probability alone, and so changes no total of labels.
    """
    if (pool := fit.pool) is None:
        return lambda scores, *_: scores
    shared = pool.shared_draws(fit.terms, fit.pool_weights(pool.blocks), rng, draws)

    def add(scores: Scores, cells: Sequence[Any], proba: Array, rng: Random) -> Scores:
        evidence = log(proba.clip(1e-30)) - log(fit.class_probs.clip(1e-30)) - fit.offsets
        scores = scores + shared(cells, evidence.T)
        if purpose == "totals":
            return scores
        return pool.with_own_errors(scores, rng, 1 if purpose == "intervals" else len(proba))

    return add


def _as_scored(fit: Fit, cells: list[Array]) -> list[tuple[Term, Array]]:
    return [(t, t.clipped(x) if fit.calibration else x) for t, x in zip(fit.terms, cells, strict=True)]


def _choosing(rng: Random, draws: int) -> Callable[[Float[Array, "rows classes"]], Int[Array, "rows draws"]]:
    """From probabilities to a class for each draw. Each draw has its own stratum of the unit interval."""
    rank, jitter, small = rng.permutation(draws), rng.random(draws), np.min_scalar_type(draws)
    points = (np.arange(draws, dtype=np.int32) + jitter[rank.argsort()]) / draws

    def choose(proba: Array) -> Array:
        ends = proba.cumsum(1).T[:-1]
        stratum = (ends * draws).astype(np.int32).clip(0, draws - 1)
        below = stratum + (points[stratum] < ends)  # how many points; in bytes, comparing them is cheap
        passed = below.astype(small)[..., None] <= rank.astype(small)
        return passed.sum(0, dtype=np.min_scalar_type(proba.shape[1])).astype(np.int32)

    return choose


def map_conditioned(
    reduce: Callable[[slice, Scores], Result],
    fit: Fit,
    source: Source,
    proba: Float[np.ndarray, "rows classes"],
    draws: int,
    seed: int,
    purpose: Purpose,
) -> Iterator[Result]:
    """`reduce(rows, scores)` for each chunk of rows. `proba` is the predictive.

    The scores are log probabilities less those of each draw's best class, and `reduce` may overwrite them.
    """
    readers = [source.reader(term) for term in fit.terms]
    shared = np.random.default_rng(seed)
    exact = closed_form_scorer(fit, shared, draws, purpose)
    with_pool = pool_scorer(fit, shared, draws, purpose)
    chunks = _chunks(fit, source, draws)
    size = padded_width(chunks[0].stop) if chunks[0].stop > 8 else chunks[0].stop  # each size compiles

    def run(rows: slice) -> tuple[Result, int]:
        rng, cells = np.random.default_rng([seed, rows.start]), [read(rows) for read in readers]
        (chosen, score), effective = exact(cells, proba[rows], rng), np.full(len(proba[rows]), np.inf)
        for weight, table in _stored(fit, cells, size):
            picked, counting = _resample(table, chosen, rng)
            score = score + weigh(weight * (fit.stack.boost(cells) if fit.stack else 1), picked)
            effective = np.minimum(effective, counting[np.arange(len(chosen)), proba[rows].argmax(1)])
        clipped = [x for _, x in _as_scored(fit, cells)]
        score, _ = below_best(with_pool(score, clipped, proba[rows], rng), log(proba[rows].T)[..., None])
        return reduce(rows, score), int((effective < FEW_DRAWS).sum())

    starved = 0
    for result, count in map_chunks(run, chunks):
        starved += count
        yield result
    warn_of_few_draws(starved)


def _stored(
    fit: Fit, cells: list[Array], size: int
) -> Iterator[tuple[float, Float[np.ndarray, "rows classes draws"]]]:
    """For each independent set of stored draws: its weight, and its log likelihood under each draw."""
    count, tables = cells[0].shape[0], list[tuple[float, np.ndarray]]()
    if fit.class_draws is not None:
        tables.append((1.0, np.broadcast_to(log(fit.class_draws).T, (count, *fit.class_draws.shape[::-1]))))
    for term, x in _as_scored(fit, cells):
        if fit.is_drawn(term):
            density: Any = fit.own_densities[term]
            padded = np.pad(plain(x).astype(float), ((0, size - count), (0, 0)))
            tables += zip(term.weight, density.by_draw(padded).transpose(2, 1, 3, 0)[:, :count], strict=True)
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


def _chunks(fit: Fit, source: Source, draws: int) -> list[slice]:
    """Chunks whose temporaries hold about 2^20 numbers, or 8 times that for tokens and stored draws."""
    pairs: list[tuple[Any, Any]] = list(fit.own_densities.items())
    stored = sum(term.width * density.num_draws for term, density in pairs if fit.is_drawn(term))
    tokens = source.cells_in_a_row(term for term in fit.terms if term.reads_counts)
    per_class = draws + (stored + tokens * draws) / 8 + sum(t.width for t in fit.terms if not t.reads_counts)
    return source.chunks([], per_row=fit.num_classes * per_class, room=2**20)


def sample_proba(
    fit: Fit, source: Source, proba: np.ndarray, draws: int, seed: int
) -> Float[np.ndarray, "draws rows classes"]:
    result = np.empty((draws, *proba.shape))

    def keep(rows: slice, scores: Scores) -> None:
        result[:, rows] = special.softmax(scores.astype(float, copy=False), axis=0).T

    list(map_conditioned(keep, fit, source, proba, draws, seed, "rows"))
    return result


def of_table(
    fit: Fit, source: Source, proba: np.ndarray, predicted: np.ndarray, level: float, draws: int, seed: int
) -> dict[str, Float[np.ndarray, " rows"]]:
    def of_chunk(rows: slice, scores: Scores) -> dict[str, Array]:
        return of_draws(scores, proba[rows], predicted[rows], level)

    chunks = list(map_conditioned(of_chunk, fit, source, proba, draws, seed, "intervals"))
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def of_draws(scores: Scores, proba: Array, predicted: Int[Array, " rows"], level: float) -> dict[str, Array]:
    """The predicted class's probability and interval, and the entropy split in two."""
    xp, (num_classes, num_rows, draws) = namespace(scores), scores.shape
    rows, is_other = np.arange(num_rows), predicted[:, None] != np.arange(num_classes)
    least = 0.85 * float(np.log(np.finfo(scores.dtype).tiny))  # so that 0 log 0 is no special case
    scores = scores.clip(least, 0)
    odds = xp.exp(scores)
    # The odds against the prediction keep the digits that a probability near 1 loses.
    own, others = odds[predicted, rows], (is_other[:, None].astype(odds.dtype) @ odds.swapaxes(0, 1))[:, 0]
    against, total = xp.sort(others / own, axis=1), others + own
    odds *= 1 / total
    mean_entropy = xp.log(total).mean(1) - xp.vecdot(odds, scores).sum(0) / draws
    # Measured against the draws' own mean, this mutual information is never negative.
    information = _entropy((odds @ xp.ones(draws, odds.dtype)).T / draws) - mean_entropy
    entropy = _entropy(proba)
    epistemic = information.clip(0, entropy)
    # The probability is the draws' mean, which a few far ones can pull outside the central quantiles.
    probability = proba[rows, predicted]
    return {
        "probability": probability,
        "lower": xp.minimum(_quantile(against, (1 + level) / 2, proba.dtype), probability),
        "upper": xp.maximum(_quantile(against, (1 - level) / 2, proba.dtype), probability),
        "entropy": entropy,
        "aleatoric": entropy - epistemic,
        "epistemic": epistemic,
    }


def _entropy(proba: Float[Array, "rows classes"]) -> Float[Array, " rows"]:
    return 0 - weigh(proba, log(proba)).sum(1)


def _quantile(against: Float[Array, "rows draws"], share: float, dtype: np.dtype) -> Float[Array, " rows"]:
    """The probability that so large a share of the draws exceed, from their ordered odds against.

    With Weibull's plotting positions, an interval from however few draws holds its share of more.
    """
    last = against.shape[1] - 1
    below, part = divmod(min(max(share * (last + 2) - 1, 0), last), 1)
    first, second = (1 / (1 + against[:, min(int(below) + k, last)].astype(dtype)) for k in (0, 1))
    return first + part * (second - first)
