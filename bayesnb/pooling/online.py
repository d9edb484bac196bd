"""Weights that go on learning from more rows, by a Laplace step for each batch, in NumPy or under a trace."""

from dataclasses import replace
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesnb.inference.calibration import Calibration, Misfit, PoolPosterior
from bayesnb.inference.fit import Fit
from bayesnb.inference.loo import traced_scores
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.functions import Array, divide, fold, log, namespace
from bayesnb.pooling.features import Design
from bayesnb.pooling.pool import MAX_OFFSETS, Labels, Pooled, Scores
from bayesnb.pooling.posterior import (
    MAX_FEATURES,
    MOST_PRECISE,
    Residuals,
    own_errors,
    view_keys,
    with_smaller_errors,
)
from bayesnb.pooling.prior import Screening, weight_prior
from bayesnb.pooling.sample import Sample
from bayesnb.pooling.scores import view_scores

# The best weights move as the statistics grow. From n rows to m, their variances gain this times
# 1/n - 1/m, over the root of their number.
DRIFT = 30.0
STEP_SIZES = 0.4 ** np.arange(6)
NUM_STEPS = 10
MAX_SCORES = 2**23
MOST_ROWS = 2000  # a row's own error falls no further in a stream, which never looks for misfit again


def _design(scores: Scores, size: int) -> Float[Array, "size classes rows"]:
    """What multiplies each weight, and then each offset if there are any."""
    xp, (num_views, num_classes, num_rows) = namespace(scores), scores.shape
    of_offsets = xp.eye(size - num_views, num_classes, dtype=scores.dtype)
    return xp.concatenate([scores, xp.broadcast_to(of_offsets[..., None], (*of_offsets.shape, num_rows))])


def laplace_step(mean: Array, precision: Array, scores: Scores, labels: Labels) -> tuple[Array, Array]:
    """The mode and precision of weights and any offsets after these rows, by projected Newton steps."""
    xp, design = namespace(mean, scores), _design(scores, len(mean))
    is_weight = np.arange(len(mean)) < len(scores)
    targets = labels.targets  # which is cached, and so must not be made inside the loop

    def objective(at: Array) -> Array:
        log_proba = labels.log_proba(xp.tensordot(at, design, 1))
        return (at - mean) @ precision @ (at - mean) / 2 - (targets * log_proba).sum()

    def derivatives(at: Array) -> tuple[Array, Array]:
        proba = xp.exp(labels.log_proba(xp.tensordot(at, design, 1)))
        centred, expected = design - (design * proba).sum(1, keepdims=True), proba * labels.weight
        gradient = precision @ (at - mean) + xp.tensordot(centred, expected - targets, 2)
        return gradient, precision + xp.tensordot(centred * expected, centred, ((1, 2), (1, 2)))

    def step(at: Array, _: Array) -> Array:
        gradient, hessian = derivatives(at)
        free = ~(is_weight & (at <= 1e-6) & (gradient > 0))
        move = xp.linalg.solve(xp.where(free & free[:, None], hessian, xp.eye(len(at))), gradient * free)
        tried = at - np.append(STEP_SIZES, 0).astype(at.dtype)[:, None] * move
        tried = xp.where(is_weight, tried.clip(0), tried)
        values = xp.stack([objective(own) for own in tried]) if xp is np else jax.vmap(objective)(tried)
        return tried[(values - 1e-6 * abs(values) * (np.arange(len(tried)) == 0)).argmin()].astype(at.dtype)

    mode = fold(step, mean, xp.arange(min(scores.shape[2], NUM_STEPS)))
    return mode, derivatives(mode)[1]


def _with_more(fit: Fit, scores: Scores, labels: Labels, growth: Array) -> Fit:
    """The fit, which has counted these rows, with weights that know them. They are this share of all rows."""
    calibration = cast(Calibration, fit.calibration)
    posterior, xp = cast(PoolPosterior, calibration.posterior), namespace(scores)
    blocks, precision = np.array(posterior.blocks), posterior.precision
    drift = DRIFT * growth / (fit.class_counts.sum() * (1 - growth) + 1) / len(blocks) ** 0.5
    precision = xp.linalg.solve(xp.eye(len(precision)) + drift * precision, precision)
    mean = xp.concatenate([fit.pool_weights(posterior.blocks), fit.offsets])[: len(precision)].astype(
        scores.dtype
    )
    mode, precision = laplace_step(mean, ((precision + precision.T) / 2).astype(mean.dtype), scores, labels)
    # A block outside the pool has no weight.
    place = np.full(sum(len(term.weight) for term in fit.terms), len(mode))
    place[blocks] = np.arange(len(blocks))
    offsets = mode[len(blocks) :] if posterior.has_offsets else fit.offsets
    calibration = replace(calibration, offsets=offsets, posterior=replace(posterior, precision=precision))
    return replace(fit.with_block_weights(xp.append(mode, 0)[place]), calibration=calibration)


