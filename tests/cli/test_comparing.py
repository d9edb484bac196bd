import json
from pathlib import Path

import pytest

import bayesnb as bnb


@pytest.mark.parametrize("folds", [1, 5])
def test_the_glass_figures(bayesnb, shared, folds):
    flags = f"--no-header --target 11 --ignore 1 --folds {folds} --no-shuffle --methods zero_r,point"
    status, out, err = bayesnb("compare", shared / "raw/glass-200.csv", flags)
    accuracy = dict(line.split()[:2] for line in out.splitlines()[2:])
    assert (status, accuracy) == (0, {"zero_r": "74.5%", "point": "90.0%"})
    assert "200 rows, 11 columns, 0 missing cells" in err


def test_json_from_standard_input_is_the_librarys_table(bayesnb, plants):
    line = "compare - --target KIND --methods point --seed 3 --folds 3 --json"
    result = bayesnb(line, stdin=plants.to_csv(index=False, sep=";", decimal=","))
    expected = bnb.compare(plants, "kind", methods=["point"], seed=3, folds=3)
    assert json.loads(result.out) == {"point": pytest.approx(expected.loc["point"].to_dict())}
    assert "Gaussian: 'height'; Categorical: 'colour'" in result.err


def test_json_has_null_for_the_error_of_one_fold(bayesnb, plants):
    scores = json.loads(bayesnb("compare plants.csv --target kind --methods zero_r --folds 1 --json").out)
    assert (scores["zero_r"]["accuracy"], scores["zero_r"]["accuracy_se"]) == (0.5, None)


def test_a_specs_method_faces_zero_r_with_its_options(bayesnb, plants):
    Path("s.toml").write_text('target = "kind"\nmethod = { name = "point", alpha = 50 }')
    scores = json.loads(bayesnb("compare plants.csv --spec s.toml --json").out)
    expected = bnb.compare(plants, "kind", methods={"point": bnb.Point(alpha=50)})
    assert list(scores) == ["zero_r", "point"]
    assert scores["point"]["log_loss"] == pytest.approx(expected.log_loss["point"])


def test_a_report_comes_with_the_same_table(bayesnb, plants):
    line = "compare plants.csv --target kind --methods zero_r,point"
    assert bayesnb(line, "--report r.html")[:2] == bayesnb(line)[:2]
    assert "plants.csv" in Path("r.html").read_text("utf-8")


def test_the_table_has_the_paired_gap_to_the_best(bayesnb, plants):
    out = bayesnb("compare plants.csv --target kind --methods zero_r,point").out
    losses = bnb.compare(plants, "kind", methods=["zero_r", "point"], by_fold=True).log_loss
    gaps = losses["zero_r"] - losses["point"]
    zero_r, point = out.splitlines()[2:]
    assert f"+{gaps.mean():.3f} ± {gaps.sem():.3f}" in zero_r
    assert "best" in point


def test_a_specs_classes_reach_every_fold(bayesnb, plants):
    Path("s.toml").write_text('target = "kind"\nclass_prior = { fern = 0.25, rose = 0.25, yew = 0.5 }')
    result = bayesnb("compare plants.csv --spec s.toml --methods posterior --json")
    prior = {"fern": 0.25, "rose": 0.25, "yew": 0.5}
    expected = bnb.compare(plants, "kind", methods=["posterior"], class_prior=prior, classes=list(prior))
    assert json.loads(result.out)["posterior"]["log_loss"] == pytest.approx(expected.log_loss["posterior"])
