"""Blocks of counts, and raw strings: a row is a sequence of tokens, and its cells count them."""

import math
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.sparse
from jaxtyping import Float
from numpyro.distributions import constraints
from scipy import special

from bayesnb.families.base import Support
from bayesnb.families.belief import Parameters, Statistics
from bayesnb.families.conjugate import Scorer
from bayesnb.families.density import Density, Sparse, rows_of, sum_stored
from bayesnb.families.levels import dirichlet
from bayesnb.families.levels.categorical import as_labels
from bayesnb.families.levels.dirichlet import Dirichlet, DirichletFamily
from bayesnb.messages import check_number, check_whole, listing, quote
from bayesnb.methods import Point
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import SparseRows, entry_rows, sum_entries
from bayesnb.numerics.functions import Array, divide, in_jax, joins, log, log_rising, namespace, weigh
from bayesnb.numerics.pytrees import pytree, static
from bayesnb.numerics.random import Random, log_gamma_draws

CONCENTRATIONS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)  # among which the calibrated method chooses


def _counts(values: Array) -> Array:
    """Counts as a column, with 0 for any that is missing or impossible."""
    xp = namespace(values)
    return xp.where((values > 0) & (values < xp.inf), values, 0)[:, None]


@pytree
class Tokens(Sparse):
    """Σ count · log probability."""

    log_probs: Float[Array, "columns classes"]

    compiles_from: ClassVar[float] = math.inf

    def _term(self, columns: Array, values: Array) -> Array:
        return weigh(_counts(values), rows_of(self.log_probs, columns))

    def score(self, x: Array) -> Array:
        return sum_stored(self._term, x)

    def on_host(self, x: Array) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            product = x @ self.log_probs
        if np.isnan(product).any():  # 0 log 0
            product = self.score(scipy.sparse.csr_array(x))
        return self.weight * product

    def by_entry(self, x: scipy.sparse.csr_array) -> np.ndarray:
        return self._term(x.indices, x.data)


