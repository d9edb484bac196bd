"""`update` and `merge` against the one fit of all the rows."""

import datetime
import io
import itertools
import warnings
from contextlib import contextmanager

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy.sparse

import bayesnb as bnb
from tests.model.mixed import FAMILIES, assert_same, mixed_table


@contextmanager
def early_days():
    """A model of a few rows rightly warns that its classes are small."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Some classes have too few values", bnb.BayesNBWarning)
        yield


@pytest.fixture(scope="module")
def table():
    return mixed_table()


def batches(table, split):
    rng, rows = np.random.default_rng(1), np.arange(len(table))
    cuts = {
        "halves": np.array_split(rows, 2),
        "single rows": rows[:, None],
        "backwards": np.array_split(rows[::-1], 5),
        "shuffled": np.split(rng.permutation(rows), [1, 3, 20, 21]),
    }
    return [table.iloc[part] for part in cuts[split]]


def streamed(parts, target="y", sample_weight=None, **options):
    with early_days():
        model = bnb.fit(parts[0], target, sample_weight=sample_weight, **options)
        for part in parts[1:]:
            model = model.update(part, target, sample_weight)
    return model


def merged(parts, target="y", **options):
    with early_days():
        return bnb.merge(bnb.fit(part, target, **options) for part in parts)


both_ways = pytest.mark.parametrize("combine", [streamed, merged])


@both_ways
@pytest.mark.parametrize("split", ["halves", "single rows", "backwards", "shuffled"])
@pytest.mark.parametrize("method, weight", [("point", None), ("posterior", "w")])
def test_any_split_and_order_gives_the_one_fit(table, combine, split, method, weight):
    table = table if weight else table.drop(columns="w")
    options = {"method": method, "families": FAMILIES, "sample_weight": weight}
    assert_same(combine(batches(table, split), **options), bnb.fit(table, "y", **options), table)


def test_merges_of_merges_and_of_loaded_models(table, tmp_path):
    options = {"method": "posterior", "families": FAMILIES, "sample_weight": "w"}
    first, second, third, fourth, fifth = batches(table, "backwards")
    merged([third, first], **options).save(tmp_path / "early.bnb")
    resumed = bnb.load(tmp_path / "early.bnb").update(fifth, "y", "w")
    model = bnb.merge([streamed([fourth, second], **options), resumed])
    assert_same(model, bnb.fit(table, "y", **options), table)


def test_columns_may_come_in_any_order(table):
    options = {"method": "posterior", "families": FAMILIES, "sample_weight": "w"}
    first, second = batches(table, "halves")
    for combine in (streamed, merged):
        assert_same(combine([first, second.iloc[:, ::-1]], **options), bnb.fit(table, "y", **options), table)


def test_the_columns_of_a_block_may_come_in_any_order():
    counts = pd.DataFrame({"p": [3, 1, 0, 2], "q": [1, 3, 5, 0], "r": [0, 0, 1, 7], "y": list("abab")})
    first = bnb.fit(counts[:2], "y", families=bnb.Multinomial(concentration=[1, 2, 3]))
    second = bnb.fit(counts[2:][list("qrpy")], "y", families=bnb.Multinomial(concentration=[2, 3, 1]))
    joint = bnb.merge([first, second]).predict_joint_log_proba(pd.DataFrame({"p": [1], "q": [0], "r": [0]}))
    np.testing.assert_allclose(np.exp(joint), [[1 / 2 * 4 / 16, 1 / 2 * 4 / 19]])


def test_a_late_class_and_level_by_hand():
    model = bnb.fit(pd.DataFrame({"x": list("ppq"), "y": list("aaa")}), "y")
    model = model.update(pd.DataFrame({"x": list("rq"), "y": list("bb")}), "y")
    joint = model.predict_joint_log_proba(pd.DataFrame({"x": ["r"]}))
    np.testing.assert_allclose(np.exp(joint), [[3 / 5 * 1 / 6, 2 / 5 * 2 / 5]])


def test_a_model_is_unchanged_by_its_update(table):
    first, second = batches(table[["real", "colour", "y"]], "halves")
    model = bnb.fit(first, "y", method="posterior")
    before = model.summary()
    bnb.merge([model, model.update(second, "y")])
    pd.testing.assert_frame_equal(model.summary(), before)


@both_ways
@pytest.mark.parametrize("blank", [float, object, "str", "Int64", "boolean", "category"])
@pytest.mark.parametrize(
    "values",
    [[1.5, 2.5, 4.0, 7.0], list("pqqr"), [True, False, True, True], pd.Categorical([2, 1, 1, 1], [2, 1, 0])],
    ids=["numbers", "strings", "booleans", "categories"],
)
def test_a_column_that_is_empty_in_a_batch_whatever_its_dtype(combine, blank, values):
    full = pd.DataFrame({"x": values, "z": [0.0, 1, 3, 5], "y": list("aabb")})
    empty = pd.DataFrame({"x": pd.Series([None] * 2, dtype=blank), "z": [2.0, 9], "y": list("ab")})
    together = pd.concat([full, empty.drop(columns="x")], ignore_index=True)
    whole = bnb.fit(together, "y", method="posterior")
    for parts in ([empty, full], [full, empty], [empty, empty[:0], full][:: 1 if combine is streamed else 2]):
        assert_same(combine(parts, method="posterior"), whole, full)


@both_ways
def test_chunks_of_a_csv_whose_dtypes_wander(combine):
    text = "x,code,note,y\n,1,,1\n,2,,2\n1,,ant bee,1\n2,2,,2\n2.5,3,cat,3\n4,1,ant,3\n"
    options = {"method": "posterior", "families": {"code": bnb.Categorical(), "note": bnb.Text()}}
    chunks, table = list(pd.read_csv(io.StringIO(text), chunksize=2)), pd.read_csv(io.StringIO(text))
    assert_same(combine(chunks, **options), bnb.fit(table, "y", **options), table)


@pytest.mark.parametrize(
    "family, form",
    [
        (bnb.Multinomial(), scipy.sparse.csr_array),
        (bnb.Bernoulli(), scipy.sparse.csc_matrix),
        (bnb.Gaussian(), scipy.sparse.csr_array),
        (bnb.Categorical(), np.asarray),
    ],
)
def test_arrays_and_sparse_matrices(family, form):
    rng = np.random.default_rng(2)
    x, y, weight = rng.poisson(0.7, (30, 4)), rng.integers(0, 3, 30), rng.random(30) + 0.5
    x[:12, 0], x[-1, 1] = 0, 9
    x = np.minimum(x, 1) if isinstance(family, bnb.Bernoulli) else x
    options = {"method": "posterior", "families": family}
    parts = np.split(np.arange(30), [1, 12, 29])
    models = [bnb.fit(form(x[rows]), y[rows], sample_weight=weight[rows], **options) for rows in parts]
    model = models[0]
    for rows, as_form in zip(parts[1:], [form, np.asarray, scipy.sparse.csr_array], strict=True):
        model = model.update(as_form(x[rows]), y[rows], weight[rows])
    whole = bnb.fit(form(x), y, sample_weight=weight, **options)
    assert_same(model, whole, form(x))
    assert_same(bnb.merge(models[::-1]), whole, form(x))


@both_ways
@pytest.mark.parametrize(
    "labels",
    [[10, 2, "a", 2.5], [datetime.date(2020, 1, d) for d in (3, 1, 2, 4)], [(1, 2), (0, 5), (0, 1), (2,)]],
)
def test_classes_and_levels_end_in_the_order_of_one_fit(combine, labels):
    table = pd.DataFrame({"x": pd.Series(labels, dtype=object), "y": pd.Series(labels, dtype=object)})
    options = {"families": bnb.Categorical()}
    whole = bnb.fit(table, "y", **options)
    for order in itertools.permutations(range(4)):
        model = combine(
            [table.iloc[list(order[:2])], table.iloc[[order[2]]], table.iloc[[order[3]]]], **options
        )
        assert (model.classes.tolist(), model.schema) == (whole.classes.tolist(), whole.schema)


def test_an_ordered_target_keeps_its_order_when_later_labels_are_plain():
    y = pd.Categorical(["low", "high"], ["low", "mid", "high"], ordered=True)
    model = bnb.fit(pd.DataFrame({"x": list("pq"), "y": y}), "y", classes=y.categories)
    model = model.update(pd.DataFrame({"x": list("pqq"), "y": ["high", "mid", "low"]}), "y")
    assert model.classes.tolist() == ["low", "mid", "high"]


@both_ways
def test_a_word_comes_in_once_it_has_been_counted_often_enough(combine):
    parts = [
        pd.DataFrame({"t": [text], "y": [y]}) for text, y in [("ant", "a"), ("bee ant", "b"), ("ant", "c")]
    ]
    family = bnb.Text(min_count=3)
    assert combine(parts[:2], families=family).schema["t"].vocabulary == ()
    assert combine(parts, families=family).schema["t"].vocabulary == ("ant",)


@both_ways
@pytest.mark.parametrize(
    "prior", ["uniform", {"a": 0.2, "b": 0.3, "c": 0.5}, dist.Dirichlet(np.arange(1.0, 4))]
)
def test_class_priors_carry_over(table, combine, prior):
    table = table[["real", "colour", "y"]]
    options = {
        "method": "posterior",
        "class_prior": prior,
        "classes": None if prior == "uniform" else list("abc"),
    }
    assert_same(combine(batches(table, "halves"), **options), bnb.fit(table, "y", **options), table)


def test_a_batch_that_counts_for_nothing_changes_nothing(table):
    model = bnb.fit(table, "y", method="posterior", families=FAMILIES, sample_weight="w")
    assert_same(model.update(table[:0], "y", "w"), model, table)
    assert_same(model.update(table.assign(w=0.0, colour="blue", y="d"), "y", "w"), model, table)
    with pytest.warns(bnb.BayesNBWarning, match="36 of 36 rows have no label"):
        assert_same(model.update(table.assign(y=None), "y", "w"), model, table)


def test_timestamps_keep_their_variance_over_many_updates():
    x = 1.7e15 + np.random.default_rng(3).integers(0, 30, (300, 1))
    model = bnb.fit(x[:2], [0, 0], method=bnb.Point(var_smoothing=0))
    for row in x[2:]:
        model = model.update(row[None], [0])
    scale = model.summary().reset_index().query("parameter == 'scale'").estimate.item()
    assert scale == pytest.approx((x - 1.7e15).std(ddof=1), rel=1e-12)


def test_a_calibrated_model_updates_its_statistics_and_keeps_its_views():
    rng = np.random.default_rng(4)
    y = rng.integers(0, 2, 400)
    table = pd.DataFrame(
        {f"x{j}": (rng.normal(size=400) * (1 + y) + j * y).round(j % 2) ** 3 for j in range(5)}
    )
    table = table.assign(level=np.where(rng.random(400) < 0.3 + 0.4 * y, "p", "q"), late=np.nan, y=y)
    more = table[300:].assign(late=rng.choice(["u", "v"], 100))
    more.loc[390:, ["level", "y"]] = ["r", 2]
    model = bnb.fit(table[:300], "y", method="calibrated")
    at_once = model.update(more, "y")
    in_steps = model.update(more[95:], "y").update(more[:95], "y")
    assert in_steps.schema == at_once.schema
    assert in_steps.log_evidence == pytest.approx(at_once.log_evidence, rel=1e-9)
    assert (in_steps.predict_proba(more) - at_once.predict_proba(more)).abs().mean(axis=None) < 0.02
    assert at_once.classes.tolist() == [0, 1, 2]

    def weights(model):
        return {
            (b.name, term.generative, getattr(b.family, "edges", None)): weight
            for term in model._fit.terms
            for b, weight in zip(term.blocks, term.weight, strict=True)
        }

    assert weights(at_once).keys() == weights(model).keys() and weights(at_once) != weights(model)
    assert any(edges for _, _, edges in weights(model))
    # loo refuses rows that do not reproduce the statistics of every view.
    assert len(at_once.loo(pd.concat([table[:300].drop(columns="late"), more]), "y")) == 400
    with pytest.raises(ValueError, match=r"Calibrated models .* cannot be merged.*`update`"):
        bnb.merge([model, at_once])


SMALL = pd.DataFrame({"x": [0.0, 2, 3, 5], "c": list("pqpq"), "y": list("aabb")})


@pytest.mark.parametrize(
    "data, options, message",
    [
        (SMALL, {"method": "posterior"}, "methods differ"),
        (SMALL, {"method": bnb.Point(alpha=2)}, "methods differ.*alpha=2"),
        (SMALL.drop(columns="c"), {}, "columns differ, in 'c'"),
        (SMALL, {"class_prior": "uniform"}, "class priors differ"),
        (SMALL, {"families": {"x": bnb.Poisson()}}, r"'x' is Gaussian\(\) .* Poisson\(\).*`families`"),
        (SMALL, {"families": {"x": bnb.Gaussian(loc=1)}}, r"'x' is Gaussian\(\) .* Gaussian\(loc=1\)"),
        (SMALL.assign(x=list("pqrs")), {}, r"'x' is Gaussian\(\) .* Categorical\(\)"),
        (SMALL, {"families": {"x": bnb.Multinomial()}}, "'x' lies in different blocks"),
        (SMALL, {"families": {"x": bnb.KernelDensity()}}, "'x', KernelDensity.* no sufficient statistics"),
    ],
)
def test_models_that_no_one_fit_would_give_are_not_merged(data, options, message):
    with pytest.raises(ValueError, match=message):
        bnb.merge([bnb.fit(SMALL, "y"), bnb.fit(data, "y", **options)])


def test_bin_edges_must_agree_in_a_merge_and_stay_in_an_update():
    families, later = {"x": bnb.Binned()}, SMALL.assign(x=SMALL.x + 1)
    model = bnb.fit(SMALL, "y", families=families)
    with pytest.raises(ValueError, match=r"'x' is Binned.* the same Binned\(edges=...\)"):
        bnb.merge([model, bnb.fit(later, "y", families=families)])
    whole = bnb.fit(pd.concat([SMALL, later]), "y", families={"x": model.schema["x"]})
    assert_same(model.update(later, "y"), whole, SMALL)


def test_a_sampled_fit_is_refused():
    with pytest.warns(bnb.BayesNBWarning, match="may not have converged"):
        model = bnb.fit(SMALL[["c", "y"]], "y", method=bnb.SVI(num_steps=10, num_samples=4))
    for combine in (lambda: model.update(SMALL, "y"), lambda: bnb.merge([model, model])):
        with pytest.raises(ValueError, match=r"method='svi' is a set of draws.*Fit all rows at once"):
            combine()


@pytest.mark.parametrize(
    "options, batch, message",
    [
        ({}, SMALL.drop(columns="x"), "no column 'x'"),
        ({}, SMALL.assign(x="many"), "'x' must hold numbers.*'many'"),
        ({}, SMALL.assign(x=np.inf), "'x' holds inf"),
        ({}, pd.DataFrame({"x": 0.0, "c": "p", "y": np.arange(50) + 0.5}), "not a classification"),
        ({"class_prior": {"a": 0.5, "b": 0.5}}, SMALL.assign(y="c"), "no place for the new classes 'c'"),
        ({"families": {"c": bnb.Categorical(levels=["p", "q"])}}, SMALL.assign(c="r"), "'c' holds 'r'"),
        ({"families": {"c": bnb.Categorical(concentration=[1, 2])}}, SMALL.assign(c="r"), "'c' has 3 levels"),
    ],
)
def test_a_batch_that_one_fit_would_refuse_is_refused(options, batch, message):
    model = bnb.fit(SMALL, "y", **options)
    with pytest.raises(ValueError, match=message):
        model.update(batch, "y")


def test_merge_takes_a_list_of_models():
    with pytest.raises(ValueError, match="one or more"):
        bnb.merge([])
    with pytest.raises(TypeError, match="fitted models"):
        bnb.merge([bnb.fit(SMALL, "y"), "model.bnb"])
