"""The stacked method, through the public interface."""

import json
import pickle
import zipfile
from dataclasses import replace

import dask.dataframe as dd
import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesnb as bnb
from bayesnb.pooling import inputs
from bayesnb.sklearn import NaiveBayesClassifier
from bayesnb.terms.views import covariance

TEXT = {"note": bnb.Text()}


def crossed(num_rows, seed=0):
    """The log odds are 4ab + c, so that a and b say nothing alone."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(num_rows, 3)), columns=list("abc"))
    truth = special.expit(4 * table.a * table.b + table.c)
    return table.assign(y=1 * (rng.random(num_rows) < truth)), truth.to_numpy()


def mixed(num_rows, seed=0):
    table, rng = crossed(num_rows, seed)[0], np.random.default_rng(seed + 100)
    words = np.array([f"word{j}" for j in range(12)])
    table["colour"] = np.array(list("rgb"))[(table.y + rng.choice(3, num_rows, p=[0.5, 0.25, 0.25])) % 3]
    table["note"] = [" ".join(words[rng.binomial(11, 0.45 + 0.1 * y, 4)]) for y in table.y]
    return table.mask(rng.random(table.shape) < [0.1, 0, 0.1, 0, 0.1, 0.1])


def stacked(table, **options):
    return bnb.fit(table, "y", **{"method": "stacked"} | options)


def positive(model, rows):
    return model.predict_proba(rows)[1].to_numpy()


def log_loss(model, rows):
    return -model.predict_log_proba(rows).to_numpy()[np.arange(len(rows)), rows.y].mean()


def views_of(model):
    return model.summary().query("parameter == 'view_weight'").set_index("family")


@pytest.fixture(scope="module")
def model():
    return stacked(mixed(400), families=TEXT)


@pytest.fixture(scope="module")
def plain():
    return stacked(crossed(1500)[0])


@pytest.fixture(scope="module")
def new():
    return mixed(400)[:40]


def test_columns_that_tell_only_together_are_learned(plain):
    rows, truth = crossed(1000, seed=1)
    assert np.abs(positive(plain, rows) - truth).mean() < 0.05
    assert np.abs(positive(stacked(crossed(1500)[0], method="calibrated"), rows) - truth).mean() > 0.2


def test_such_columns_are_found_among_copies_and_noise(plain):
    def padded(table):
        noise = pd.DataFrame(np.random.default_rng(len(table)).normal(size=(len(table), 30)))
        return table.join(noise).assign(**{f"copy{i}": table.c for i in range(10)})

    rows = crossed(2000, seed=1)[0]
    assert log_loss(stacked(padded(crossed(1500)[0])), padded(rows)) < 1.08 * log_loss(plain, rows)


def test_a_few_sharp_thresholds_are_learned():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(3000, 6)))
    rows["y"] = 1 * np.where(rows[0] > 0.3, rows[1] < 0.5, rows[2] > 1)
    smooth = bnb.Stacked(views=["linear", "quadratic", "neighbours", "process"])
    with_trees, without = (
        log_loss(stacked(rows[:1000], method=own), rows[1000:]) for own in ("stacked", smooth)
    )
    assert with_trees < 0.5 * without


def test_with_its_partners_missing_a_column_counts_as_it_does_alone(plain):
    rows = crossed(200, seed=1)[0].assign(a=np.nan, b=np.nan)
    calibrated = stacked(crossed(1500)[0], method="calibrated")
    np.testing.assert_allclose(positive(plain, rows), positive(calibrated, rows), atol=0.04)


def test_a_row_with_no_cells_gets_a_fixed_prior():
    fitted = stacked(mixed(400), families=TEXT, class_prior={0: 0.9, 1: 0.1})
    np.testing.assert_allclose(positive(fitted, mixed(2).where(lambda rows: rows.isna())), 0.1)


def test_copied_rows_do_not_vouch_for_each_other():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(1150, 4))).assign(y=rng.integers(2, size=1150))
    assert log_loss(stacked(pd.concat([noise[:150]] * 2)), noise[150:]) < np.log(2) + 0.04


def test_a_group_does_not_vouch_for_itself():
    rng = np.random.default_rng(0)
    person = np.arange(4000) // 20
    rows = pd.DataFrame(rng.normal(size=(200, 4))[person] + rng.normal(0, 0.05, (4000, 4)))
    rows["y"] = rng.integers(2, size=200)[person]
    assert log_loss(stacked(rows[:600], groups=person[:600]), rows[600:]) < np.log(2) + 0.04
    assert log_loss(stacked(rows[:600]), rows[600:]) > 1


def test_with_nothing_to_learn_the_views_add_no_confidence():
    def excess(seed):
        rng = np.random.default_rng(seed)
        rows = pd.DataFrame(rng.normal(size=(2050, 18))).assign(y=1 * (np.arange(2050) % 10 == 0))
        ours, theirs = (
            log_loss(stacked(rows[:50], method=own), rows[50:]) for own in ("stacked", "calibrated")
        )
        return ours - theirs

    assert max(map(excess, range(3))) < 0.01


def test_weight_two_is_the_row_twice(new):
    table = mixed(400)
    weight = 1 + np.arange(400) % 2
    weighted = stacked(table, families=TEXT, sample_weight=weight)
    repeated = stacked(table.loc[table.index.repeat(weight)], families=TEXT)
    np.testing.assert_allclose(positive(weighted, new), positive(repeated, new), atol=1e-4)


def test_the_order_of_the_columns_and_their_units_change_nothing(model, new):
    def changed(rows):
        return rows[rows.columns[::-1]].assign(a=1000 * rows.a + 5)

    other = stacked(changed(mixed(400)), families=TEXT)
    np.testing.assert_allclose(positive(other, changed(new)), positive(model, new), atol=1e-6)


def test_the_order_of_the_rows_does_not_choose_among_donors_that_tie():
    """All rows of a level are equally like one that has only that level."""
    rng, y = np.random.default_rng(0), np.arange(120) % 2
    table = pd.DataFrame({"a": rng.normal(y), "level": rng.choice(list("pqr"), 120), "y": y})
    table = table.assign(a=table.a.where(rng.random(120) > 0.2), w=rng.uniform(1, 3, 120))
    orders = table, table[::-1], table.sample(frac=1, random_state=0)
    first, *others = (bnb.fit(own, "y", method="stacked", sample_weight="w") for own in orders)
    for other in others:
        np.testing.assert_allclose(other.predict_proba(table), first.predict_proba(table), atol=1e-8)


def test_with_no_views_it_is_the_calibrated_method(new):
    fits = (stacked(mixed(400), families=TEXT, method=own) for own in (bnb.Stacked(views=[]), "calibrated"))
    np.testing.assert_allclose(*(positive(own, new) for own in fits))


def odds_by_block(model, rows):
    terms = model.explain(rows)
    return (terms[1] - terms[0]).groupby(["row", "block"]).sum().unstack()


@pytest.mark.parametrize("top", [0, 2])
def test_the_explanation_adds_up_over_the_columns_and_words(model, new, top):
    terms = model.explain(new, top=top)
    np.testing.assert_allclose(terms.groupby("row").sum(), model.predict_joint_log_proba(new))
    assert set(terms.index.get_level_values("block")) == {"(prior)", *new.columns.drop("y")}
    assert views_of(model).weight.words > 0


def test_a_missing_cell_explains_nothing(model, new):
    gaps, odds = new.drop(columns="y").isna(), odds_by_block(model, new)
    assert gaps.any().sum() == 4
    np.testing.assert_allclose(odds[gaps.columns].to_numpy()[gaps], 0, atol=1e-12)


def test_two_columns_share_what_they_tell_together_and_noise_gets_next_to_none():
    def padded(table):
        return table.assign(noise=np.random.default_rng(len(table)).normal(size=len(table)))

    rows = padded(crossed(300, seed=1)[0]).query("abs(a * b) < 1")
    odds = odds_by_block(stacked(padded(crossed(1500)[0])), rows)
    for column, truth in {"a": 2 * rows.a * rows.b, "b": 2 * rows.a * rows.b, "c": rows.c}.items():
        assert odds[column].corr(truth) > 0.9
        assert odds[column].std() == pytest.approx(truth.std(), rel=0.3)
    assert odds.noise.abs().mean() < 0.03 * odds.abs().sum(axis=1).mean()


def test_a_block_of_several_columns_gets_the_parts_of_them_all():
    table = crossed(300)[0]
    fitted = stacked(table, families={("a", "b"): bnb.MultivariateGaussian("shared")})
    odds = odds_by_block(fitted, table)
    assert list(odds) == ["(prior)", "a", "c"]
    np.testing.assert_allclose(special.expit(odds.sum(axis=1)), positive(fitted, table))


def test_the_jitted_predictor_agrees_with_the_host(model, new):
    found = jax.jit(lambda own, x: own.log_proba(x))(model.predictor, model.encode(new))
    np.testing.assert_allclose(found, model.predict_log_proba(new), atol=1e-3)


def test_an_export_takes_any_number_of_rows_and_gradients_are_true(plain):
    x = crossed(300, seed=1)[0][list("abc")].mask(np.eye(300, 3, dtype=bool))
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 3"), np.float32)
    exported = jax.export.export(jax.jit(plain.predictor.log_proba))(shape)
    np.testing.assert_allclose(exported.call(x.to_numpy(np.float32)), plain.predict_log_proba(x), atol=1e-3)
    slopes = jax.jit(jax.grad(lambda rows: plain.predictor.log_proba(rows)[:, 1].sum()))(x.to_numpy())
    above, below = (plain.predict_log_proba(x + np.array([0, step, 0]))[1] for step in (1e-6, -1e-6))
    assert np.isfinite(slopes).all()
    np.testing.assert_allclose(slopes[:, 1], (above - below) / 2e-6, atol=0.02)


def test_draws_vary_about_as_much_as_fits_to_other_rows_do(plain):
    def spread(model):
        """Without the pool's posterior, whose misfit is the same in every fit."""
        fit = replace(model._fit, calibration=replace(model._fit.calibration, posterior=None))
        return float(bnb.Model(fit).sample_proba(rows).std("draw").mean())

    rows, fits = crossed(100, seed=9)[0], [stacked(crossed(200, seed)[0]) for seed in range(5)]
    between_fits = np.std([positive(own, rows) for own in fits], axis=0, ddof=1).mean()
    few, many = spread(fits[0]), spread(plain)
    assert 0.7 < few / between_fits < 2
    assert many < 0.7 * few


