"""Wrong input gets an error that names the column, the value and the remedy."""

from types import SimpleNamespace

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayesnb as bnb

TABLE = pd.DataFrame({"size": [0.0, 2, 3, 5], "colour": list("pqpq"), "kind": list("aabb")})
GAMMA = bnb.Custom(dist.Gamma, priors={"concentration": 2, "rate": dist.LogNormal(0, 1)})


def with_size(value):
    return TABLE.assign(size=[1, 2, value, 4])


@pytest.mark.parametrize(
    ("data", "target", "options", "message"),
    [
        (TABLE[:0], "kind", {}, "no rows"),
        (TABLE[["kind"]], "kind", {}, "no columns"),
        (TABLE, "Kidn", {}, "no column 'Kidn'.*Did you mean 'kind'"),
        (TABLE[["size", "size", "kind"]], "kind", {}, "duplicate column names: 'size'"),
        (TABLE.set_axis([1, "1", "kind"], axis=1), "kind", {}, "spelled '1'"),
        (np.zeros((1000, 1)), np.linspace(0, 1, 1000), {}, "1,000 distinct values.*not a classification"),
        (np.zeros(4), list("aabb"), {}, r"two axes.*\(4,\)"),
        ({"size": [1, 2]}, list("ab"), {}, "must be a DataFrame.*not a dict"),
        (TABLE, list("aab"), {}, "4 rows, but the target has 3"),
        (TABLE, TABLE[["kind"]], {}, r"shape \(4, 1\)"),
        (TABLE, TABLE.kind[::-1], {}, "index of the target differs"),
        (with_size(np.inf), "kind", {}, "'size' holds inf in row 2.*NaN"),
        (with_size(1e200), "kind", {}, "'size'.*overflow"),
        (with_size("big"), "kind", {"families": {"size": bnb.Gaussian()}}, "'size'.*row 2 has 'big'"),
        (with_size([1]), "kind", {}, "'size' holds values such as lists"),
        (with_size(-1), "kind", {"families": {"size": bnb.Poisson()}}, "'size' holds -1 in row 2.*Poisson"),
        (with_size(0.5), "kind", {"families": {"size": bnb.Poisson()}}, "'size' holds 0.5.*whole numbers"),
        (with_size(-1), "kind", {"families": {"size": bnb.Exponential()}}, "'size' holds -1"),
        (with_size(0), "kind", {"families": {"size": bnb.LogNormal()}}, "'size' holds 0.*above 0"),
        (with_size(-1), "kind", {"families": {"size": GAMMA}}, "'size' holds -1 in row 2.*Custom"),
        (TABLE, "kind", {"families": {"size": bnb.Bernoulli()}}, "'size' holds 2 in row 1.*0 and 1"),
        (TABLE.assign(size=1j), "kind", {}, "'size' holds complex.*leave it out"),
        (TABLE, "kind", {"families": {"colour": bnb.Categorical(levels=["p"])}}, "'colour' holds 'q'"),
        (TABLE, "kind", {"families": {"sise": None}}, "Did you mean 'size'"),
        (TABLE, "kind", {"families": bnb.Gaussian}, r"write Gaussian\(\)"),
        (TABLE, "kind", {"families": {"size": "gaussian"}}, "'gaussian' is not a family"),
        (TABLE, "kind", {"families": {"size": None, ("size", "colour"): None}}, "'size' is given two"),
        (TABLE, "kind", {"families": {"colour": bnb.Categorical(concentration=[1, 2, 3])}}, "'colour' has 2"),
        (
            TABLE,
            "kind",
            {"families": {"colour": bnb.Categorical(concentration=0)}, "method": "posterior"},
            "'colour' has concentration 0",
        ),
        (TABLE, "kind", {"method": "bayes"}, "Unknown method 'bayes'.*'posterior'"),
        (TABLE, "kind", {"sample_weight": [1, 1, -1, 1]}, "row 2 has -1"),
        (TABLE, "kind", {"sample_weight": [1, np.nan, 1, 1]}, "row 1 has nan"),
        (TABLE, "kind", {"sample_weight": [0] * 4}, "no rows"),
        (TABLE, "kind", {"classes": ["a"]}, "labels 'b' are not among the classes"),
        (TABLE, "kind", {"class_prior": {"a": 1}}, "differs in 'b'"),
        (TABLE, "kind", {"class_prior": {"a": 0.5, "b": 0.6}}, "sum to 1, not 1.1"),
        (TABLE, "kind", {"class_prior": [0.5, 0.5]}, "class_prior takes"),
        (TABLE, "kind", {"class_prior": dist.Dirichlet(np.ones(3))}, "each of the 2 classes"),
        (TABLE, "kind", {"program": print}, "use method='nuts' or 'svi'"),
    ],
)
def test_fit_refuses(data, target, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bnb.fit(data, target, **options)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (TABLE.drop(columns="size"), {}, "no column 'size'"),
        (np.zeros((1, 2)), {}, "pass a DataFrame"),
        (TABLE.iloc[0], {}, "not a Series"),
        (with_size(-np.inf), {}, "'size' holds -inf in row 2"),
        (with_size("big"), {}, "'size'.*row 2 has 'big'"),
        (TABLE, {"ties": "random"}, "'first' or 'last'"),
        (TABLE, {"cost": np.eye(2)}, "cost must be a DataFrame"),
        (TABLE, {"cost": pd.DataFrame({"a": [0]}, ["a"])}, "no row for the classes 'b'"),
        (TABLE, {"cost": pd.DataFrame({"a": [0, np.nan]}, ["a", "b"])}, "cost of 'a' when the class is 'b'"),
    ],
)
def test_predict_refuses(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bnb.fit(TABLE, "kind").predict(data, **options)


def test_an_array_must_keep_its_width():
    model = bnb.fit(np.arange(8.0).reshape(4, 2), list("aabb"))
    with pytest.raises(ValueError, match="3 columns, but the model was fitted on 2"):
        model.predict(np.zeros((1, 3)))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (bnb.Point, {"alpha": -1}),
        (bnb.Point, {"ddof": "1"}),
        (bnb.NUTS, {"num_chains": 0}),
        (bnb.SVI, {"num_steps": 1.5}),
        (bnb.Posterior, {"nuts": "fast"}),
        (bnb.Gaussian, {"scale": 0}),
        (bnb.Gaussian, {"loc": np.nan}),
        (bnb.Poisson, {"strength": 0}),
        (bnb.Categorical, {"levels": "abc"}),
        (bnb.Categorical, {"levels": [1, 1]}),
        (bnb.Bernoulli, {"concentration": -1}),
        (bnb.Binned, {"edges": [2, 1]}),
    ],
)
def test_a_wrong_option_is_named(kind, options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        kind(**options)


def test_a_point_fit_has_no_posterior():
    model = bnb.fit(TABLE, "kind")
    for call in (
        lambda: model.sample_proba(TABLE),
        lambda: model.uncertainty(TABLE),
        lambda: model.log_evidence,
    ):
        with pytest.raises(ValueError, match='method="posterior"'):
            call()


@pytest.mark.parametrize(
    ("rows", "message"), [(TABLE[1:], "counts differ"), (with_size(3), "column 'size' differs")]
)
def test_loo_refuses_other_rows(rows, message):
    with pytest.raises(ValueError, match=message):
        bnb.fit(TABLE, "kind", method="posterior").loo(rows, "kind")


@pytest.mark.parametrize(
    ("columns", "classes", "family", "size"),
    [
        (5000, 5000, bnb.Gaussian(), "Gaussian for column '0' and 4,999 more, in 5,000 classes.* 8 GB"),
        (5000, 2, bnb.MultivariateGaussian(), "MultivariateGaussian for .* 2 classes.* 19 GB"),
        (1, 5000, bnb.Categorical(levels=range(100_000)), "Categorical for column '0', in 5,000 .* 16 GB"),
    ],
)
def test_a_fit_that_the_machine_cannot_hold_is_refused_before_it_counts(
    columns, classes, family, size, monkeypatch
):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=4e9))
    with pytest.raises(ValueError, match=f"{size}, and this process may have 4.0. Give it fewer columns"):
        bnb.fit(np.zeros((2, columns)), [0, 1], classes=range(classes), families=family)
