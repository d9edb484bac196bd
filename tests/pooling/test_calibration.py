"""The calibrated method, through the public interface."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy import special
from sklearn.feature_extraction.text import CountVectorizer

import bayesnb as bnb


def mixed(num_rows, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.choice(3, num_rows, p=[0.5, 0.3, 0.2])
    return pd.DataFrame(
        {
            "shifted": np.where(rng.random(num_rows) < 0.1, np.nan, rng.normal(y)),
            "skewed": rng.lognormal(y == 1),
            "count": rng.poisson(2 + y).astype(float),
            "colour": np.array(list("rgbk"))[(y + rng.choice(4, num_rows, p=[0.55, 0.15, 0.15, 0.15])) % 4],
            "y": y,
        }
    )


def proba(train, new, method="calibrated", **options):
    return bnb.fit(train, "y", method=method, **options).predict_proba(new).to_numpy()


def log_loss(probabilities, y):
    return -np.log(probabilities[np.arange(len(y)), y]).mean()


def two_normals(num_rows, seed):
    """x ~ Normal(±1, 1), so that the true log odds are 2x."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=num_rows)
    return pd.DataFrame({"x": rng.normal(2 * y - 1), "y": y})


def with_copies(table):
    return table.assign(**{f"copy{i}": table.x for i in range(10)})


def test_copies_of_a_column_count_once():
    train, new = with_copies(two_normals(2000, 0)), with_copies(two_normals(300, 1))
    truth = special.expit(2 * new.x)
    assert np.abs(proba(train, new)[:, 1] - truth).mean() < 0.02
    assert np.abs(proba(train, new, "posterior")[:, 1] - truth).mean() > 0.1


def test_columns_of_noise_cost_little():
    def with_noise(table):
        return table.join(pd.DataFrame(np.random.default_rng(len(table)).normal(size=(len(table), 50))))

    train, new = two_normals(400, 0), two_normals(2000, 1)
    assert log_loss(proba(with_noise(train), with_noise(new)), new.y) < 1.05 * log_loss(
        proba(train, new), new.y
    )


def test_a_shape_that_no_normal_has_is_learned():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 4, 3000)
    train = pd.DataFrame({"x": x, "y": rng.random(3000) < np.where(x.astype(int) % 2, 0.9, 0.1)})
    found = proba(train, pd.DataFrame({"x": [0.5, 1.5, 2.5, 3.5]}))[:, 1]
    np.testing.assert_allclose(found, [0.1, 0.9, 0.1, 0.9], atol=0.07)


@pytest.mark.parametrize(
    "method", [bnb.Calibrated(), bnb.Calibrated(max_rows=100)], ids=["all rows", "sample"]
)
class TestInvariance:
    train, new = mixed(300), mixed(50, seed=1)

    def test_order_of_columns(self, method):
        found = proba(self.train.iloc[:, ::-1], self.new, method)
        np.testing.assert_allclose(found, proba(self.train, self.new, method), atol=1e-7)

    def test_units(self, method):
        def converted(table):
            return table.assign(shifted=table.shifted * 1e6 + 1e9, count=table["count"] * 0.1 - 7)

        found = proba(converted(self.train), converted(self.new), method)
        np.testing.assert_allclose(found, proba(self.train, self.new, method), atol=1e-7)

    def test_a_weight_repeats_its_row(self, method):
        weight = np.random.default_rng(0).integers(4, size=len(self.train))
        repeated = self.train.loc[self.train.index.repeat(weight)]
        found = proba(self.train, self.new, method, sample_weight=weight)
        np.testing.assert_allclose(found, proba(repeated, self.new, method), atol=1e-7)


def test_the_order_of_rows_does_not_matter_where_all_are_used():
    train, new = mixed(300), mixed(50, seed=1)
    np.testing.assert_allclose(proba(train.sample(frac=1, random_state=0), new), proba(train, new), atol=1e-7)


