"""What is loaded is what was saved."""

import datetime as dt
from dataclasses import fields, is_dataclass
from decimal import Decimal
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy.sparse
from numpyro.distributions import constraints, transforms

import bayesnb as bnb
from bayesnb.families.base import NAMED
from bayesnb.inference.calibration import Basis, Misfit, PoolPosterior
from bayesnb.methods import METHODS
from bayesnb.storage import recipes, values
from bayesnb.storage.values import Numbers
from bayesnb.terms.views import VIEWS
from bayesnb.terms.views.features import Features
from tests.storage.examples import RECIPES, TABLE, fitted


@pytest.fixture
def reloaded(tmp_path):
    def through_a_file(model):
        model.save(tmp_path / "model.bnb", least_rows=1)
        return bnb.load(tmp_path / "model.bnb")

    return through_a_file


def assert_identical(found, expected, where="model"):
    """Field by field, to the last bit and with the same types."""
    if isinstance(expected, pd.Index):
        found, expected = found.tolist(), expected.tolist()
    assert type(found) is type(expected), where
    if is_dataclass(expected):
        # A block's `suggested` family serves only while it is first fitted, and is not stored.
        for name in (field.name for field in fields(expected) if field.name != "suggested"):
            assert_identical(getattr(found, name), getattr(expected, name), f"{where}.{name}")
    elif isinstance(expected, dict):
        assert_identical(list(found.items()), list(expected.items()), where)
    elif isinstance(expected, tuple | list):
        for j, pair in enumerate(zip(found, expected, strict=True)):
            assert_identical(*pair, f"{where}[{j}]")
    elif isinstance(expected, dist.Distribution):
        assert jax.tree.structure(found) == jax.tree.structure(expected), where
        np.testing.assert_equal(
            *(list(map(np.asarray, jax.tree.leaves(d))) for d in (found, expected)), where
        )
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(found, expected, where, strict=True)
    else:
        assert (found, repr(found)) == (expected, repr(expected)), where


@pytest.mark.parametrize("name", RECIPES)
def test_every_method_and_family_comes_back_identical(name, reloaded):
    model = fitted(name)
    loaded = reloaded(model)
    assert_identical(loaded._fit, model._fit)
    assert loaded.predict_joint_log_proba(TABLE).equals(model.predict_joint_log_proba(TABLE))


def test_the_examples_leave_out_no_method_or_family():
    public = [getattr(bnb, name) for name in bnb.__all__]
    families = {kind for kind in public if isinstance(kind, type) and issubclass(kind, bnb.Family)}
    models = list(map(fitted, RECIPES))
    assert {type(family) for model in models for family in model.schema.values()} == families - {
        bnb.Family,
        bnb.Conjugate,
    }
    assert {type(model.method) for model in models} == set(bnb.methods.METHODS.values())


def test_a_loaded_model_keeps_its_sets_and_its_draws(reloaded):
    model = fitted("calibrated")
    loaded = reloaded(model)
    assert loaded.predict_set(TABLE).equals(model.predict_set(TABLE))
    assert loaded.sample_proba(TABLE, draws=5).equals(model.sample_proba(TABLE, draws=5))


@pytest.mark.parametrize("family", [bnb.Gaussian(), bnb.Bernoulli(), bnb.Multinomial()])
def test_a_model_of_a_sparse_matrix(family, reloaded):
    x = scipy.sparse.csr_array(np.random.default_rng(0).integers(0, 2, (12, 5)))
    model = bnb.fit(x, [0, 1] * 6, families={(3, 1, 4): family, (0, 2): None}, method="posterior")
    assert_identical(reloaded(model)._fit, model._fit)


def test_equal_models_give_equal_files(tmp_path, reloaded):
    reloaded(fitted("posterior")).save(tmp_path / "again.bnb")
    assert (tmp_path / "again.bnb").read_bytes() == (tmp_path / "model.bnb").read_bytes()


