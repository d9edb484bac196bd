"""`Text`: its options against scikit-learn's vectorisers, and the warnings that lead to it."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.naive_bayes import MultinomialNB

import bayesnb as bnb

ROOT = Path(__file__).parents[2]
CHINA = pd.DataFrame(
    {
        "text": [
            "Chinese Beijing Chinese",
            "Chinese Chinese Shanghai",
            "Chinese Macao",
            "Tokyo Japan Chinese",
        ],
        "china": ["yes", "yes", "yes", "no"],
    }
)
QUERY = "Chinese Chinese Chinese Tokyo Japan"
TEXTS = [
    "Win win WIN a prize!",
    "see you at lunch",
    "",
    "win cash, see prize",
    "今天一起吃午饭",
    "点击领取大奖 cash",
]
LABELS = [1, 0, 0, 1, 0, 1]
NEW = ["win lunch, win a Prize", "一起吃饭", "nothing known", "see you"]


def table(texts):
    return pd.DataFrame({"text": texts})


def china(family=None, **options):
    return bnb.fit(CHINA, "china", families=family or bnb.Text(), **options)


def test_the_information_retrieval_example():
    assert china().predict_proba(table([QUERY])).yes[0] == pytest.approx(0.68975861, abs=1e-8)
    presence = CountVectorizer(binary=True).fit(CHINA.text)
    model = bnb.fit(presence.transform(CHINA.text), CHINA.china, families=bnb.Bernoulli())
    assert model.predict_proba(presence.transform([QUERY])).yes[0] == pytest.approx(0.19106679, abs=1e-8)


@pytest.mark.parametrize(
    ("options", "vectoriser"),
    [
        ({}, None),
        ({"ngram_range": (1, 2)}, None),
        ({"ngram_range": (2, 3), "binary": True}, None),
        ({"analyzer": "char", "ngram_range": (1, 2)}, None),
        ({"analyzer": "char_wb", "ngram_range": (3, 3)}, None),
        ({"vocabulary": ["win", "never", "lunch"]}, None),
        ({"min_count": 2, "binary": True}, CountVectorizer(min_df=2, binary=True)),
        ({"min_count": 3}, CountVectorizer(vocabulary=["win"])),
        ({"num_features": 7}, HashingVectorizer(n_features=7, norm=None, alternate_sign=False)),
        (
            {"num_features": 7, "binary": True},
            HashingVectorizer(n_features=7, norm=None, alternate_sign=False, binary=True),
        ),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_each_option_equals_a_vectoriser(options, vectoriser):
    vectoriser = vectoriser or CountVectorizer(**options)
    peer = MultinomialNB().fit(vectoriser.fit_transform(TEXTS), LABELS)
    model = bnb.fit(table(TEXTS), LABELS, families=bnb.Text(**options))
    expected = peer.predict_joint_log_proba(vectoriser.transform(NEW))
    np.testing.assert_allclose(model.predict_joint_log_proba(table(NEW)), expected)


def test_a_weight_counts_towards_the_least_frequency():
    model = china(bnb.Text(min_count=2), sample_weight=[1, 1, 2, 1])
    assert model.schema["text"].vocabulary == ("chinese", "macao")


@pytest.mark.parametrize(("method", "prior"), [("point", 3 / 4), ("posterior", 4 / 6)])
def test_unknown_words_and_missing_texts_carry_no_evidence(method, prior):
    model = china(method=method)
    proba = model.predict_proba(table([None, np.nan, "", " ?! ", "Lisbon", "Tokyo", "Tokyo Lisbon"])).yes
    np.testing.assert_allclose(proba[:5], prior)
    assert proba[5] == proba[6] < prior
    assert model.predict_proba(table([np.nan])).yes[0] == pytest.approx(prior)


@pytest.mark.parametrize("family", [bnb.Text(), bnb.Text(num_features=4), bnb.Text(min_count=9)], ids=repr)
def test_a_column_with_no_words_gives_the_prior(family):
    model = bnb.fit(table([None, "", "?"]), list("aab"), families=family, method="posterior")
    assert model.predict_proba(table(["some words"])).a[0] == pytest.approx(3 / 5)


@pytest.mark.parametrize(
    "convert", [lambda s: s.astype(object), lambda s: s.astype("category"), lambda s: s.str.encode("utf-8")]
)
def test_any_dtype_of_string(convert):
    model = bnb.fit(table(convert(pd.Series([*TEXTS, None]))), [*LABELS, 0], families=bnb.Text())
    assert model.schema["text"].vocabulary == tuple(CountVectorizer().fit(TEXTS).get_feature_names_out())


def test_text_multiplies_with_other_columns():
    mixed = CHINA.assign(source=["web", "web", "wire", "wire"])
    found = bnb.fit(mixed, "china", families={"text": bnb.Text()}).predict_joint_log_proba(mixed[3:])
    expected = [1 / 4 * (2 / 9) ** 3 * 2 / 3, 3 / 4 * 3 / 7 * (1 / 14) ** 2 * 2 / 5]
    np.testing.assert_allclose(np.exp(found), [expected])


@pytest.mark.filterwarnings("ignore:Column 'text' has texts without spaces")  # one of the few is Chinese
def test_leave_one_out_is_a_refit_with_the_same_words():
    model = bnb.fit(table(TEXTS), LABELS, families=bnb.Text(), method="posterior")
    family, rows = bnb.Text(vocabulary=model.schema["text"].vocabulary), table(TEXTS).assign(y=LABELS)
    refits = (bnb.fit(rows.drop(index=i), "y", families=family, method="posterior") for i in rows.index)
    expected = [refit.predict_log_proba(rows).loc[i, LABELS[i]] for i, refit in enumerate(refits)]
    np.testing.assert_allclose(model.loo(rows, "y"), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ngram_range": 2}, "must be a pair"),
        ({"ngram_range": (0, 1)}, "start of ngram_range"),
        ({"ngram_range": (2, 1)}, "end of ngram_range"),
        ({"analyzer": "words"}, "'word', 'char' or 'char_wb'"),
        ({"min_count": 0.01}, "min_count"),
        ({"binary": "no"}, "True or False"),
        ({"num_features": 0}, "num_features"),
        ({"num_features": 8, "min_count": 2}, "Hashing keeps no words"),
        ({"vocabulary": "win"}, "must be a list"),
        ({"vocabulary": ["win", "Tokyo", 7]}, "'Tokyo', 7 of the vocabulary. Give lower-case"),
        ({"concentration": [1, 2]}, "'text'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        china(bnb.Text(**options))


@pytest.mark.parametrize("pattern", ["we met on day {} again", "user-{}", "今天是第{}天"])
def test_prose_and_identifiers_are_left_out_with_a_warning(pattern):
    rows, y = table([pattern.format(i) for i in range(30)]).assign(x=1.5), np.arange(30) % 2
    with pytest.warns(bnb.BayesNBWarning, match=r"Left out 'text'.*families=\{'text': bayesnb.Text\(\)\}"):
        assert list(bnb.fit(rows, y).schema) == ["x"]
    # Neither a choice that was made, nor levels that repeat, get one: a warning would fail the test.
    assert len(bnb.fit(rows, y, families=bnb.Categorical()).schema["text"].levels) == 30
    assert len(bnb.fit(pd.concat([rows] * 3), np.tile(y, 3)).schema["text"].levels) == 30


def test_the_gallerys_spam_filter_runs_on_its_made_up_messages(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["spam.py"])
    spam = runpy.run_path(str(ROOT / "models/spam.py"), run_name="__main__")
    assert "made up" in capsys.readouterr().out
    new = spam["features"](pd.Series(["Claim your cash prize now, call 5550199", "See you at home"]))
    assert spam["model"].predict(new).tolist() == ["spam", "ham"]


def test_the_spam_filters_take_a_file(shared, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["spam.py", str(shared / "text/sms-spam.csv")])
    spam = runpy.run_path(str(ROOT / "models/spam.py"), run_name="__main__")
    held_out = spam["held_out"]
    blocked = (spam["sort"](spam["model"], held_out.text) == "block").groupby(held_out["class"]).mean()
    assert blocked.ham < 0.005 and blocked.spam > 0.8
    example = runpy.run_path(str(ROOT / "examples/spam_filter.py"), run_name="__main__")
    assert example["spam"].round(2).tolist() == [1, 0]
    assert "made" not in capsys.readouterr().out
