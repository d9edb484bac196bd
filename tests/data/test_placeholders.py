"""What is in a DataFrame's target, and is no class."""

import io

import dask.dataframe as dd
import pandas as pd
import pytest

import bayesnb as bnb
from bayesnb.data.labels import read_training, without_placeholders


def cleaned(labels):
    rows = without_placeholders(read_training(pd.DataFrame({"x": 0.5, "kind": labels}), "kind"))
    return [rows.classes[y] if y >= 0 else None for y in rows.y]


@pytest.mark.parametrize("labels", [["0", ".", "1", "."], [0, "-", 1, 1], ["p", "q", "p", "Total"]])
def test_a_code_or_a_total_is_no_label(labels):
    with pytest.warns(bnb.BayesNBWarning, match="as no label.*`classes`"):
        assert cleaned(labels) == [None if label in (".", "-", "Total") else label for label in labels]


@pytest.mark.parametrize(
    "labels", [["+", "-", "0"], ["NN", ",", "."], ["total", "part", "part", "total"], [*"ppq", "average"]]
)
def test_a_class_may_have_such_a_name(labels):
    assert cleaned(labels) == labels


def test_a_surveys_headings_are_refused_with_the_way_to_skip_them():
    text = 'kind\nWhich kind?\n"{""ImportId"":""QID1""}"\np\nq\n'
    with pytest.raises(ValueError, match=r"skiprows=\[1, 2\]"):
        cleaned(pd.read_csv(io.StringIO(text)).kind)


@pytest.mark.filterwarnings("ignore:.*no label:bayesnb.BayesNBWarning")
def test_no_door_takes_a_code_for_a_class():
    table = pd.DataFrame({"x": list("pq") * 10, "kind": ["0", "1"] * 9 + [".", "."]})
    assert bnb.fit(table, "kind").classes.tolist() == ["0", "1"]
    assert bnb.fit(table, "kind", classes=["0", "1", "."]).classes.tolist() == [".", "0", "1"]
    assert bnb.compare(table, "kind", methods=["point"], folds=3).accuracy.item() == 1
    with pytest.raises(ValueError, match=r"'\.' in the target.*`classes`"):
        bnb.dask.fit(dd.from_pandas(table, 2), "kind")