def with_faded_misfit(fit: Fit, earlier_rows: Array, rows: Array) -> Fit:
    """A fit that has grown to so many `rows`, and so may have mended what the earlier ones showed."""
    if (posterior := fit.pool) is None:
        return fit
    growth = 1 - divide(earlier_rows, rows, otherwise=1)
    posterior = replace(posterior, misfit=posterior.misfit and posterior.misfit.faded(growth.clip(0, 1)))
    if learns_weights(fit):
        posterior = with_smaller_errors(posterior, fit.class_counts.sum().clip(max=MOST_ROWS))
    return replace(fit, calibration=replace(cast(Calibration, fit.calibration), posterior=posterior))


def learns_weights(fit: Fit) -> bool:
    return fit.pool is not None and fit.pool.blocks is not None


# Under a trace


def _affordable(fit: Fit, batch: Batch) -> Batch:
    """As many of the rows as there is room to score. Under `jax.export` their number may be a symbol."""
    size, most = batch.y.shape[0], MAX_SCORES // (fit.num_classes * sum(len(t.weight) for t in fit.terms)) + 1
    if not isinstance(size, int) or size <= most:
        return batch
    rows = np.sort(np.random.default_rng(0).choice(size, most, replace=False))
    return batch.part([x[rows] for x in batch.x], rows)


def _problem(fit: Fit, batch: Batch) -> tuple[Scores, Labels]:
    """Each block's leave-one-out scores of rows that the fit has counted, and their labels."""
    shares = batch.shares.astype(batch.weights.dtype)
    log_prior = log((fit.class_counts[:, None] + 1 - shares.T * batch.taken.T).clip(1))
    weight = batch.weights * shares.sum(1)
    earlier = (fit.class_counts.sum() - weight.sum()).clip(0)
    shares /= jnp.where(shares.any(1), shares.sum(1), 1)[:, None]
    return traced_scores(fit, batch), Labels(
        shares, weight, jax.nn.log_softmax(log_prior, 0), earlier=earlier
    )


def with_first_weights(fit: Fit, batch: Batch) -> Fit:
    """The posterior of these rows as a pool of its own blocks."""
    batch = _affordable(fit, batch)
    scores, labels = _problem(fit, batch)
    has_offsets = not fit.prior_on_classes.fixed
    screening, blocks = Screening.of_single_views(scores, labels), tuple(range(len(scores)))
    prior = weight_prior(scores, labels, screening, has_offsets)
    posterior = PoolPosterior(
        blocks=blocks,
        has_offsets=has_offsets,
        precision=jnp.diag(
            prior.scale[: None if has_offsets else len(blocks)].clip(MOST_PRECISE**-0.5) ** -2
        ),
        misfit=None,
        **own_errors(labels.weight.sum()),
    )
    weights, offsets = jnp.split(prior.loc, [len(blocks)])
    first = replace(
        fit.with_block_weights(weights), calibration=Calibration(offsets=offsets, posterior=posterior)
    )
    return _with_misfit(_with_more(first, scores, labels, 0.0), batch, scores, labels, screening.gain)


def _with_misfit(
    fit: Fit, batch: Batch, scores: Scores, labels: Labels, gain: Float[Array, " blocks"]
) -> Fit:
    """As a fit on the host finds it. It serves only draws, and has no gradient."""
    still, x, scores, gain = jax.lax.stop_gradient((fit, batch.x, scores, gain))
    batch, block_of = replace(batch, x=x), np.zeros(fit.num_columns, int)
    blocks = (part for term in fit.terms for part in np.split(np.array(term.columns), len(term.weight)))
    for place, columns in enumerate(blocks):
        block_of[columns] = place
    design = Design.of_traced(fit.terms, batch, gain[block_of], MAX_FEATURES)
    if design is None or not 1 < fit.num_classes <= MAX_OFFSETS:
        return fit
    proba = jnp.exp(labels.log_proba(_pooled(still, scores) + _without_rows(still, scores, labels, batch)))
    residuals = Residuals(design, gain[block_of], labels, proba, np.arange(len(batch.y)), seed=0)
    errors = own_errors(labels.weight.sum(), residuals.correlation)
    misfit, errors = jax.lax.stop_gradient((residuals.misfit, errors))
    posterior = replace(cast(PoolPosterior, fit.pool), misfit=misfit, **errors)
    return replace(fit, calibration=replace(cast(Calibration, fit.calibration), posterior=posterior))