def test_a_sample_of_sorted_rows_finds_the_true_odds_of_a_rare_class():
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1], [49_500, 500])
    train, new = pd.DataFrame({"x": rng.normal(2 * y - 1), "y": y}), pd.DataFrame({"x": [0.0, 1.0, 2.0]})
    found = proba(train, new, bnb.Calibrated(max_rows=4000))[:, 1]
    np.testing.assert_allclose(special.logit(found), 2 * new.x - np.log(99), atol=0.5)


def test_the_seed_picks_the_sample():
    train = mixed(300)
    first, again, other = (proba(train, train, bnb.Calibrated(max_rows=100, seed=seed)) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - other).max() > 1e-3


def test_a_fixed_class_prior_multiplies_the_odds_and_holds_without_evidence():
    train, prior = mixed(300), np.array([0.1, 0.2, 0.7])
    new = mixed(5, seed=1).reindex(range(6))
    found = proba(train, new, class_prior=dict(enumerate(prior)))
    expected = proba(train, new, class_prior="uniform") * prior
    np.testing.assert_allclose(found, expected / expected.sum(1, keepdims=True), atol=1e-9)
    np.testing.assert_allclose(found[-1], prior)


def test_a_named_family_is_the_only_view_of_its_column():
    """Poisson log odds are linear in the count, up to the doubt about the rate; bins would make steps."""
    train = mixed(2000)[["count", "y"]]
    found = np.log(proba(train, pd.DataFrame({"count": np.arange(8)}), families=bnb.Poisson()))
    np.testing.assert_allclose(np.diff(found[:, 2] - found[:, 0]), np.log(4 / 2), atol=0.1)


def test_given_hyperparameters_stay():
    families = {"shifted": bnb.Gaussian(loc_strength=3), "colour": bnb.Categorical(concentration=7)}
    schema = bnb.fit(mixed(100), "y", method="calibrated", families=families).schema
    assert (schema["shifted"].loc_strength, schema["colour"].concentration) == (3, 7)


ODD = {
    "two rows": {"x": [0.0, 1.0], "y": [0, 1]},
    "one class": {"x": [0.0, 1.0, 2.0], "y": [0, 0, 0]},
    "a class of one row": {"x": [0.0, 1.0, 2.0, 9.0], "c": list("ppqr"), "y": [0, 0, 0, 1]},
    "no spread within classes": {"x": [0.0] * 5 + [1.0] * 5, "y": [0] * 5 + [1] * 5},
    "a wild value": {"x": [0.0, 1.0, 2.0, 3.0, 4.0, 1e100], "y": [0, 0, 0, 1, 1, 1]},
    "neighbouring floats": {"x": 1 + np.arange(6) * 2.0**-52, "y": [0, 0, 0, 1, 1, 1]},
}


@pytest.mark.parametrize("columns", ODD.values(), ids=ODD)
@pytest.mark.parametrize("weight", [1e-3, 1, 1e9])
def test_odd_tables_give_probabilities(columns, weight):
    train = pd.DataFrame(columns)
    new = pd.concat([train, train.head(1).assign(x=-1e17)])
    found = proba(train, new, classes=[0, 1, 2], sample_weight=np.full(len(train), weight))
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found.sum(1), 1)


@pytest.mark.parametrize("cell", [np.nan, 7.0])
def test_columns_without_evidence_leave_the_class_frequencies(cell):
    train = pd.DataFrame({"x": cell, "y": [0] * 30 + [1] * 90})
    np.testing.assert_allclose(proba(train, pd.DataFrame({"x": [3.0]})), [[0.25, 0.75]], atol=0.01)


def test_perfect_separation_is_confident_but_not_certain():
    train = pd.DataFrame({"x": np.r_[0:20, 100:120], "y": [0] * 20 + [1] * 20})
    assert 0.9 < proba(train, pd.DataFrame({"x": [110]}))[0, 1] < 0.999


def test_more_views_than_are_weighted_keeps_the_useful_ones():
    rng = np.random.default_rng(0)
    y, x = rng.integers(2, size=300), rng.normal(size=(300, 260))
    x[:, -1] += 4 * y
    assert (bnb.fit(x[:100], y[:100], method="calibrated").predict(x[100:]) == y[100:]).mean() > 0.93


