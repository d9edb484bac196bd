"""`explain` takes the joint apart into terms that can be checked by hand."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy.sparse
from scipy import stats

import bayesnb as bnb

MAIL = pd.DataFrame(
    {"text": ["win win cash now", "lunch now"], "sender": ["new", "old"], "kind": ["spam", "ham"]},
    ["m1", "m2"],
)
G = pd.DataFrame({"x": [0.0, 2, 3, 5], "y": list("aabb")})
QUICK = bnb.SVI(num_steps=300)


def words(text, top=10, **options):
    model = bnb.fit(MAIL[["text", "kind"]], "kind", **{"families": bnb.Text()} | options)
    return (
        model.explain(pd.DataFrame({"text": [text]}), top=top).droplevel("row").drop("(prior)").droplevel(0)
    )


def test_each_column_has_its_own_log_density():
    table = G.assign(c=list("ppqp"), k=7.0)
    rows = pd.DataFrame({"x": [2, np.nan], "c": ["q", "p"], "k": 9.0}, ["u", "v"])
    terms = bnb.fit(table, "y", class_prior={"a": 0.1, "b": 0.9}).explain(rows)
    assert terms.index.names == ["row", "block", "term"] and terms.columns.tolist() == ["a", "b"]
    assert terms.index.tolist() == [(row, block, "") for row in "uv" for block in ["(prior)", "x", "c", "k"]]
    first = [[0.1, 0.9], stats.norm([1, 4], 2**0.5).pdf(2), [1 / 4, 2 / 4], [1, 1]]
    np.testing.assert_allclose(np.exp(terms), [*first, [0.1, 0.9], [1, 1], [3 / 4, 2 / 4], [1, 1]], rtol=1e-7)


def test_words_come_in_order_of_how_much_they_decide():
    terms = words("Now lunch, win win unknown")
    assert terms.index.tolist() == ["win", "lunch", "now", "(other)"]
    expected = [[1 / 6**2, (3 / 8) ** 2], [2 / 6, 1 / 8], [2 / 6, 2 / 8], [1, 1]]
    np.testing.assert_allclose(np.exp(terms), expected)


@pytest.mark.parametrize(
    ("top", "other"), [(1, [4 / 6**2, 2 / 8**2]), (0, [4 / 6**4, 18 / 8**4])], ids=["one", "none"]
)
def test_the_words_beyond_the_top_are_one_term(top, other):
    terms = words("now lunch win win", top)
    assert len(terms) == top + 1
    np.testing.assert_allclose(np.exp(terms.loc["(other)"]), other)


def test_a_posterior_shares_the_length_out_among_the_words():
    terms = words("win win lunch", method="posterior")
    per_token = np.array([6 * 7 * 8, 8 * 9 * 10]) ** (1 / 3)
    np.testing.assert_allclose(np.exp(terms[:2]), [[1 * 2, 3 * 4] / per_token**2, [2, 1] / per_token])
    assert terms.loc["(other)"].tolist() == [0, 0]


def test_only_the_word_that_rules_a_class_out_is_blamed():
    terms = words("win now", 1, method=bnb.Point(alpha=0))
    assert terms.index.tolist() == ["win", "(other)"]
    np.testing.assert_allclose(np.exp(terms), [[0, 2 / 4], [1 / 2, 1 / 4]])


def test_a_sampled_fit_names_the_words_too():
    terms, exact = words("win lunch", method=QUICK), words("win lunch")
    assert set(terms.index) == {"win", "lunch", "(other)"}
    np.testing.assert_allclose(np.exp(terms.loc[exact.index[:2]]), np.exp(exact[:2]), atol=0.1)


def test_counts_are_named_by_column_and_hashed_words_by_bucket():
    counts = pd.DataFrame({"u": [3, 1], "v": [1, 1], "w": [0, 2]})
    terms = bnb.fit(counts, ["a", "b"], families=bnb.Multinomial()).explain(counts[:1])
    assert terms.index.tolist()[1:] == [(0, "u", "u"), (0, "u", "v"), (0, "u", "(other)")]
    assert words("win", families=bnb.Text(num_features=1)).index.tolist() == ["#0", "(other)"]


def test_a_sparse_entry_counts_against_its_absence():
    model = bnb.fit(scipy.sparse.csr_array([[1, 0], [0, 0]]), ["a", "b"], families=bnb.Bernoulli())
    terms = model.explain(scipy.sparse.csr_array(([1, 0], [0, 1], [0, 2])))  # with a stored zero
    assert terms.index.get_level_values("term").tolist() == ["", 0, "(other)"]
    np.testing.assert_allclose(np.exp(terms[1:]), [[2, 1 / 2], [1 / 3 * 2 / 3, 2 / 3 * 2 / 3]])


def test_labels_of_any_kind_and_unseen_levels():
    model = bnb.fit(MAIL.rename(columns={"sender": 7}), "kind", families={"text": bnb.Text()})
    rows = pd.DataFrame({"text": [None, ""], 7: ["odd", "new"]}, pd.MultiIndex.from_tuples([("a", 1)] * 2))
    with pytest.warns(bnb.BayesNBWarning, match="'odd' in column 7"):
        terms = model.explain(rows)
    assert terms.index.tolist()[:3] == [
        (("a", 1), *key) for key in [("(prior)", ""), ("text", "(other)"), (7, "")]
    ]
    np.testing.assert_allclose(np.exp(terms.iloc[[2, 5]]), [[1, 1], [1 / 3, 2 / 3]])


@pytest.mark.parametrize("method", ["point", "posterior", "calibrated"])
def test_the_terms_of_every_closed_form_add_up_to_the_joint(method):
    rng, y = np.random.default_rng(0), np.arange(60) % 3
    families = {"g": bnb.Gaussian(), "l": bnb.LogNormal(), "e": bnb.Exponential(), "i": bnb.Binned()}
    families |= {"k": bnb.KernelDensity(), "p": bnb.Poisson(), ("m", "n"): bnb.Multinomial()}
    table = pd.DataFrame({name: 1.0 + rng.poisson(2 + y) for name in "gleikpmn"})
    table = table.assign(b=rng.random(60) < (y + 1) / 4, t=["up " * c + "down up down" for c in y])
    table = table.mask(rng.random(table.shape) < 0.1)
    model = bnb.fit(table, y, method=method, families=families | {"b": bnb.Bernoulli(), "t": bnb.Text()})
    terms = model.explain(table[:8], top=1)
    assert terms.index.is_unique
    np.testing.assert_allclose(terms.groupby("row").sum(), model.predict_joint_log_proba(table[:8]))


def test_what_a_users_program_shares_between_blocks_is_a_term():
    def program(x=None, y=None, *, sample_weight=None, num_rows=None):
        numpyro.deterministic("class_probs", np.array([0.5, 0.5]))
        probs = numpyro.sample("shared", dist.Dirichlet(np.ones((2, 2))).to_event())
        numpyro.deterministic("0.probs", probs)
        numpyro.deterministic("2.probs", probs[:, 0])

    x = np.array([[2.0, 0, 1], [0, 2, 0]])
    families = {(0, 1): bnb.Multinomial(), 2: bnb.Bernoulli()}
    model = bnb.fit(x, ["a", "b"], families=families, method=QUICK, program=program)
    terms = model.explain(x)
    np.testing.assert_allclose(terms.groupby("row").sum(), model.predict_joint_log_proba(x))
    # With p uniform, E[p³] / (E[p²] E[p]) = 3/2.
    np.testing.assert_allclose(np.exp(terms.xs("(shared)", level="block")), 3 / 2, atol=0.2)
