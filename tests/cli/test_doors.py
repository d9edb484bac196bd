"""A table gives one model, and one set of predictions, in whichever form it comes."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
from scipy.stats import norm

import bayesnb as bnb

NUM_ROWS = 24
WORDS = ["red", "dark blue", "it's", 'a "b"', "x,y", "5%", "{z}", "Málaga", "青绿", "a;b", "01"]
NUMBERS = ["eighths", "tiny", "whole"]


def random_table(rng, numbered):
    def some_of(values, count):
        return rng.permutation(np.resize(rng.choice(np.array(values, object), count, False), NUM_ROWS))

    table = pd.DataFrame(
        {
            "eighths": rng.integers(8, 80, NUM_ROWS) + 0.125,
            "tiny": rng.integers(-999, 999, NUM_ROWS) / 1e9,
            "whole": rng.integers(-3, 9, NUM_ROWS) * 100,
            "a word": some_of(WORDS, 5),
        }
    )
    table = table.mask(rng.random(table.shape) < 0.1)
    return table.assign(kind=some_of([WORDS[:3], [9, 10, 11]][numbered], 3)).infer_objects()


def as_arff(table):
    def cell(value):
        return "?" if pd.isna(value) else "'{}'".format(str(value).replace("'", r"\'"))

    lines = ["@relation random"]
    for name, column in table.items():
        levels = "{" + ",".join(map(cell, sorted(column.dropna().unique()))) + "}"
        lines.append(f"@attribute {cell(name)} {'numeric' if name in NUMBERS else levels}")
    return "\n".join([*lines, "@data", *(",".join(map(cell, row)) for row in table.itertuples(index=False))])


def by_hand(table):
    """The default point fit's probabilities on its own rows."""
    features, joint = table.drop(columns="kind"), {}
    for label, rows in table.groupby("kind"):
        joint[label] = np.full(NUM_ROWS, len(rows) / NUM_ROWS)
        for name, column in features.items():
            own = rows[name].dropna()
            if name in NUMBERS:
                likelihood = norm.pdf(column, own.mean(), own.std())
            else:
                counts = np.array([(own == value).sum() for value in column])
                likelihood = (counts + 1) / (len(own) + column.nunique())
            joint[label] *= np.where(column.isna(), 1, likelihood)
    joint = pd.DataFrame(joint)
    return joint.div(joint.sum(axis=1), axis=0)


@pytest.mark.parametrize("seed", range(2))
def test_each_forms_model_predicts_the_same_on_every_form(bayesnb, no_score, seed):
    table = random_table(np.random.default_rng(seed), numbered=seed % 2)
    table.to_csv("t.csv", index=False)
    table.to_excel("t.xlsx", index=False)
    table.to_parquet("t.parquet")
    Path("t.arff").write_text(as_arff(table), "utf-8")
    files = ["t.csv", "t.xlsx", "t.parquet", "t.arff"]
    frames = [table, pd.read_csv("t.csv"), polars.from_pandas(table), pa.table(table)]

    models = [bnb.fit(frame, "kind") for frame in frames]
    for file in files:
        assert bayesnb("fit", file, "--target kind -o m.bnb").status == 0
        models.append(bnb.load("m.bnb"))

    expected = by_hand(table)
    for model in models:
        assert list(model.schema) == table.columns[:-1].tolist()
        assert model.classes.tolist() == expected.columns.tolist()
        model.save("m.bnb")
        answers = [model.predict_proba(frame) for frame in frames]
        answers += [bayesnb("predict m.bnb", file).table().iloc[:, 1:] for file in files]
        for answer in answers:
            np.testing.assert_allclose(answer, expected, atol=1e-5)