def documents(num_rows, seed):
    """Word counts in which every word comes with four synonyms, so that it is counted five times."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=num_rows)
    rates = np.where(np.arange(20) % 2 == y[:, None], 0.6, 0.4)
    return scipy.sparse.csr_array(np.tile(rng.poisson(rates), 5)), y


@pytest.mark.parametrize("family", [bnb.Multinomial(), bnb.Bernoulli(), bnb.Gaussian()], ids=repr)
def test_a_sparse_block_is_tempered(family):
    (x, y), (new, truth) = documents(600, 0), documents(500, 1)
    if isinstance(family, bnb.Bernoulli):
        x, new = x > 0, new > 0
    calibrated, posterior = (
        log_loss(bnb.fit(x, y, method=method, families=family).predict_proba(new).to_numpy(), truth)
        for method in (bnb.Calibrated(max_rows=500), "posterior")
    )
    assert calibrated < min(0.8 * posterior, np.log(2))


def mail(num_rows, seed):
    """Texts of very different lengths that say the same thing over and over, rightly 4 times in 5."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=num_rows)
    topics = np.where(rng.random(num_rows) < 0.8, y, 1 - y)
    words = [20 * topic + rng.integers(20, size=rng.integers(2, 60)) for topic in topics]
    return pd.DataFrame({"body": [" ".join(f"w{word}" for word in text) for text in words], "y": y})


def test_long_texts_are_damped_wherever_the_score_is_used():
    train, new = mail(400, 0), mail(100, 1)
    model = bnb.fit(train, "y", method="calibrated", families=bnb.Text())
    found = model.predict_log_proba(new).to_numpy()
    assert np.exp(found.max(1)).mean() == pytest.approx(0.8, abs=0.06)
    jitted = jax.jit(lambda predictor, x: predictor.log_proba(x))(model.predictor, model.encode(new))
    np.testing.assert_allclose(jitted, found, atol=1e-3)
    own = model.predict_log_proba(train).to_numpy()[np.arange(400), train.y]
    assert 0 < own.mean() - model.loo(train, "y").mean() < 0.1
    posterior = bnb.fit(train, "y", method="posterior", families=model.schema["body"])
    density = [m.predictor.log_density(m.encode(new)) for m in (model, posterior)]
    np.testing.assert_allclose(*density, rtol=1e-5)


def test_words_that_occur_once_teach_nothing():
    """They are unknown in new texts, so the class frequencies must come from the class prior."""
    train = pd.DataFrame({"body": [f"a{i} b{i} c{i}" for i in range(200)], "y": [0] * 160 + [1] * 40})
    found = proba(train, pd.DataFrame({"body": ["all new"]}), families=bnb.Text())
    np.testing.assert_allclose(found, [[0.8, 0.2]], atol=0.01)


def test_counts_from_a_vectoriser_are_calibrated_like_their_text():
    train = mail(200, 0)
    train["body"] += [f" once{i}" * (3 * label) for i, label in enumerate(train.y)]
    new, vectoriser = mail(50, 1), CountVectorizer()
    counted = bnb.fit(
        vectoriser.fit_transform(train.body), train.y, method="calibrated", families=bnb.Multinomial()
    )
    found = counted.predict_proba(vectoriser.transform(new.body))
    np.testing.assert_allclose(found, proba(train, new, families=bnb.Text()), atol=1e-7)


def test_narrow_kernels_are_not_trusted_for_remembering_their_rows():
    train = two_normals(200, 0).assign(x=np.random.default_rng(1).normal(size=200))
    found = proba(train, train, families=bnb.KernelDensity(bandwidth=1e-3))
    assert np.median(np.abs(found - 0.5)) < 0.1


def test_a_sampled_family_is_weighted_too():
    train, new = two_normals(300, 0), two_normals(200, 1)
    train, new = (table.assign(copy=table.x) for table in (train, new))
    found = proba(train, new, families=bnb.StudentT())
    assert np.abs(found[:, 1] - special.expit(2 * new.x)).mean() < 0.04