OSLO = ZoneInfo("Europe/Oslo")
LABELS = {
    "text": ["", "01", "1", "NaN", "<script>", "$x$", "是", "a\nb\x00"],
    "booleans": [False, True],
    "integers": [-1, 0, 2**70],
    "floats": [-np.inf, 0.1, 1.0, 5e-324],
    "mixed": [1, "1", 2.0, False, b"1", (1, ("a", None)), 1j],
    "exact": [Decimal("1.50"), Fraction(1, 3), UUID(int=5)],
    "calendar": [dt.date(2020, 2, 29), dt.time(1, 2, 3, 4), dt.timedelta(-1, 2, 3)],
    "zoned": [dt.datetime(2020, 1, 1, tzinfo=dt.UTC), dt.datetime(2020, 7, 1, tzinfo=OSLO)],
    "stamps": [pd.Timestamp("2020-01-01 00:00:00.000000001"), pd.Timestamp("2021-01-01")],
    "zoned stamps": [pd.Timestamp(f"2020-10-25 02:30+0{hours}:00").tz_convert(OSLO) for hours in (2, 1)],
    "spans": [pd.Timedelta(1, "ns"), pd.Period("2020Q1"), pd.Interval(0, 1.5, "left")],
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_classes_levels_and_names_keep_their_types(labels, reloaded):
    column = pd.Series(labels, dtype=object)
    table = pd.concat([column, column], axis=1).set_axis(pd.Index(labels[:2], object), axis=1)
    model = bnb.fit(table, labels[0], families=bnb.Categorical())
    loaded = reloaded(model)
    assert_identical(loaded._fit, model._fit)
    assert sorted(map(repr, loaded._schema.classes)) == sorted(map(repr, labels))
    pd.testing.assert_index_equal(loaded.classes, model.classes, exact=True)
    assert loaded.predict(table).tolist() == labels


def test_an_ordered_target_and_columns_named_by_tuples(reloaded):
    y = pd.Categorical(["low", "high"], ["low", "mid", "high"], ordered=True)
    table = pd.DataFrame({("a", 1): list("pq"), ("b", 2): y})
    with pytest.warns(bnb.BayesNBWarning, match="'mid', which no row has"):
        loaded = reloaded(bnb.fit(table, ("b", 2)))
    assert loaded.classes.tolist() == ["low", "mid", "high"]
    assert (loaded.target, list(loaded.schema)) == (("b", 2), [("a", 1)])
    assert loaded.predict(table).tolist() == ["low", "high"]


@pytest.mark.parametrize(
    "value",
    [
        np.True_,
        np.uint64(2**63),
        np.float32(0.1),
        np.str_("a"),
        np.datetime64("2020"),
        np.timedelta64(3, "h"),
    ],
    ids=repr,
)
def test_numpy_scalars_keep_their_types(value):
    assert_identical(values.read_value(values.write_value(value)), value)


def every_prior():
    """Each has arguments that differ, so that any two in the wrong order would show."""
    by_count = {
        1: "HalfCauchy HalfNormal Exponential Chi2",
        2: "Cauchy Gumbel Laplace Levy Logistic LogNormal Normal SoftLaplace LogUniform Uniform Gamma "
        "Gompertz InverseGamma Beta Kumaraswamy BetaProportion Pareto Weibull VonMises",
        3: "StudentT AsymmetricLaplace AsymmetricLaplaceQuantile Dagum DoublyTruncatedPowerLaw",
    }
    for count, names in by_count.items():
        yield from (getattr(dist, name)(*[0.25, 0.5, 0.75][:count]) for name in names.split())
    for bounds in [{"low": 1.0}, {"high": 2.0}, {"low": 1.0, "high": 2.0}]:
        yield from (dist.TruncatedNormal(0.5, 3.0, **bounds), dist.TruncatedGamma(0.5, 3.0, **bounds))
    normal, pair = dist.Normal(0.5, 2.0), np.array([0.25, 0.75])
    steps = [
        transforms.AffineTransform(1.0, 2.0),
        transforms.SoftplusTransform(),
        transforms.PowerTransform(2),
    ]
    yield dist.LowerTruncatedPowerLaw(-2.0, 1.0)
    yield dist.FoldedDistribution(normal)
    yield normal.expand((3, 1))
    yield dist.TransformedDistribution(normal, steps)
    yield dist.TransformedDistribution(normal, [transforms.ExpTransform(), transforms.SigmoidTransform()])
    yield dist.TransformedDistribution(dist.HalfNormal(), transforms.ExpTransform(constraints.positive))
    for domain in [
        *(constraints.nonnegative, constraints.unit_interval, constraints.interval(1.0, 2.0)),
        *(constraints.greater_than(1.0), constraints.greater_than_eq(1.0)),
        *(constraints.less_than(3.0), constraints.less_than_eq(3.0)),
    ]:
        yield dist.TransformedDistribution(dist.Beta(1.0, 2.0), transforms.AffineTransform(2.0, 1.0, domain))
    yield dist.MixtureSameFamily(dist.Categorical(pair), dist.Normal(pair, 1.0))
    yield dist.MixtureGeneral(dist.Categorical(logits=pair), [normal, dist.Cauchy()])


def test_every_listed_prior_comes_back_identical():
    priors, numbers = list(every_prior()), Numbers()
    written = recipes.write_prior(priors, numbers)
    found = recipes.read_prior(written, Numbers(numbers.joined()))
    for back, prior in zip(found, priors, strict=True):
        assert_identical(back, prior, type(prior).__name__)
        assert repr(back.support) == repr(prior.support)
    assert [name for name in recipes.PRIORS if repr(name) not in repr(written)] == []


# The fields that manifest.py and blocks.py write out, or work out from what they write.
TERM = "family statistics range columns sparse blocks weight damping generative borrows stratum"
BY_HAND = {
    "Schema": "names classes target unused notation",
    "Notation": "encoding decimal semicolons missing not_missing merge_spellings layouts placeholders naive",
    # `user_program` is refused, and only such a program has `derived`, `prior` and `log_prior`.
    "Fit": "method class_prior class_counts schema terms num_columns samples calibration stack user_program "
    "discount weights cells_of_levels",
    "Weights": "rows light fractional total squares design_effect continuous log_possible",
    "Samples": "sites sampler derived prior log_prior",
    "ClassPrior": "values fixed uniform",
    "Calibration": "offsets posterior scores score_weights held_out",
    "HeldOut": "evidence y weight",
    "Stack": "views weight sources features importance fallback rate fitted places calibrated_weight notes",
    "Term": TERM,
    "StratifiedColumns": f"{TERM} num_strata",
    "StratifiedBlock": f"{TERM} num_strata",
    "Shares": f"{TERM} num_strata",
    "Strata": "column labels is_own",
    "Range": "low high whole",
    "TwoFloats": "high low",
    "Block": "name columns family given sparse rare strata suggested",  # the last serves only to calibrate
    "RareWords": "words counts",
}


def dataclasses_in(value):
    if is_dataclass(value):
        yield type(value)
        value = tuple(getattr(value, field.name) for field in fields(value))
    for item in value if isinstance(value, tuple) else ():
        yield from dataclasses_in(item)


def test_no_stored_class_has_a_field_that_the_format_lacks():
    """If this fails, a field would be lost on saving. CONTRIBUTING.md says how to change the format."""
    stored = {name: set(keys.split()) for name, keys in BY_HAND.items()}
    kinds = {kind for name in RECIPES for kind in dataclasses_in(fitted(name)._fit)}
    kinds -= {
        *METHODS.values(),
        *NAMED.values(),
        *VIEWS.values(),
        *(PoolPosterior, Misfit, Basis, Features),
    }  # every field of these is written
    assert {kind.__name__: {f.name for f in fields(kind) if f.init} for kind in kinds} == stored