def test_draws_centre_on_the_prediction(model, new):
    np.testing.assert_allclose(
        model.sample_proba(new, 1000).mean("draw"), model.predict_proba(new), atol=0.05
    )


def test_sets_cover_new_rows(plain):
    rows = crossed(4000, seed=1)[0]
    covered = plain.predict_set(rows, 0.9, allow_empty=True).to_numpy()[np.arange(4000), rows.y]
    assert covered.mean() == pytest.approx(0.9, abs=0.025)


def test_a_new_class_balance_moves_the_odds_by_one_factor(model, new):
    moved = model.with_class_prior({0: 0.9, 1: 0.1})
    shift = special.logit(positive(moved, new)) - special.logit(positive(model, new))
    np.testing.assert_allclose(shift, np.log(1 / 9) - special.logit(mixed(400).y.mean()), atol=0.01)


def test_a_saved_or_pickled_model_answers_alike(model, new, tmp_path):
    model.save(tmp_path / "model.bnb")
    for again in (bnb.load(tmp_path / "model.bnb"), pickle.loads(pickle.dumps(model))):
        assert again.method == model.method
        assert again.uncertainty(new).equals(model.uncertainty(new))
        assert again.summary().equals(model.summary())


@pytest.mark.parametrize(
    "damage",
    [
        lambda stack: stack["views"][0].update(weight=-1),
        lambda stack: stack["views"][0].update(source=0),
        lambda stack: stack["views"][0].update(name="unknown"),
        lambda stack: stack["features"]["mean"].update(shape=[2]),
        lambda stack: stack.update(places=[[9, [0]]]),
        lambda stack: stack.update(features=None),
    ],
)
def test_damaged_views_are_refused_on_loading(plain, tmp_path, damage):
    plain.save(path := tmp_path / "model.bnb")
    with zipfile.ZipFile(path) as archive:
        manifest, numbers = json.loads(archive.read("model.json")), archive.read("numbers.npy")
    damage(manifest["stack"])
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model.json", json.dumps(manifest))
        archive.writestr("numbers.npy", numbers)
    with pytest.raises(ValueError, match="damaged"):
        bnb.load(path)


