"""Weights, copies and groups say no more than the observations behind them.

The oracle is the fit of the table without the oddity, scored on rows that neither fit has seen.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier

import bayesnb as bnb
from bayesnb.data.counting import first_count
from bayesnb.data.labels import read_training
from bayesnb.inference import units

pytestmark = pytest.mark.filterwarnings("ignore::bayesnb.BayesNBWarning")
POOLED = ["calibrated", "stacked"]


def normals(rows, seed, share=0.5):
    rng = np.random.default_rng(seed)
    y = 1 * (rng.random(rows) < share)
    return pd.DataFrame(rng.normal(0.45 * y[:, None], size=(rows, 6)), columns=list("abcdef")).assign(y=y)


def of_truth(by_class, rows):
    return by_class.to_numpy()[range(len(rows)), by_class.columns.get_indexer(rows.y)]


def log_loss(model, rows):
    return -of_truth(model.predict_log_proba(rows), rows).mean()


def with_noise(rows, seed=5):
    return rows.assign(noise=np.random.default_rng(seed).normal(size=len(rows)))


@dataclass(eq=False)
class Split:
    train: pd.DataFrame
    new: pd.DataFrame
    method: str

    @cached_property
    def plain(self):
        return self.fit(self.train)

    def fit(self, rows, **options):
        return bnb.fit(rows, "y", method=self.method, **options)

    def assert_as_plain(self, model, plain=None):
        new, plain = with_noise(self.new), plain or self.plain
        assert log_loss(model, new) < log_loss(plain, new) + 0.03
        # One split of a real table moves the cover by 0.02 or so, that of the plain fit too.
        ours, theirs = (of_truth(own.predict_set(new), new).mean() for own in (model, plain))
        assert ours >= (0.87 if "a" in new else min(theirs, 0.9) - 0.04)


@pytest.fixture(
    scope="module",
    params=[(table, method) for table in ("normals", "diabetes", "credit-g") for method in POOLED],
    ids="-".join,
)
def split(request):
    name, method = request.param
    if name == "normals":
        return Split(normals(300, 0), normals(4000, 1), method)
    table = pd.read_csv(request.getfixturevalue("shared") / "tables" / f"{name}.csv")
    table = table.rename(columns={"class": "y"}).sample(frac=1, random_state=0)
    return Split(table[:300], table[300:], method)


SURVEY = np.random.default_rng(2).uniform(500, 1500, 300)


@pytest.mark.parametrize(
    "weight", [SURVEY, SURVEY.round(), np.full(300, 1 / 300)], ids=["any", "whole", "shares"]
)
def test_importance_weights(split, weight):
    split.assert_as_plain(split.fit(split.train, sample_weight=weight))


def rounded(rows):
    """As if written by another program, which no number survives exactly."""
    numbers = rows.drop(columns="y").select_dtypes("number")
    return rows.assign(**(numbers * (1 + 1e-5)).round(6))


COPIES = {
    "three times": lambda rows: pd.concat([rows] * 3),
    "rounded": lambda rows: pd.concat([rows, rounded(rows)]),
    "beside noise": lambda rows: with_noise(pd.concat([rows] * 2), seed=6),
}


@pytest.mark.parametrize("copied", COPIES)
def test_copies(split, copied):
    split.assert_as_plain(split.fit(COPIES[copied](split.train)))


def test_an_oversampled_class(split):
    rows = normals(1000, 3, share=0.05) if "a" in split.train else split.train
    common, rare = (rows[rows.y == label] for label in rows.y.value_counts().index)
    rows = pd.concat([common, rare := rare[:50]])
    drawn = pd.concat([common, rare.sample(len(common), replace=True, random_state=0)])
    balanced = split.new.groupby("y").sample(split.new.y.value_counts().min(), random_state=0)
    plain = split.fit(rows, class_prior="uniform")
    Split(rows, balanced, split.method).assert_as_plain(split.fit(drawn), plain)


def test_gaps_that_go_with_the_class_are_ignored(split):
    rows = with_noise(normals(1000, 0) if "a" in split.train else split.train, seed=6)
    chance = np.where(rows.y == rows.y.max(), 0.9, 0.1)
    gapped = rows.assign(noise=rows.noise.mask(np.random.default_rng(0).random(len(rows)) < chance))
    split.assert_as_plain(split.fit(gapped), split.fit(rows))


def test_a_row_number_is_left_out_and_named(split):
    rows = split.train.sort_values("y").assign(id=range(300), mail=[f"u{i}@example.org" for i in range(300)])
    with pytest.warns(bnb.BayesNBWarning, match="'id'.*'mail'"):
        model = split.fit(rows)
    np.testing.assert_allclose(
        model.predict_proba(split.new), split.plain.predict_proba(split.new), atol=1e-6
    )


@pytest.mark.parametrize("method", ["point", "posterior", *POOLED])
def test_the_scale_of_importance_weights_changes_no_probability(method):
    rows = normals(300, 0)
    options = {"method": bnb.Point(ddof=0) if method == "point" else method}
    small, large = (bnb.fit(rows, "y", sample_weight=SURVEY * scale, **options) for scale in (1e-6, 1e3))
    np.testing.assert_allclose(small.predict_proba(rows), large.predict_proba(rows), atol=1e-6)


def test_a_point_fit_gives_the_classic_weighted_estimates():
    rows = normals(300, 0)
    found = bnb.fit(rows, "y", sample_weight=SURVEY).summary().query("column == 'a' and `class` == 1")
    own, weight = rows.a[rows.y == 1], SURVEY[rows.y == 1]
    mean = np.average(own, weights=weight)
    variance = weight @ (own - mean) ** 2 / (weight.sum() - 1)
    assert found.estimate.tolist() == pytest.approx([mean, variance**0.5])


def test_a_posterior_is_as_sure_as_its_rows_allow():
    rows, width = normals(300, 0), lambda own: (own.upper - own.lower).mean()
    plain, weighted = (bnb.fit(rows, "y", method="posterior", sample_weight=own) for own in (None, SURVEY))
    kish = SURVEY.sum() ** 2 / (SURVEY**2).sum()
    assert f"which count as {kish:.0f}" in repr(weighted)
    ratio = width(weighted.uncertainty(rows)) / width(plain.uncertainty(rows))
    assert ratio == pytest.approx((300 / kish) ** 0.5, rel=0.1)


@pytest.mark.parametrize("weight", [SURVEY, SURVEY.round(), SURVEY / 1e6], ids=["any", "whole", "shares"])
def test_every_door_reads_weights_alike(weight, tmp_path):
    rows = normals(300, 0)
    x, y = rows.drop(columns="y").to_numpy(), rows.y.to_numpy()
    whole = bnb.fit(x, y, method="posterior", sample_weight=weight)
    first = bnb.fit(x[:100], y[:100], method="posterior", sample_weight=weight[:100])
    first.save(tmp_path / "first.bnb")
    rest = x[100:], y[100:], weight[100:]
    fit_state = jax.jit(
        lambda *own: bnb.fit_state(x, y, num_classes=2, method="posterior", sample_weight=own[0])
    )
    for model in (
        bnb.load(tmp_path / "first.bnb").update(*rest),
        first.with_state(first.state.update(*rest)),
        first.with_state(fit_state(weight)),
    ):
        assert model.log_evidence == pytest.approx(whole.log_evidence, rel=1e-4)
        np.testing.assert_allclose(model.predict_proba(x), whole.predict_proba(x), atol=1e-4)
    np.testing.assert_allclose(whole.state.loo(x, y, weight), whole.loo(x, y, weight), atol=1e-4)


@cache
def titanic():
    """Dawson's (1995) counts: by class, sex and age, those who died and those who lived."""
    died = [0, 0, 35, 0, 0, 0, 17, 0, 118, 154, 387, 670, 4, 13, 89, 3]
    lived = [5, 11, 13, 0, 1, 13, 14, 0, 57, 14, 75, 192, 140, 80, 76, 20]
    levels = {"y": ["no", "yes"], "age": ["child", "adult"], "sex": ["m", "f"], "deck": list("123c")}
    table = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    return table.assign(n=died + lived)


