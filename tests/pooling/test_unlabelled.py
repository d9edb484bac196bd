"""`fit(unlabelled="learn")`."""

import jax
import numpy as np
import pandas as pd
import pytest

import bayesnb as bnb


def clusters(num_rows, seed, share=0.5):
    """Two clusters that 16 columns part well, though each column tells little."""
    rng = np.random.default_rng(seed)
    y = 1 * (rng.random(num_rows) < share)
    table = pd.DataFrame(rng.normal(y[:, None], size=(num_rows, 16))).add_prefix("x")
    return table.mask(rng.random(table.shape) < 0.02).assign(y=y)


def few_labels(table, each=4):
    return table.assign(y=table.y.astype(object).where(table.groupby("y").cumcount() < each))


def log_loss(model, table):
    return -model.predict_log_proba(table).to_numpy()[range(len(table)), table.y].mean()


def both(train, **options):
    return bnb.fit(train.dropna(subset="y"), "y", **options), bnb.fit(
        train, "y", unlabelled="learn", **options
    )


@pytest.mark.parametrize("method", ["point", "posterior", "calibrated", "stacked"])
def test_clusters_are_found_and_the_model_is_an_ordinary_one(method, tmp_path):
    (without, learned), new = both(few_labels(clusters(300, 0)), method=method), clusters(500, 1)
    assert log_loss(learned, new) < 0.9 * log_loss(without, new)
    assert (learned.predict(new) == new.y).mean() > (without.predict(new) == new.y).mean()
    learned.save(tmp_path / "model.bnb")
    pd.testing.assert_frame_equal(
        bnb.load(tmp_path / "model.bnb").predict_proba(new), learned.predict_proba(new)
    )
    terms = learned.explain(new[:3]).groupby(level=0).sum()
    np.testing.assert_allclose(terms, learned.predict_joint_log_proba(new[:3]))


def test_rows_whose_clusters_are_not_the_classes_get_no_weight():
    table = clusters(400, 0).assign(y=np.arange(400) % 2)
    train = few_labels(table.assign(telling=np.random.default_rng(1).normal(2 * table.y)), each=30)
    without, learned = both(train, method="posterior")
    np.testing.assert_allclose(
        learned.predict_proba(table.assign(telling=1)), without.predict_proba(table.assign(telling=1))
    )


def test_a_calibrated_fit_takes_no_confidence_from_clusters_that_its_labels_do_not_follow():
    tables = [clusters(900, seed).assign(y=np.arange(900) % 2) for seed in range(3)]
    models = [
        bnb.fit(few_labels(table[:300]), "y", method="calibrated", unlabelled="learn") for table in tables
    ]
    losses = [log_loss(model, table[300:]) for model, table in zip(models, tables, strict=True)]
    assert np.mean(losses) < np.log(2) + 0.03


def test_the_other_rows_tell_of_the_balance_unless_it_is_fixed():
    train, blank = few_labels(clusters(300, 0, share=0.1)), clusters(1, 0).reindex([9])
    found = bnb.fit(train, "y", method="calibrated", unlabelled="learn").predict_proba(blank)
    assert 0.1 < found[1].item() < 0.42
    fixed = bnb.fit(train, "y", method="calibrated", unlabelled="learn", class_prior="uniform")
    np.testing.assert_allclose(fixed.predict_proba(blank), 0.5)


@pytest.mark.parametrize("method", ["posterior", "calibrated"])
def test_words_and_levels_that_no_labelled_row_has_are_learned(method):
    rng, y = np.random.default_rng(0), np.arange(300) % 2
    bodies = [" ".join(f"{'ab'[label]}{word}" for word in rng.integers(30, size=6)) for label in y]
    train = few_labels(pd.DataFrame({"body": bodies, "kind": "old", "y": y}), each=12)
    train.loc[101::2, ["body", "kind"]] += " novel"
    model = bnb.fit(train, "y", method=method, families={"body": bnb.Text()}, unlabelled="learn")
    new = pd.DataFrame({"body": ["", "novel", ""], "kind": [None, None, "old novel"]})
    blank, word, level = found = model.predict_proba(new)[1]
    assert min(word, level) > blank + 0.02
    if method == "calibrated":
        jitted = jax.jit(lambda predictor, x: predictor.log_proba(x))(model.predictor, model.encode(new))
        np.testing.assert_allclose(np.exp(jitted[:, 1]), found, atol=1e-4)
        model = model.update(pd.DataFrame({"body": ["fresh"] * 9, "kind": "third", "y": 0}), "y")
        assert model.predict(pd.DataFrame({"body": ["fresh"], "kind": "third"}))[0] == 0


def test_a_weight_repeats_a_row_with_or_without_a_label():
    train = few_labels(clusters(80, 0))
    weight = np.random.default_rng(0).integers(1, 3, 80)
    weighted = bnb.fit(train, "y", method="posterior", unlabelled="learn", sample_weight=weight)
    copied = bnb.fit(train.loc[train.index.repeat(weight)], "y", method="posterior", unlabelled="learn")
    np.testing.assert_allclose(weighted.predict_proba(train), copied.predict_proba(train), atol=1e-9)
    with pytest.raises(ValueError, match='unlabelled="learn"'):
        weighted.loo(train.dropna(subset="y"), "y")


def test_with_every_label_there_is_nothing_to_add():
    train = clusters(30, 0)
    pd.testing.assert_frame_equal(*(model.predict_proba(train) for model in both(train)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unlabelled": True}, "'drop' or 'learn'"),
        ({"method": "nuts"}, "is a sampler"),
        ({"method": "nuts", "program": print}, "as they are"),
        ({"families": {"x3": bnb.StudentT()}}, "column 'x3'"),
        ({"groups": np.arange(30) % 2}, "three labelled rows, or groups"),
    ],
)
def test_what_cannot_learn_from_them_says_why(options, message):
    with pytest.raises(ValueError, match=message):
        bnb.fit(few_labels(clusters(30, 0)), "y", **{"unlabelled": "learn"} | options)


def test_ordered_levels_are_learned_as_levels():
    table = clusters(100, 0)[["x0", "y"]]
    grade = pd.Categorical.from_codes(2 * table.y, ["low", "mid", "high"], ordered=True)
    model = bnb.fit(few_labels(table.assign(grade=grade)), "y", method="calibrated", unlabelled="learn")
    assert model.predict(pd.DataFrame({"x0": 0.5, "grade": ["low", "high"]})).tolist() == [0, 1]


@pytest.mark.parametrize("method", ["posterior", "calibrated", "stacked"])
def test_they_do_no_harm_where_a_few_labels_of_many_classes_are_enough(method):
    rng = np.random.default_rng(0)
    y, kinds = rng.integers(7, size=550), rng.random((7, 16)) < 0.5
    table = pd.DataFrame(kinds[y] ^ (rng.random((550, 16)) < 0.05)).add_prefix("x").assign(y=y)
    without, learned = both(few_labels(table[:50], each=5), method=method)
    assert log_loss(learned, table[50:]) < 1.1 * log_loss(without, table[50:])


@pytest.mark.filterwarnings("ignore::bayesnb.BayesNBWarning")
@pytest.mark.parametrize("name", ["breast-w", "hepatitis", "credit-a"])
def test_they_do_not_make_a_wrong_posterior_surer(name, read_shared):
    table = read_shared(f"tables/{name}.csv").sample(frac=1, random_state=0)
    table = table.assign(y=pd.factorize(table.pop("class"))[0])
    without, learned = both(few_labels(table[::2], each=5), method="posterior")
    assert log_loss(learned, table[1::2]) < 1.1 * log_loss(without, table[1::2])
