"""Expected values are Weka's, or come from counting rows one by one."""

from itertools import product

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats
from sklearn.metrics import mutual_info_score

import bayesnb as bnb

X = pd.DataFrame(
    {
        "b": list("prqpprprrqpqpqpprrqppprqrrrrrr"),
        "a": list("rppppqqqpqppqpppqqqpppqqpqqqrq"),
        "c": list("pqpppppqqrprrrpppprrppqrqqqqqq"),
        "d": list("rqqppqpqrqpqrpqpqqqrppqprrqrrq"),
    }
)
Y = np.array([letter == "y" for letter in "ynnnnyyynnnnynnnyynnnnyynnyyny"], int)
QUERY = pd.DataFrame(map(list, ["pppp", "qrpq", "rrqp", "rpqr", "q?pq", "?r?p"]), columns=list("abcd"))
QUERY = QUERY.mask(QUERY == "?")
both = pytest.mark.parametrize("family", [bnb.TreeAugmented(), bnb.OneDependence()], ids=repr)

# A chain u - v - w - z of 2, 4, 3 and 2 levels, with a root in its middle.
RNG = np.random.default_rng(0)
LABELS, U = RNG.integers(0, 2, (2, 120))
V = 2 * U + RNG.integers(0, 2, 120)
W = np.where(RNG.random(120) < 0.8, (V + LABELS) % 3, 0)
CHAIN = pd.DataFrame({"w": W, "u": U, "z": ((W == 1) ^ (RNG.random(120) < 0.05)) * 1, "v": V}) * 1.0
GAPPY = CHAIN.mask(RNG.random(CHAIN.shape) < 0.2)
PARENTS = {"w": None, "u": "v", "z": "w", "v": "w"}


def parents_in(model):
    table = model.summary().dropna(subset="column").drop_duplicates("column")
    return dict(zip(table.column, table.parent, strict=True))


def by_counting(row, own, parents):
    """p(row) under one tree, fitted to the rows `own`; its gaps are filled in every way."""
    total = 0
    for cells in product(*(np.unique(CHAIN[k]) if np.isnan(v) else [v] for k, v in row.items())):
        cells, chance = dict(zip(row.index, cells, strict=True)), 1
        for name, parent in parents.items():
            seen = own[name].to_numpy()[own[parent].to_numpy() == cells[parent] if parent else ...]
            chance *= ((seen == cells[name]).sum() + 1) / ((seen >= 0).sum() + CHAIN[name].nunique())
        total += chance
    return total


def joint(family, row, x, y):
    trees = [PARENTS]
    if isinstance(family, bnb.OneDependence):
        trees = [dict.fromkeys(x, root) | {root: None} for root in row.dropna().index]
    densities = [np.mean([by_counting(row, x[y == c], tree) for tree in trees]) for c in (0, 1)]
    return np.log(densities) + np.log((np.bincount(y) + 1) / (len(y) + 2))


def test_the_tree_is_wekas():
    """Weka 3.6.14: BayesNet -D -Q ...local.TAN -- -S ENTROPY -E ...SimpleEstimator -- -A 1.0."""
    model = bnb.fit(X, Y, families=bnb.TreeAugmented(), method=bnb.Point(class_alpha=1))
    assert parents_in(model) == {"b": None, "a": "b", "c": "b", "d": "b"}
    weka = [0.030284785, 0.975487464, 0.216520333, 0.887261832]
    np.testing.assert_allclose(model.predict_proba(QUERY)[1][:4], weka, atol=1e-9)