@pytest.mark.parametrize("method", ["point", "posterior", *POOLED])
def test_a_table_of_counts_is_the_fit_of_its_rows(method):
    counts = titanic()
    rows = counts.loc[counts.index.repeat(counts.n)].drop(columns="n")
    ours, theirs = bnb.fit(counts, "y", method=method, sample_weight="n"), bnb.fit(rows, "y", method=method)
    assert repr(ours).splitlines()[0].endswith("on 2,201 rows")
    np.testing.assert_allclose(ours.predict_proba(counts), theirs.predict_proba(counts), atol=1e-9)


@pytest.mark.parametrize("method", POOLED)
@pytest.mark.parametrize("design", ["repeats", "case-control"])
def test_groups_leave_the_class_balance_alone(method, design):
    rows = normals(300, 0).assign(group=range(300))
    times = np.where(rows.y == 0, 10, 1)
    table, weight = (rows.loc[rows.index.repeat(times)], None) if design == "repeats" else (rows, times)
    model = bnb.fit(table, "y", method=method, groups="group", sample_weight=weight)
    mean = np.average(model.predict_proba(rows)[1], weights=times)
    assert mean == pytest.approx(np.average(rows.y, weights=times), abs=0.015)


@pytest.mark.parametrize("method", ["point", "posterior"])
def test_a_row_is_left_out_with_its_copies(method):
    rows = normals(40, 0)
    thrice = pd.concat([rows] * 3)
    options = {"method": method, "families": bnb.Gaussian(loc=0, scale=1) if method != "point" else None}
    found = bnb.fit(thrice, "y", **options).loo(thrice, "y")
    without = bnb.fit(thrice.drop(index=0), "y", **options).predict_log_proba(rows[:1])
    np.testing.assert_allclose(found[0], without[rows.y[0]].item(), atol=1e-6)


