"""Public files as they are, against pandas told exactly how to read each."""

import numpy as np
import pandas as pd
import pytest
from scipy.io.arff import loadarff

import bayesnb as bnb

UCI = {"header": None, "na_values": ["?"]}
FILES = {
    "adult.data": ("15", [], UCI | {"skipinitialspace": True}),
    "bank.csv": ("y", [], {"sep": ";"}),
    "breast-cancer-wisconsin.data": ("11", [], UCI),
    "breast-cancer.csv": ("10", [], UCI | {"quotechar": "'"}),
    "credit-g.arff": ("class", [], None),
    "ecoli.data": ("9", ["1"], UCI | {"sep": r"\s+"}),
    "glass-200.csv": ("11", ["1"], UCI),
    "horse-colic.data": ("24", [], UCI | {"sep": r"\s+", "dtype": dict.fromkeys([24, 25, 26], str)}),
    "house-votes-84.data": ("1", [], UCI),
    "sms.tsv": ("1", [], {"header": None, "sep": "\t", "quoting": 3}),
    "spam.csv": ("v1", [], {"encoding": "cp1252", "usecols": [0, 1]}),
    "titanic.csv": ("Survived", ["PassengerId", "Name", "Ticket", "Cabin"], {}),
}
TEXT = {"sms.tsv": "2", "spam.csv": "v2"}


def read(path, options):
    if options is not None:
        frame = pd.read_csv(path, **options)
        return frame.rename(columns=lambda name: name if isinstance(name, str) else str(name + 1))
    rows, declared = loadarff(path)
    frame = pd.DataFrame(rows)
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = pd.Categorical(frame[name].str.decode("ascii"), declared[name][1])
    return frame


@pytest.mark.filterwarnings("ignore::bayesnb.BayesNBWarning")  # ecoli's classes of two rows, and the like
@pytest.mark.parametrize("name", FILES)
def test_fit_and_predict_need_only_the_target_and_the_header(bayesnb, shared, name):
    path, (target, left_out, options) = shared / "raw" / name, FILES[name]
    header = "--no-header" if target.isdigit() else ""
    text = f"--text {TEXT[name]}" if name in TEXT else ""
    assert bayesnb("fit", path, f"--target {target} {header} {text} -o m.bnb").status == 0
    predicted = bayesnb("predict m.bnb", path, header).table()

    table = read(path, options).drop(columns=left_out)
    families = {TEXT[name]: bnb.Text()} if name in TEXT else None
    expected = bnb.fit(table, target, families=families).predict_proba(table).add_prefix("p_")
    np.testing.assert_allclose(predicted[expected.columns], expected, atol=1e-9)