def _pooled(fit: Fit, scores: Scores) -> Pooled:
    weights = fit.pool_weights(cast(PoolPosterior, fit.pool).blocks)
    return jnp.tensordot(weights, scores, 1) + fit.offsets[:, None]


def _without_rows(fit: Fit, scores: Scores, labels: Labels, batch: Batch) -> Float[Array, "classes rows"]:
    """What each row's pooled score would gain had the weights not learned from it, to first order."""
    pool = cast(PoolPosterior, fit.pool)
    weights, design = fit.pool_weights(pool.blocks), _design(scores, len(pool.precision))
    free = jnp.append(weights > 0, np.ones(len(design) - len(weights), bool))
    proba = jnp.exp(labels.log_proba(_pooled(fit, scores)))
    residuals = (proba * labels.y.sum(1) - labels.y.T) * batch.taken.T
    gradients = jnp.einsum("vcr,cr->vr", design, residuals) * free[:, None]
    precision = jnp.where(free & free[:, None], pool.precision, jnp.eye(len(free)))
    return jnp.einsum("vcr,vr->cr", design, jnp.linalg.solve(precision, gradients))


def left_out(fit: Fit, batch: Batch) -> Float[Array, "classes rows"] | float:
    """`_without_rows`, for any fit that has counted them."""
    if not learns_weights(fit):
        return 0.0
    scores, labels = _problem(fit, batch)
    return _without_rows(fit, scores[np.array(cast(PoolPosterior, fit.pool).blocks)], labels, batch)


def with_batch(fit: Fit, batch: Batch) -> Fit:
    scores, labels = _problem(fit, _affordable(fit, batch))
    growth = batch.class_counts.sum() / fit.class_counts.sum().clip(1e-9)
    return _with_more(fit, scores[np.array(cast(PoolPosterior, fit.pool).blocks)], labels, growth.clip(max=1))


# On the host


def with_sample(fit: Fit, sample: Sample) -> Fit:
    """`with_batch` for a sample of the new rows."""
    blocks, rows = np.array(cast(PoolPosterior, fit.pool).blocks), sample.batch.class_counts.sum()
    total, size = (
        fit.class_counts.sum(),
        len(cast(PoolPosterior, fit.pool).precision) * fit.num_classes * len(sample.y),
    )
    sample = sample.take(np.arange(0, len(sample.y), -(-size // MAX_SCORES)))
    scores = view_scores(fit, sample, np.sort(blocks))[blocks.argsort().argsort()]
    labels = replace(sample.labels(fit), earlier=max(total - sample.weight.sum(), 0))
    return _with_more(fit, scores, labels, min(max(rows, sample.weight.sum()) / total, 1))


def realigned(before: Fit, after: Fit, classes: np.ndarray) -> Fit:
    """`after` has more levels and rows, and `classes` gives each of its classes' earlier place, or -1."""
    if (posterior := before.pool) is None:
        return after
    num_views, blocks = len(before.pool_weights(posterior.blocks)), posterior.blocks
    if blocks is not None:
        keys, place = view_keys(before.terms), {key: j for j, key in enumerate(view_keys(after.terms))}
        blocks = tuple(place[keys[j]] for j in blocks)
    offsets = np.where(classes < 0, -1, num_views + classes)
    order = np.append(np.arange(num_views), offsets) if posterior.has_offsets else np.arange(num_views)
    precision = np.pad(posterior.precision, (0, 1))[np.ix_(order, order)] + np.diag(1.0 * (order < 0))
    misfit = posterior.misfit and _realigned_misfit(posterior.misfit, before, after, classes)
    posterior = replace(posterior, blocks=blocks, precision=precision, misfit=misfit)
    return replace(after, calibration=replace(cast(Calibration, after.calibration), posterior=posterior))


def _realigned_misfit(misfit: Misfit, before: Fit, after: Fit, classes: np.ndarray) -> Misfit:
    features = misfit.basis.features.recoded(misfit.basis.columns, before.terms, after.terms)
    variance: Float[np.ndarray, "classes basis"] = np.vstack([misfit.variance, misfit.variance.max(0)])
    return replace(
        misfit,
        basis=replace(misfit.basis, features=features),
        mean=np.pad(misfit.mean, ((0, 1), (0, 0)))[classes],
        variance=variance[classes],
    )
