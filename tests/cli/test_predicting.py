from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesnb as bnb


@pytest.fixture
def model(plants, tmp_path):
    fitted = bnb.fit(plants, "kind", method="posterior")
    fitted.save(tmp_path / "m.bnb")
    return fitted


def test_rows_keep_their_order_and_identifiers(bayesnb, plants, model):
    rows = plants.sample(frac=1, random_state=0).assign(id=[f"{i:03}" for i in range(60)])
    rows.iloc[:, ::-1].rename(columns=str.upper).rename(columns={"ID": "id"}).to_csv("new.csv", index=False)
    result = bayesnb("predict m.bnb new.csv --keep id")
    table = result.table()
    assert table.columns.tolist() == ["id", "prediction", "p_fern", "p_rose"]
    assert table.id.tolist() == rows.id.tolist()
    np.testing.assert_allclose(table[["p_fern", "p_rose"]], model.predict_proba(rows))
    assert bayesnb("predict m.bnb new.csv --keep id -o out.csv").out == ""
    assert Path("out.csv").read_text() == result.out


def test_uncertainty_costs_and_sets(bayesnb, plants, model):
    Path("cost.csv").write_text(",fern,rose,refer\nrose,5,0,1\nfern,0,5,1\n")
    line = "predict m.bnb plants.csv --uncertainty --cost cost.csv --coverage 0.8 --calibration plants.csv"
    table = bayesnb(line).table()
    # Referring costs 1, and a guess 5 times the chance that it is wrong.
    assert table.decision.tolist() == table.prediction.where(table.probability > 0.8, "refer").tolist()
    assert set(table.decision) == {"fern", "rose", "refer"}
    np.testing.assert_allclose(table.lower, model.uncertainty(plants).lower)
    sets = model.predict_set(plants, 0.8, calibration=(plants, plants.kind))
    assert table.in_set_rose.tolist() == sets["rose"].tolist()


def test_counts_are_the_models_for_each_value_of_a_column(bayesnb, plants, model):
    rows = plants.assign(bed=["01", "=2", "01"] * 20)
    rows.to_csv("new.csv", index=False)
    table = bayesnb("predict m.bnb new.csv --counts --by bed --level 0.8").table()
    assert table.columns.tolist() == ["bed", "class", "estimate", "lower", "upper"]
    assert table.bed.tolist() == ["01", "01", "'=2", "'=2"]
    np.testing.assert_allclose(table.iloc[:, 2:], model.predict_counts(rows, "bed", 0.8))
    np.testing.assert_allclose(
        bayesnb("predict m.bnb new.csv --counts").table().estimate, model.predict_proba(rows).sum()
    )
    assert "Add --counts" in bayesnb("predict m.bnb new.csv --by bed").err
    assert "writes totals" in bayesnb("predict m.bnb new.csv --counts --keep bed").err


def test_gaps_are_filled_from_the_rest_of_the_row(bayesnb):
    bayesnb("fit - --target y -o m.bnb", stdin="size,colour,y\n1,red,a\n3,red,a\n21,=blue,b\n23,=blue,b\n")
    table = bayesnb("predict m.bnb - --impute", stdin="size,colour\n,red\n22.5,\n4,green\n").table()
    # Red is 3 to 1 for the class whose mean is 2, against the one whose mean is 22.
    assert table.filled_size.tolist() == pytest.approx([7, 22.5, 4])
    assert table.filled_colour.tolist() == ["red", "'=blue", "green"]


@pytest.mark.parametrize(("level", "probability"), [("01", 3 / 4), ("1", 1 / 4)])
def test_a_level_means_the_same_in_a_file_of_one_row(bayesnb, level, probability):
    bayesnb("fit - --target y -o m.bnb", stdin="code,y\n01,+\n01,+\n1,-\n1,-\n")
    table = bayesnb("predict m.bnb -", stdin=f"code\n{level}\n").table()
    assert table["p_+"][0] == pytest.approx(probability)
    assert table.prediction[0] == ("+" if level == "01" else "-")


def test_a_model_from_python_keeps_the_types_of_its_levels(bayesnb):
    rows = pd.DataFrame(
        {"wet": [True, False, True], "n": [1, 2, 2], "on": [True, False, False], "y": [1, 0, 0]}
    )
    model = bnb.fit(rows, "y", families={"n": bnb.Categorical(), "on": bnb.Bernoulli()})
    model.save("m.bnb")
    table = bayesnb("predict m.bnb -", stdin=rows.to_csv(index=False).upper()).table()
    np.testing.assert_allclose(table.p_1, model.predict_proba(rows)[1])


def test_a_headerless_file_may_lack_the_target(bayesnb):
    bayesnb("fit - --no-header --target 1 -o m.bnb", stdin="a,p,u\na,p,v\nb,q,v\nb,q,u\n")
    assert bayesnb("predict m.bnb - --no-header", stdin="q,u\np,u\n").table().prediction.tolist() == [
        "b",
        "a",
    ]


def test_a_file_of_messages_is_not_split_at_commas_or_spaces(bayesnb):
    bayesnb("fit - --target y --text text -o m.bnb", stdin="text,y\nwin cash now,=spam\nlunch at noon,ham\n")
    messages = "text\nhello, lunch today\nwin, win now\n"
    result = bayesnb("predict m.bnb -", stdin=messages)
    assert result.table().prediction.tolist() == ["ham", "'=spam"]
    assert "before 1 cell" in result.err
    assert bayesnb("predict m.bnb - --raw", stdin=messages).table().prediction[1] == "=spam"


def test_an_unseen_level_is_a_note(bayesnb, model):
    result = bayesnb("predict m.bnb -", stdin="height,colour\n1,pink\n1,\n")
    assert result.table().p_rose.nunique() == 1
    assert "pink" in result.err


