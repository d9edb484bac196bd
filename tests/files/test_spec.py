from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayesnb as bnb

MODELS = Path(__file__).parents[2] / "models"
ROWS = pd.DataFrame({"x": [1.0, 2, 4, 7], "a": [3, 1, 0, 1], "b": [0, 1, 2, 5], "y": [0, 0, 1, 1]})


@pytest.fixture
def spec(tmp_path):
    def load(text):
        (tmp_path / "spec.toml").write_text(text)
        return bnb.load_spec(tmp_path / "spec.toml")

    return load


@pytest.mark.parametrize(
    ("prior", "class_prior"),
    [("{ 0 = 0.3, 1 = 0.7 }", {0: 0.3, 1: 0.7}), ("{ dirichlet = [2, 5] }", np.array([2.0, 5.0]))],
)
def test_a_spec_fits_what_the_same_arguments_fit(spec, tmp_path, prior, class_prior):
    loaded = spec(f"""
        target = "Y"
        method = "posterior"
        class_prior = {prior}
        families.x = {{ family = "log_normal", loc_strength = 3 }}
        families.counts = {{ family = "multinomial", columns = ["a", "b"] }}
    """)
    families = {"x": bnb.LogNormal(loc_strength=3), ("a", "b"): bnb.Multinomial()}
    class_prior = class_prior if isinstance(class_prior, dict) else dist.Dirichlet(class_prior)
    expected = bnb.fit(ROWS, "y", method="posterior", families=families, class_prior=class_prior)
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    for data in (ROWS, tmp_path / "rows.csv"):
        pd.testing.assert_frame_equal(loaded.fit(data).predict_proba(ROWS), expected.predict_proba(ROWS))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('taget = "y"', "Unknown key 'taget'.*Did you mean 'target'"),
        ('method = { name = "point", alfa = 1 }', "Unknown key 'alfa' in method"),
        ('method = { name = "posterior", nuts = { chains = 1 } }', "Unknown key 'chains' in nuts"),
        ('method = { name = "point", alpha = -1 }', "alpha"),
        ("method = { alpha = 1 }", "needs the key 'name'"),
        ('families.x = { family = "gaussian", mean = 1 }', "Unknown key 'mean' in families.x"),
        ('families.x = "os.system"', "no family 'os.system'"),
        ('families.x = "custom"', "no family 'custom'"),
        ("file.heder = false", "Unknown key 'heder' in file"),
        ('file.header = "no"', "header takes true or false"),
        ('ignore = "x"', "ignore takes a list"),
        ("target = ", "Invalid value"),
    ],
)
def test_a_fault_is_named_with_the_file(spec, text, message):
    with pytest.raises(ValueError, match=rf"spec\.toml: .*{message}"):
        spec(text)


def test_a_column_that_the_data_lacks_is_named(spec):
    with pytest.raises(ValueError, match="no column 'z'"):
        spec('target = "y"\nignore = ["z"]').fit(ROWS)


def test_the_counting_spec_gives_wekas_count(shared):
    weka = pd.read_csv(shared / "reference/weka_naivebayes.csv", index_col=0)
    path = shared / "tables/house-votes-84.csv"
    votes = pd.read_csv(path)
    model = bnb.load_spec(MODELS / "counting.toml").fit(path)
    assert (model.predict(votes) == votes["class"]).sum() == weka.train_correct["house-votes-84"]


def test_the_glass_spec_on_a_file_and_on_a_headerless_frame(shared):
    path = shared / "raw/glass-200.csv"
    glass = pd.read_csv(path, header=None)
    rows = glass.rename(columns=lambda position: str(position + 1))
    for data in (path, glass):
        model = bnb.load_spec(MODELS / "glass.toml").fit(data)
        assert (model.predict(rows) == glass[10]).mean() == 0.9


def test_the_spam_spec_filters_unseen_messages(shared):
    messages = pd.read_csv(shared / "text/sms-spam.csv")
    model = bnb.load_spec(MODELS / "spam.toml").fit(messages[:1000])
    new = pd.DataFrame({"text": ["Free prize! Call now to claim", "See you at home later"]})
    assert model.predict(new).tolist() == ["spam", "ham"]


def test_a_spec_names_families_within_families_and_counts_gaps(spec, tmp_path):
    loaded = spec("""
        target = "y"
        missing = "evidence"
        families.x = { family = "cyclic", period = 8 }
        families.a = { family = "hurdle", of = { family = "negative_binomial", strength = 3 } }
        families.b = { family = "ordinal", levels = [5, 2, 1, 0] }
        families.at = { family = "timestamp", zone = "Asia/Tokyo" }
    """)
    rows = ROWS.assign(at=pd.to_datetime([0, 10**5, None, 10**7], unit="s", utc=True))
    families = {
        "x": bnb.Cyclic(8),
        "a": bnb.Hurdle(bnb.NegativeBinomial(strength=3)),
        "b": bnb.Ordinal(levels=[5, 2, 1, 0]),
        "at": bnb.Timestamp(zone="Asia/Tokyo"),
    }
    expected = bnb.fit(rows, "y", families=families, missing="evidence").predict_proba(rows)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    pd.testing.assert_frame_equal(loaded.fit(tmp_path / "rows.csv").predict_proba(rows), expected)
    with pytest.raises(ValueError, match=r"families\.x needs the key 'period'"):
        spec('families.x = "cyclic"')


def test_ordered_levels_in_a_file_rise_as_numbers(spec, tmp_path):
    (tmp_path / "rows.csv").write_text("score,y\n10,a\n2,b\n9,a\n2,b\n")
    model = spec('target = "y"\nfamilies.score = "ordinal"').fit(tmp_path / "rows.csv")
    assert model.schema["score"].levels == (2, 9, 10)


def test_a_spec_sets_its_groups_aside(spec):
    model = spec('target = "y"\ngroups = "a"\nmethod = "calibrated"').fit(ROWS)
    assert list(model.schema) == ["x", "b"]
