"""Small files that are easy to misread, from the command line to the fitted model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesnb as bnb

ARFF = "@relation r\n@attribute dose {1.010,2}\n@attribute kind {u,v}\n@data\n"


@pytest.fixture
def fit(bayesnb):
    def fit(file, text=None, flags="--target kind"):
        if text is not None:
            Path(file).write_text(text, "utf-8")
        result = bayesnb("fit", file, flags, "-o m.bnb")
        assert result.status == 0, result.err
        return bnb.load("m.bnb")

    return fit


def means(model):
    return model.summary().query("parameter == 'loc'").estimate.tolist()


@pytest.mark.parametrize("flags", ["", "--decimal ,"])
def test_a_text_cell_among_a_workbooks_numbers(fit, flags):
    table = pd.DataFrame({"x": [1.125, 2.375, 1.625] * 3 + ["1,5"], "kind": list("aaaaaabbbb")})
    table.to_excel("t.xlsx", index=False)
    assert means(fit("t.xlsx", flags=f"--target kind {flags}")) == pytest.approx([5.125 / 3, 6.625 / 4])


def test_categories_in_parquet_give_the_frames_model(fit):
    table = pd.DataFrame({"x": pd.Categorical([1, 2, 3, 1]), "kind": list("aabb")})
    table.to_parquet("t.parquet")
    assert (
        fit("t.parquet").schema == bnb.fit(table, "kind").schema == {"x": bnb.Categorical(levels=[1, 2, 3])}
    )


def test_a_folder_of_parquet_with_records(fit):
    Path("t").mkdir()
    for number, x in enumerate([[0.5, 1.5], [2.5, 5.5]]):
        part = pd.DataFrame({"s": [{"x": 7}] * 2, "s.x": x, "kind": ["a", "b"]})
        part.to_parquet(f"t/part.{number}.parquet")
    assert means(fit("t")) == [1.5, 3.5]


def test_truth_values_as_the_file_and_as_pandas_spell_them(fit):
    model = fit("t.csv", "gusty,sail\nTRUE,no\nTRUE,no\nFALSE,yes\nFALSE,yes\n", "--target sail")
    assert model.predict_proba(pd.read_csv("t.csv")).loc[0, "no"] == pytest.approx(3 / 4)


def test_a_level_of_arff_is_found_in_a_csv_with_fewer_zeros(bayesnb, fit):
    model = fit("t.arff", ARFF + "1.010,u\n1.010,u\n2,v\n2,v\n")
    Path("new.csv").write_text("dose\n1.01\n")
    assert bayesnb("predict m.bnb new.csv").table().p_u[0] == pytest.approx(3 / 4)
    assert model.predict_proba(pd.read_csv("new.csv")).loc[0, "u"] == pytest.approx(3 / 4)


def test_oranges_row_of_types_is_no_class(fit):
    text = "coat\tsize\tpet\nd\td\td\n\t\t\nfur\tbig\tdog\nfur\tsmall\tcat\nbare\tbig\tdog\nfur\tsmall\tcat\n"
    assert fit("t.tab", text, "--target pet").classes.tolist() == ["cat", "dog"]


def test_full_width_digits(fit):
    assert means(fit("t.csv", "x,kind\n\uff19\uff0e\uff15,a\n0.5,a\n1.5,b\n2.5,b\n")) == [5, 2]


def test_a_rows_weight_in_arff_counts_in_fit_compare_and_specs(bayesnb, fit):
    rows = "1.010,u,{3}\n2,u\n2,v\n"
    model = fit("t.arff", ARFF + rows)
    Path("s.toml").write_text('target = "kind"')
    assert list(model.schema) == ["dose"]
    # 4/5 * 2/6 against 1/5 * 2/3.
    np.testing.assert_allclose(bayesnb("predict m.bnb t.arff").table().p_u[1:], 2 / 3)
    with pytest.warns(bnb.BayesNBWarning, match="weights"):
        by_spec = bnb.load_spec("s.toml").fit("t.arff")
    assert by_spec.predict_proba(pd.DataFrame({"dose": ["2"]})).loc[0, "u"] == pytest.approx(2 / 3)
    assert "80.0%" in bayesnb("compare t.arff --target kind --methods zero_r --folds 1").out


@pytest.mark.parametrize(
    ("text", "line"), [(ARFF.replace("1.010,2", "") + "2,u\n", 2), (ARFF + "2,u\n2,5%d\n", 6)]
)
def test_bad_arff_is_refused_with_the_file_and_line(bayesnb, text, line):
    Path("t.arff").write_text(text)
    status, _, err = bayesnb("fit t.arff --target kind -o m.bnb")
    assert status == 1
    assert err.startswith(f"error: t.arff: Line {line} ")