@pytree
class DirichletTokens(Sparse):
    """The Dirichlet-multinomial: Σ log rising(a, count) - log rising(Σ a, Σ count)."""

    log_concentration: Float[Array, "columns classes"]
    total_concentration: Float[Array, " classes"]

    compiles_from: ClassVar[float] = math.inf

    def _term(self, columns: Array, values: Array) -> Array:
        # Most words occur once, and log rising(a, 1) is just log a.
        counts, log_a = _counts(values), rows_of(self.log_concentration, columns)
        repeated = ((counts != 0) & (counts != 1))[:, 0]
        if in_jax(values):
            return jax.lax.cond(
                repeated.any(), lambda: log_rising(jnp.exp(log_a), counts), lambda: counts * log_a
            )
        terms = counts * log_a
        terms[repeated] = log_rising(np.exp(log_a[repeated]), counts[repeated])
        return terms

    def _lengths(self, x: Array) -> Array:
        return sum_stored(lambda _, values: _counts(values), x)

    def score(self, x: Array) -> Array:
        return sum_stored(self._term, x) - log_rising(self.total_concentration, self._lengths(x))

    def on_host(self, x: Array) -> np.ndarray:
        """One product for the words that occur once, and a term for each distinct pair of word and count."""
        width, once = len(self.log_concentration), x.data == 1
        singles = scipy.sparse.csr_array((once.astype(float), x.indices, x.indptr), x.shape)
        others = np.flatnonzero(~once)
        counts, count_of = np.unique(x.data[others], return_inverse=True)
        pairs, pair_of = np.unique(count_of * width + x.indices[others], return_inverse=True)
        repeats = scipy.sparse.csr_array(
            (np.ones(len(others)), pair_of, np.searchsorted(others, x.indptr)), (x.shape[0], len(pairs))
        )
        lengths, length_of = np.unique(x.sum(1), return_inverse=True)
        return self.weight * (
            singles @ self.log_concentration
            + repeats @ self._term(pairs % width, counts[pairs // width])
            - log_rising(self.total_concentration, lengths[:, None])[length_of]
        )

    def by_entry(self, x: scipy.sparse.csr_array) -> np.ndarray:
        lengths = self._lengths(x)
        per_token = divide(log_rising(self.total_concentration, lengths), lengths)
        return self._term(x.indices, x.data) - _counts(x.data) * per_token[entry_rows(x)]


def damper(x: Array, damping: float) -> Float[Array, "rows 1"]:
    """What a calibrated score multiplies a block of tokens by: each row's length to the power -damping."""
    return sum_stored(lambda _, values: _counts(values), x).clip(1) ** -damping


def capped(x: Array, most: Float[Array, " 1"] | None) -> Array:
    """Counts in any form, with none above `most`."""
    if most is None:
        return x
    if scipy.sparse.issparse(x):
        return scipy.sparse.csr_array((x.data.clip(max=most), x.indices, x.indptr), x.shape)
    if isinstance(x, SparseRows):
        return replace(x, values=capped(x.values, most))
    return namespace(x, most).where((x > most) & (x < np.inf), most, x)


@pytree
class Damped(Sparse):
    """Tokens whose evidence grows more slowly than their number, and not at all beyond a count of `most`."""

    tokens: Sparse
    damping: float = static()
    most: Float[Array, " 1"] | None

    compiles_from: ClassVar[float] = math.inf

    def score(self, x: Array) -> Array:
        x = capped(x, self.most)
        return self.tokens.score(x) * damper(x, self.damping)

    def on_host(self, x: Array) -> np.ndarray:
        x = capped(x, self.most)
        return replace(self.tokens, weight=self.weight).on_host(x) * damper(x, self.damping)

    def by_entry(self, x: scipy.sparse.csr_array) -> np.ndarray:
        x = capped(x, self.most)
        return self.tokens.by_entry(x) * damper(x, self.damping)[entry_rows(x)]

    def generative(self) -> Density:
        return self.tokens


class TokenSequence(dist.Distribution):
    """A multinomial without its coefficient, for counts of any total. Only `sample` uses `length`."""

    arg_constraints: ClassVar[dict[str, Any]] = {"probs": constraints.simplex}  # type: ignore[misc]
    support = constraints.independent(constraints.nonnegative, 1)
    pytree_aux_fields = ("length",)

    def __init__(self, probs: Array, length: int) -> None:
        self.probs, self.length = probs, length
        super().__init__(batch_shape=probs.shape[:-1], event_shape=probs.shape[-1:], validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        # Not `shape=`, which has the token axis in some versions of JAX and lacks it in others.
        probs = jnp.broadcast_to(self.probs, self.shape(sample_shape))
        return jax.random.multinomial(key, self.length, probs)

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        return weigh(jnp.asarray(value), log(self.probs)).sum(-1)


class TokenFamily(DirichletFamily):
    reads = "counts"
    joint = True
    axes: ClassVar = {"counts": ("columns",)}
    _support = Support(lambda x: x >= 0, "counts of at least 0")
    _length = 1  # the mean number of tokens in a row, once it is fitted

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return TokenSequence(parameters["probs"], self._length)

    def _size(self, width: int) -> int:
        return width

    def _as_observed(self, x: Array) -> Array:
        return namespace(x).where(x > 0, x, 0)  # a missing count is tokens that were not seen

    def _class_statistics(self, batch: Batch) -> Statistics:
        sparse = scipy.sparse.issparse(batch.x)
        counts = batch.by_entry(batch.x.data) if sparse else batch.by_class(self._as_observed(batch.x))
        return {"counts": counts, "rows": batch.class_counts[:, None]}

    def _fitted_to(self, statistics: Statistics) -> Self:
        length = divide(statistics["counts"].sum(), statistics["rows"].sum())
        # Only rows drawn on the host need a length.
        return self if in_jax(length) else self._with_options(_length=max(round(float(length)), 1))

    def _point_density(self, parameters: Parameters, width: int) -> Tokens:
        return Tokens(log_probs=log(parameters["probs"]).T.copy(), weight=np.ones((1, 1)))

    def _predictive(self, posterior: Dirichlet, width: int) -> DirichletTokens:
        return DirichletTokens(
            log_concentration=log(posterior.concentration).T.copy(),
            total_concentration=posterior.concentration.sum(1),
            weight=np.ones((1, 1)),
        )

    def _leave_out(self, posterior: Dirichlet, x: Array, y: Array, taken: Array) -> Array:
        rows, lengths = entry_rows(x), x.sum(1)[:, None]
        whole = posterior.concentration[y[rows], x.indices]
        left = np.maximum(whole - taken[rows, 0] * x.data, whole * 1e-16)
        total = posterior.concentration.sum(1)[y, None] - taken * lengths
        return sum_entries(x, log_rising(left, x.data)[:, None]) - log_rising(total, lengths)

    def _point_leave_out(self, statistics: Statistics, method: Point) -> Callable[..., Array]:
        counts, prior = statistics["counts"], self.prior(self.combine(statistics), method.alpha).concentration
        totals, strength = counts.sum(1), prior.sum()

        def leave_out(x: Array, y: Array, taken: Array) -> Array:
            rows, total = entry_rows(x), (totals[y] - taken[:, 0] * x.sum(1)).clip(0) + strength
            own = (counts[y[rows], x.indices] - taken[rows, 0] * x.data).clip(0) + prior[x.indices]
            shares = divide(own, total[rows], otherwise=1 / len(prior))
            return sum_entries(x, weigh(x.data, log(shares))[:, None])

        return leave_out

    def _conditioned(self, posterior: Dirichlet, rng: Random, draws: int, weight: Array) -> Scorer:
        if in_jax(posterior.concentration):
            return super()._conditioned(posterior, rng, draws, weight)
        totals = posterior.concentration.sum(1, keepdims=True)

        def score(x: Array, chosen: np.ndarray, rng: Random) -> np.ndarray:
            # Only the words in these rows are drawn; all others together are one more Gamma draw.
            words, positions = np.unique(x.indices, return_inverse=True)
            used = posterior.concentration[:, words]
            shapes = np.hstack([used, np.maximum(totals - used.sum(1, keepdims=True), 1e-300)])
            gammas = log_gamma_draws(rng, shapes[..., None], (*shapes.shape, draws))
            total, lengths = special.logsumexp(gammas, axis=1), x.sum(1)[:, None]
            counts = scipy.sparse.csr_array((x.data, positions, x.indptr), (x.shape[0], shapes.shape[1]))
            without = np.stack([counts @ g - lengths * t for g, t in zip(gammas, total, strict=True)])
            # The row's own counts add a Gamma draw to each of its words, and so to the total.
            each, own = np.arange(draws), x.data[:, None]
            extra = log_gamma_draws(rng, np.maximum(own, 1e-300), (x.nnz, draws))
            grown = np.logaddexp(gammas[chosen[entry_rows(x)], positions[:, None], each], extra)
            grown_total = np.logaddexp(total[chosen, each], log(sum_entries(x, np.exp(extra))))
            joined = sum_entries(x, own * grown) - lengths * grown_total
            return weight[0] * np.where(joins(chosen, len(totals)), joined, without)

        return score

    def _telling_columns(self, statistics: Statistics, top: int) -> np.ndarray:
        """By the lower end of their log odds against the other classes."""
        counts = statistics["counts"] + 1
        others = counts.sum(0) - counts + (len(counts) == 1)
        error = np.sqrt(1 / counts + 1 / others)
        odds = log(dirichlet.mean(counts)) - log(dirichlet.mean(others)) - 2 * error
        return np.argsort(-odds, axis=1, kind="stable")[:, :top]

    def _learned_options(self, statistics: Statistics, num_blocks: int) -> list[list[dict[str, Any]]]:
        """The evidence is a poor guide: it mostly rewards predicting the words that all classes share."""
        return [[{"concentration": own}] for own in CONCENTRATIONS] if self.concentration is None else [[{}]]

    def _as_if_new(self, statistics: Statistics, x: Array, taken: np.ndarray, undeclared: bool) -> Array:
        # Counts with no empty column, as from a vectoriser fitted to these rows, hold no new word either.
        totals = statistics["counts"].sum(0)
        if not (undeclared or totals.all()):
            return x
        elsewhere = totals[x.indices] - taken[entry_rows(x), 0] * x.data
        return scipy.sparse.csr_array((x.data * (elsewhere > 1e-9), x.indices, x.indptr), x.shape)


class Multinomial(TokenFamily, name="Multinomial"):
    """Columns that count the tokens of one sequence, with the site `probs` ~ Dirichlet(concentration).

    The posterior predictive is the Dirichlet-multinomial, in which a repeated token counts for less.
    Counts may be fractional. `concentration` is one number, or one for each column; `None` is
    `Point.alpha` in a point fit, else 1.

    >>> counts = np.array([[3, 1], [1, 3]])
    >>> model = bnb.fit(counts, ["a", "b"], families=bnb.Multinomial(), method="posterior")
    >>> print(model.predict_proba(np.array([[60, 40]])).round(4))
            a       b
    0  0.6838  0.3162
    """

    _has_tails = True


@dataclass(frozen=True, kw_only=True, repr=False)
class Text(TokenFamily, name="Text"):
    """`Multinomial` over the lower-cased words of a string column, in any script.

    `analyzer` is "word", or "char" or "char_wb" for languages without spaces; `ngram_range` is the
    least and most of those in a token. A token is used once it has been counted `min_count` times.
    `num_features` hashes tokens into that many columns instead. With `binary`, a token counts once in a
    row. `vocabulary` defaults to the tokens seen. Unknown tokens and missing texts carry no evidence.
    `tokenizer="sklearn"` gives exactly scikit-learn's tokens, which break at each combining mark.

    >>> mail = pd.DataFrame({"body": ["win cash now", "lunch at noon", "cash prize"], "spam": [1, 0, 1]})
    >>> model = bnb.fit(mail, "spam", families={"body": bnb.Text(ngram_range=(1, 2))})
    >>> model.predict(pd.DataFrame({"body": ["Win a prize!"]})).tolist()
    [1]
    """

    ngram_range: tuple[int, int] = (1, 1)
    analyzer: str = "word"
    min_count: float = 1
    num_features: int | None = None
    binary: bool = False
    vocabulary: Any = None
    tokenizer: str = "unicode"

    reads = "text"
    _option_from_data = "vocabulary"

    def __post_init__(self) -> None:
        if not isinstance(self.ngram_range, tuple | list) or len(self.ngram_range) != 2:
            raise TypeError(f"ngram_range must be a pair such as (1, 2), not {quote(self.ngram_range)}.")
        check_whole("The start of ngram_range", self.ngram_range[0])
        check_whole("The end of ngram_range", self.ngram_range[1], least=self.ngram_range[0])
        check_number("min_count", self.min_count, least=1)
        if self.analyzer not in ("word", "char", "char_wb"):
            raise ValueError(f"analyzer must be 'word', 'char' or 'char_wb', not {quote(self.analyzer)}.")
        if self.tokenizer not in ("unicode", "sklearn"):
            raise ValueError(
                f"tokenizer must be 'unicode' or 'sklearn', not {quote(self.tokenizer)}. For another, "
                "count the tokens yourself and use Multinomial."
            )
        if self.binary not in (True, False):
            raise TypeError(f"binary must be True or False, not {quote(self.binary)}.")
        if self.num_features is not None:
            check_whole("num_features", self.num_features)
            if self.min_count > 1 or self.vocabulary is not None:
                raise ValueError("Hashing keeps no words: give num_features, or min_count or vocabulary.")
        super().__post_init__()
        words = as_labels("vocabulary", self.vocabulary)
        if odd := [word for word in words or () if word != str(word).lower()]:
            raise ValueError(f"No text can hold {listing(odd)} of the vocabulary. Give lower-case strings.")
        if words and self.tokenizer == "unicode" and not unicodedata.is_normalized("NFC", " ".join(words)):
            words = as_labels("vocabulary", [unicodedata.normalize("NFC", word) for word in words])
        vars(self).update(ngram_range=tuple(self.ngram_range), vocabulary=words)

    @property
    def _is_undeclared(self) -> bool:
        return self.vocabulary is None and self.num_features is None

    def _spans_columns(self, num_columns: int, named_together: bool) -> bool:
        return False

    def _num_cells(self, num_columns: int) -> int:
        """A text with no words still needs one for its Dirichlet."""
        return self.num_features or max(len(self.vocabulary), 1)

    def _as_values(self, cells: np.ndarray, rng: np.random.Generator) -> list[str]:
        if self.num_features:
            raise ValueError("is hashed, so it has no words to sample. Drop num_features.")
        return [" ".join(np.repeat(self.vocabulary or [""], row)) for row in cells.astype(int)]