@pytest.mark.parametrize(
    ("flags", "rows", "message"),
    [
        ("", "height,color\n1,red\n", "Did you mean 'color'?"),
        ("", "height,colour\n1,red\ntall,red\n", "'tall' in data row 2"),
        ("--coverage 0.9", "height,colour\n1,red\n", "--calibration FILE"),
        ("--uncertainty --level 90", "height,colour\n1,red\n", "--level must lie between 0 and 1"),
        ("--by-class", "height,colour\n1,red\n", "Add their --coverage"),
        ("--class-prior fern=0.5,rsoe=0.5", "height,colour\n1,red\n", "each of the classes 'fern', 'rose'"),
        ("--class-prior fern=5,rose=95", "height,colour\n1,red\n", "must sum to 1"),
        ("--cost plants.csv", "height,colour\n1,red\n", "plants.csv: "),
        ("-o m.bnb", "height,colour\n1,red\n", "overwrite an input"),
    ],
)
def test_mistakes_stop_before_any_output(bayesnb, model, flags, rows, message):
    status, out, err = bayesnb("predict m.bnb -", flags, stdin=rows)
    assert (status, out) == (1, "")
    assert message in err


def test_a_fault_in_the_costs_names_their_file(bayesnb, model):
    Path("cost.csv").write_text("true,fern,rose\nfern,0,\nrose,1,0\n")
    assert "error: cost.csv: The cost of 'rose'" in bayesnb("predict m.bnb plants.csv --cost cost.csv").err


def test_a_specs_file_flags_serve_predict_too(bayesnb, plants):
    Path("s.toml").write_text('target = "kind"\nfile.missing = ["-1"]')
    bayesnb("fit plants.csv --target kind -o m.bnb")
    table = bayesnb("predict m.bnb - --spec s.toml", stdin="height,colour\n-1,red\n,red\n").table()
    assert table.p_rose[0] == table.p_rose[1]


def test_a_gap_in_a_file_of_one_column_is_counted(bayesnb):
    bayesnb("fit - --target y -o m.bnb", stdin="x,y\np,a\nq,b\n")
    result = bayesnb("predict m.bnb -", stdin="x\np\n\nq\n")
    assert result.table().prediction.tolist() == ["a", "b"]
    assert "Skipped 1 row" in result.err


def test_reasons_are_the_log_odds_against_the_runner_up(bayesnb):
    rows = "sky,note,y\nclear,dry dry,a\nclear,dry,a\ngrey,wet,b\ngrey,wet wet,c\nclear,wet,c\nclear,wet,c\n"
    bayesnb("fit - --target y --text note -o m.bnb", stdin=rows)
    table = bayesnb("predict m.bnb - --explain 4", stdin="sky,note\ngrey,dry dry\nclear,\n").table()
    assert table[["prediction", "runner_up"]].to_numpy().tolist() == [["a", "b"], ["c", "a"]]
    reasons, odds = table.filter(like="reason_").astype("string").fillna(""), table.filter(like="log_odds_")
    assert reasons.to_numpy().tolist() == [["note: dry", "sky", "(prior)", ""], ["(prior)", "sky", "", ""]]
    ratios = [[(4 / 5 * 3) ** 2, 1 / 4 * 3 / 2, 2, np.nan], [3 / 2, 3 / 5 * 4 / 3, np.nan, np.nan]]
    np.testing.assert_allclose(np.exp(odds), ratios)
    assert odds.iloc[0].sum() == pytest.approx(np.log(table.p_a[0] / table.p_b[0]))


@pytest.mark.parametrize(("prior", "expected"), [("uniform", 12 / 17), (">5=0.2,<=5,9=.8", 3 / 8)])
def test_a_class_prior_takes_the_place_of_the_fitted_one(bayesnb, prior, expected):
    bayesnb("fit - --target y -o m.bnb", stdin='x,y\np,>5\np,>5\np,>5\nq,"<=5,9"\n')
    # The likelihoods are 4/5 and 1/3.
    table = bayesnb("predict m.bnb - --class-prior", prior, stdin="x\np\n").table()
    assert table["p_>5"][0] == pytest.approx(expected)


def test_the_balance_is_estimated_from_the_whole_of_a_sorted_file(bayesnb, model, small_chunks, monkeypatch):
    monkeypatch.setattr("bayesnb.cli.predicting.MOST_ROWS", 150)
    heights = np.random.default_rng(0).normal(np.repeat([1.5, 0], [40, 360]))
    pd.DataFrame({"height": [*heights, None], "colour": None, "id": 1}).to_csv("new.csv", index=False)
    result = bayesnb("predict m.bnb new.csv --class-prior estimate")
    share = result.table().p_rose.iloc[-1]  # of the row with no evidence
    assert share == pytest.approx(0.1, abs=0.08)
    assert f"'rose' {share:.1%} (" in result.err
    assert "--calibration" in result.err


def test_sets_by_class(bayesnb, plants, model):
    rare = plants[:36]
    rare.to_csv("rare.csv", index=False)
    line = "predict m.bnb plants.csv --coverage 0.8 --calibration rare.csv"
    found = bayesnb(line, "--by-class").table().filter(like="in_set")
    np.testing.assert_array_equal(
        found, model.predict_set(plants, 0.8, calibration=(rare, "kind"), by_class=True)
    )
    assert not found.equals(bayesnb(line).table().filter(like="in_set"))


def test_a_joint_blocks_columns_are_each_read_as_what_they_are(bayesnb, plants):
    model = bnb.fit(plants, "kind", families=bnb.TreeAugmented())
    model.save("m.bnb")
    np.testing.assert_allclose(
        bayesnb("predict m.bnb plants.csv").table().p_rose, model.predict_proba(plants).rose
    )
