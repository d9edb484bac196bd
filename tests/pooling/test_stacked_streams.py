"""A stacked model with more rows: `update`, `merge` and `State`."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import bayesnb as bnb
from tests.pooling.test_stacking import TEXT, crossed, log_loss, mixed, positive, stacked

MORE, NEW = (mixed(300, seed).dropna(subset="y").astype({"y": int}) for seed in (1, 2))


@pytest.fixture(scope="module")
def model():
    return stacked(mixed(400), families=TEXT)


@pytest.fixture(scope="module")
def small():
    """With no further views of its numbers, each of which would have to be compiled."""
    return stacked(mixed(400), families=TEXT | dict.fromkeys("abc", bnb.Gaussian()))


def counts_of(model, name):
    return next(view for view in model._fit.stack.views if view.name == name).statistics["counts"]


def views_of(stack, model):
    cells = model._cells(NEW)
    return stack.by_view([cells.reader(term)(slice(0, 50)) for term in model._fit.terms])


def labelled(model, rows):
    return model.encode(rows), rows.y.to_numpy()


def test_more_rows_teach_the_joint_views():
    first, rows = stacked(crossed(80)[0]), crossed(2000, seed=1)[0]
    grown = first.update(crossed(2000, seed=2)[0], "y")
    with_old_views = bnb.Model(replace(grown._fit, stack=first._fit.stack))
    assert log_loss(grown, rows) < min(log_loss(own, rows) for own in (first, with_old_views)) - 0.01


def test_any_batches_give_one_model_which_saves(model, tmp_path):
    model.update(MORE[100:], "y").save(tmp_path / "model.bnb")
    in_turn = (
        bnb.load(tmp_path / "model.bnb").update(MORE[:1], "y").update(MORE[:0], "y").update(MORE[1:100], "y")
    )
    np.testing.assert_allclose(positive(in_turn, NEW), positive(model.update(MORE, "y"), NEW), atol=1e-9)


@pytest.mark.parametrize(("name", "cells_of_a_row"), [("neighbours", 1), ("trees", 24)])
def test_cells_only_gain_rows_and_only_those_with_no_gap(name, cells_of_a_row):
    first = stacked(mixed(400).drop(columns="note"), method=bnb.Stacked(views=[name]))
    rows = MORE.drop(columns="note")
    gained = counts_of(first.update(rows, "y"), name) - counts_of(first, name)
    assert gained.min() >= 0
    np.testing.assert_allclose(gained.sum(0), cells_of_a_row * np.bincount(rows.dropna().y))


def test_new_rows_count_as_the_sampled_ones_do():
    table = crossed(1000)[0]
    first = stacked(
        table, method=bnb.Stacked(views=["trees"], max_rows=200), sample_weight=np.full(1000, 700.5)
    )
    twice = first.update(table, "y", np.full(1000, 700.5))
    np.testing.assert_allclose(counts_of(twice, "trees").sum(0), 2 * counts_of(first, "trees").sum(0))


def test_new_levels_and_words_leave_the_old_ones_their_meaning(model):
    """They sort first, and so move all the others."""
    grown = model.update(MORE[:1].assign(colour="amber", note="aardvark"), "y", [1e-6])
    assert grown.schema["note"].vocabulary[0] == "aardvark"
    np.testing.assert_allclose(
        views_of(grown._fit.stack, grown), views_of(model._fit.stack, model), atol=1e-4
    )


def test_a_new_class_is_refused_unless_it_was_declared(model):
    with pytest.raises(ValueError, match="no place for the new classes 2"):
        model.update(MORE.assign(y=2), "y")
    far = crossed(100, seed=1)[0].assign(c=lambda rows: rows.c + 4, y=2)
    first = stacked(crossed(200)[0], classes=[0, 1, 2])
    assert (first.update(far, "y").predict(far) == 2).mean() > 0.8


def test_models_of_one_fit_merge_and_others_do_not(model):
    halves = MORE[:150], MORE[150:].assign(colour="amber")
    merged = bnb.merge(model.update(rows, "y") for rows in halves)
    expected = bnb.merge([model, model]).update(pd.concat(halves), "y")
    np.testing.assert_allclose(merged.uncertainty(NEW).lower, expected.uncertainty(NEW).lower, atol=1e-6)
    np.testing.assert_allclose(positive(merged, NEW), positive(expected, NEW), atol=1e-9)
    with pytest.raises(ValueError, match="cannot be merged"):
        bnb.merge([model, stacked(MORE, families=TEXT)])


def test_a_scan_and_merged_states_equal_an_update(small):
    expected, state = positive(small.update(MORE, "y"), NEW), small.state
    scanned, _ = jax.lax.scan(lambda own, row: (own.update(*row), None), state, labelled(small, MORE))
    merged = state.merge(state.decay(0).update(*labelled(small, MORE)))
    for own in (scanned, merged):
        np.testing.assert_allclose(
            np.exp(own.predictor().log_proba(small.encode(NEW)))[:, 1], expected, atol=1e-3
        )
        np.testing.assert_allclose(positive(small.with_state(own), NEW), expected, atol=1e-3)


def test_a_state_keeps_the_digits_of_a_column_far_from_zero():
    table = crossed(300)[0].assign(a=lambda rows: 1.7e9 + 30 * rows.a)
    first = stacked(table)
    state = first.state.update(*labelled(first, table))
    found = np.exp(state.predictor().log_proba(first.encode(table)))[:, 1]
    np.testing.assert_allclose(found, positive(first.update(table, "y"), table), atol=1e-3)


def test_a_state_draws_as_the_model_does(small):
    found = small.state.sample_proba(jax.random.key(0), small.encode(NEW[:20]), 1000)
    expected = small.sample_proba(NEW[:20], 1000).to_numpy()
    np.testing.assert_allclose(found.mean(0), expected.mean(0), atol=0.04)
    np.testing.assert_allclose(found.std(0), expected.std(0), atol=0.04)


def test_a_state_that_has_forgotten_says_nothing_and_makes_no_model(model):
    empty = model.state.decay(0)
    views = views_of(jax.device_get(empty.predictor()._stack), model)
    np.testing.assert_allclose(np.diff(views), 0, atol=1e-5)
    with pytest.raises(ValueError, match="fewer than least_rows"):
        model.with_state(empty.update(*labelled(model, MORE)))


def test_states_of_different_fits_do_not_mix():
    one, other = (
        stacked(crossed(200, seed)[0], method=bnb.Stacked(views=["quadratic"]), families=bnb.Gaussian())
        for seed in (0, 1)
    )
    with pytest.raises(ValueError, match="come from one fit"):
        one.state.merge(other.state)
    with pytest.raises(ValueError, match="another fit"):
        one.with_state(other.state)


def test_what_cannot_work_is_refused(model):
    with pytest.raises(ValueError, match=r"Use Model\.loo"):
        model.state.loo(*labelled(model, MORE))
    folder = Path(__file__).parents[1] / "storage" / "format-2"
    rows = pd.read_csv(folder / "rows.csv")
    with pytest.raises(ValueError, match="earlier release"):
        bnb.load(folder / "stacked.bnb").update(rows, ["a"] * len(rows))