def test_with_only_covariances_the_model_does_not_grow_with_its_rows():
    def numbers(rows, method):
        return sum(map(np.size, jax.tree.leaves(stacked(crossed(rows)[0], method=method).predictor._stack)))

    keeps_none = bnb.Stacked(views=["linear", "quadratic", "words"])
    assert max(numbers(300, keeps_none), numbers(1200, keeps_none)) < 300 < numbers(300, "stacked")


def test_the_summary_says_why_a_view_was_dropped_or_narrowed(monkeypatch):
    table = crossed(200)[0].assign(noise=np.arange(200) % 7, constant=1.0)
    monkeypatch.setattr(covariance, "MAX_SCATTER", 1)
    monkeypatch.setattr(inputs, "MAX_FEATURES", 3)
    views = views_of(stacked(table))
    assert views.note.linear == "reads the 3 most telling of 4 columns"
    assert views.note.quadratic.startswith("dropped: 2 classes of")
    assert views.note.words == "dropped: no column is of the kind that it reads"
    assert views.weight.quadratic == views.weight.words == 0
    monkeypatch.setattr("bayesnb.pooling.stacked.MAX_SCORES", 399)
    assert views_of(stacked(table)).note.process.startswith("dropped: 2 classes are too many for 200 rows")


def test_dask_and_scikit_learn_give_the_same_model():
    table, method = crossed(900)[0], bnb.Stacked(max_rows=300, seed=3)
    expected = positive(stacked(table, method=method), table)
    np.testing.assert_allclose(
        positive(bnb.dask.fit(dd.from_pandas(table, 3), "y", method=method), table), expected
    )
    classifier = NaiveBayesClassifier(method=method).fit(table[list("abc")], table.y)
    np.testing.assert_allclose(classifier.predict_proba(table[list("abc")])[:, 1], expected)
    assert not np.allclose(positive(stacked(table, method=bnb.Stacked(max_rows=300)), table), expected)