def test_the_average_is_wekas():
    """Weka 3.6.14's AODE. It adds a row to each pair of a class and a level, so here three to a class."""
    model = bnb.fit(X, Y, families=bnb.OneDependence(), method=bnb.Point(class_alpha=3))
    weka = [0.025681131, 0.948805406, 0.286247799, 0.495721936, 0.837647351, 0.477794793]
    np.testing.assert_allclose(model.predict_proba(QUERY)[1], weka, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_the_tree_has_the_most_information(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(0, rng.integers(2, 5, 7), (80, 7)), rng.integers(0, 3, 80)
    information = np.zeros((7, 7))
    for j, k, c in product(range(7), range(7), range(3)):
        information[j, k] += (j < k) * np.mean(y == c) * mutual_info_score(x[y == c, j], x[y == c, k])
    expected = {frozenset(edge) for edge in np.argwhere(sparse.csgraph.minimum_spanning_tree(-information))}
    found = parents_in(bnb.fit(x, y, families=bnb.TreeAugmented()))
    assert found.pop(0) is None and set(map(frozenset, found.items())) == expected


@both
def test_gaps_in_training_and_in_prediction(family):
    model, rows = bnb.fit(GAPPY, LABELS, families=family, method="posterior"), GAPPY[:12]
    expected = [joint(family, row, GAPPY, LABELS) for _, row in rows.iterrows()]
    np.testing.assert_allclose(model.predict_joint_log_proba(rows), expected)
    np.testing.assert_allclose(model.explain(rows).groupby("row").sum(), expected)
    found = jax.jit(bnb.Predictor.joint_log_proba)(model.predictor, rows.to_numpy())
    np.testing.assert_allclose(found, expected, atol=1e-5)
    refits = [joint(family, row, GAPPY.drop(i), np.delete(LABELS, i)) for i, row in rows.iterrows()]
    np.testing.assert_allclose(
        model.loo(GAPPY, LABELS)[:12], special.log_softmax(refits, 1)[range(12), LABELS[:12]]
    )


def test_the_evidence_is_that_of_the_tree():
    expected = special.betaln(*np.bincount(LABELS) + 1)
    for name, parent in PARENTS.items():
        counts = pd.crosstab([LABELS, CHAIN[parent] if parent else LABELS], CHAIN[name]).to_numpy()
        expected += (
            special.gammaln(counts + 1).sum() - np.log(special.poch(counts.shape[1], counts.sum(1))).sum()
        )
    fit = lambda family: bnb.fit(CHAIN, LABELS, families=family, method="posterior")  # noqa: E731
    assert fit(bnb.TreeAugmented()).log_evidence == pytest.approx(expected)
    with pytest.raises(ValueError, match="OneDependence has no log_evidence"):
        _ = fit(bnb.OneDependence()).log_evidence


@both
def test_rows_add_up_whatever_levels_and_order_of_columns(family):
    weight = np.resize([1, 3, 2], len(Y))
    expected = bnb.fit(X.loc[X.index.repeat(weight)], Y.repeat(weight), families=family).predict_proba(QUERY)
    first = bnb.fit(X[:2], Y[:2], families=family, sample_weight=weight[:2])
    rest = bnb.fit(X.iloc[2:, ::-1], Y[2:], families=family, sample_weight=weight[2:])
    for model in (first.update(X[2:], Y[2:], weight[2:]), bnb.merge([first, rest])):
        np.testing.assert_allclose(model.predict_proba(QUERY), expected)


@both
def test_draws_average_to_the_predictive(family):
    model, rows = bnb.fit(X, Y, families=family, method="posterior"), QUERY[:4]
    draws = model.sample_proba(rows, draws=600)
    assert (abs(draws.mean("draw") - model.predict_proba(rows)) < 4 * draws.std("draw") / 600**0.5).all()


def test_the_summary_has_each_level_given_its_parents():
    table = bnb.fit(X, Y, families=bnb.TreeAugmented(), method="posterior").summary()
    assert len(table) == 2 + 2 * (3 + 3 * 9)
    line = table.query("column == 'd' and `class` == 1 and parent_level == 'r' and level == 'q'").squeeze()
    seen = X.d[(X.b == "r") & (Y == 1)]
    beta = stats.beta(1 + (seen == "q").sum(), 2 + (seen != "q").sum())
    np.testing.assert_allclose([line.estimate, line.lower, line.upper], [beta.mean(), *beta.interval(0.9)])
    own = bnb.fit(X, Y, families=bnb.OneDependence()).summary()
    assert own.estimate.tolist() == pytest.approx(bnb.fit(X, Y).summary().estimate.tolist())


def test_synthetic_rows_follow_the_tree():
    model = bnb.fit(CHAIN, LABELS, families=bnb.TreeAugmented(parts=bnb.Categorical()))
    shares = model.sample(20000).value_counts(normalize=True).reset_index()[:10]
    joints = np.exp(model.predict_joint_log_proba(shares)).to_numpy()
    np.testing.assert_allclose(shares.proportion, joints[range(10), shares["class"]], atol=0.008)


def test_what_cannot_work_is_refused():
    numbers = pd.DataFrame(RNG.normal(size=(30, 2)))
    with pytest.raises(ValueError, match=r"Give all the same `parts`, such as Binned\(edges"):
        bnb.merge([bnb.fit(numbers + shift, Y, families=bnb.TreeAugmented()) for shift in (0, 1)])
    with pytest.raises(ValueError, match="has 2 parts for 4 columns"):
        bnb.fit(X, Y, families=bnb.TreeAugmented(parts=[bnb.Categorical()] * 2))
    with pytest.raises(ValueError, match="parts must be Categorical or Binned"):
        bnb.OneDependence(parts=bnb.Gaussian())
    with pytest.raises(ValueError, match=r"too many\. Give it fewer columns, and none of identifiers"):
        bnb.fit(
            X.assign(e=pd.Categorical(X.a, [*"pqr", *map(str, range(5000))])), Y, families=bnb.OneDependence()
        )