@pytest.mark.parametrize("copied", COPIES)
def test_copies_do_not_meet_across_the_folds_of_compare(copied):
    rows = normals(200, 0).assign(y=np.arange(200) % 2)  # nothing tells these labels
    scores = bnb.compare(COPIES[copied](rows), "y", methods={"nearest": KNeighborsClassifier(1)})
    assert scores.accuracy["nearest"] < 0.62


@pytest.mark.parametrize("method", POOLED)
@pytest.mark.parametrize(("rows", "columns"), [(700, 300), (300, 30)])
def test_wide_noise_gives_the_class_shares(method, rows, columns):
    rng = np.random.default_rng(0)
    model = bnb.fit(rng.normal(size=(rows, columns)), rng.integers(2, size=rows), method=method)
    assert -model.predict_log_proba(rng.normal(size=(1000, columns))).mean(axis=None) < np.log(2) + 0.02


@pytest.mark.parametrize("method", POOLED)
def test_real_columns_under_shuffled_labels_give_the_class_shares(method, shared):
    table = pd.read_csv(shared / "tables" / "spambase.csv").sample(1700, random_state=0)
    model = bnb.fit(table[:700].drop(columns="class"), np.arange(700) % 2, method=method)
    assert -model.predict_log_proba(table[700:]).mean(axis=None) < np.log(2) + 0.02


def test_the_order_of_many_rows_changes_nothing():
    x = np.random.default_rng(0).normal(size=(5000, 3))
    y = (x[:, 0] > 0) ^ (x[:, 1] > 0)
    forward, backward = (bnb.fit(x[::step], y[::step], method="stacked") for step in (1, -1))
    np.testing.assert_allclose(forward.predict_proba(x[:300]), backward.predict_proba(x[:300]), atol=1e-6)


@pytest.mark.parametrize(
    "cells",
    [lambda z: z.round(1), lambda z: np.exp(z).round(), lambda z: (4 * z).round().astype(str)],
    ids=["rounded", "counts", "levels"],
)
@pytest.mark.parametrize("columns", ["a", "ab", "abc"])
def test_rows_that_are_equal_by_chance_all_count(cells, columns):
    rows = normals(600, 0)
    model = bnb.fit(cells(rows[list(columns)]), rows.y, method="calibrated")
    assert repr(model).splitlines()[0].endswith("on 600 rows")


def test_near_copies_are_found_in_a_table_that_is_too_long_to_search_whole(monkeypatch):
    monkeypatch.setattr(units, "SEARCHED_ROWS", 400)
    rows = normals(3000, 0)
    twice = with_noise(pd.concat([rows, rounded(rows)], ignore_index=True))
    unit = units.copies_in(*first_count(read_training(twice, "y"), bnb.Point(), None))
    assert (unit[:3000] == unit[3000:]).mean() > 0.99
    assert units.copies_in(*first_count(read_training(rows, "y"), bnb.Point(), None)) is None