def test_a_spec_names_the_views(tmp_path):
    (path := tmp_path / "spec.toml").write_text(
        'method = { name = "stacked", views = ["process", "linear"] }'
    )
    assert bnb.load_spec(path).method == bnb.Stacked(views=("linear", "process"))


def test_odd_views_are_refused():
    with pytest.raises(ValueError, match=r"no view 'forest'.*'linear'"):
        bnb.Stacked(views=["forest"])
    with pytest.raises(TypeError, match="list of names"):
        bnb.Stacked(views="linear")
    with pytest.raises(ValueError, match="least_rows"):
        bnb.Stacked(least_rows=0)


@pytest.mark.filterwarnings("ignore::bayesnb.BayesNBWarning")
@pytest.mark.parametrize(
    "columns",
    [
        {"a": [1.0, 2], "y": [0, 1]},
        {"a": [1.0] * 4, "b": [np.nan] * 4, "y": [0, 1] * 2},
        {"a": [1.0, 2, 4], "y": [0] * 3},
        {"a": list("pqrs"), "y": [0, 1] * 2},
        {"a": [0, 1e-300, 0, 1e100], "b": [1, np.nan, np.nan, 2], "y": [0, 1] * 2},
        {"a": [0.0, 1] * 3, "b": [0.0, 1] * 3, "y": [0, 1] * 3},
    ],
)
def test_the_smallest_tables_give_probabilities(columns):
    table = pd.DataFrame(columns)
    fitted = stacked(table, classes=[0, 1, 2])
    np.testing.assert_allclose(fitted.predict_proba(table).sum(axis=1), 1)
    assert fitted.uncertainty(table, draws=20).epistemic.notna().all()


@pytest.mark.filterwarnings("ignore::bayesnb.BayesNBWarning")
def test_rare_flags_that_decide_together_are_heard(read_shared):
    """A chess ending, on which a default random forest's log loss is 0.056."""
    rows = read_shared("tables/kr-vs-kp.csv").sample(frac=1, random_state=0)
    rows["y"] = pd.factorize(rows.pop("class"))[0]
    assert log_loss(stacked(rows[:2500]), rows[2500:]) < 0.045
