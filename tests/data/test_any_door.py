"""A level or label is the same by whichever reader it comes, and a word in whichever script."""

import unicodedata

import numpy as np
import pandas as pd
import pytest

import bayesnb as bnb

AS_TEXT = pd.DataFrame(
    {"gusty": ["TRUE", "TRUE", "FALSE", "FALSE"], "dose": ["1.010", "2", "2", "2"], "sail": list("0011")}
)
PARSED = pd.DataFrame({"gusty": [True, True, False, False], "dose": [1.01, 2, 2, 2], "sail": [0, 0, 1, 1]})
BOTH_WAYS = pytest.mark.parametrize(("first", "second"), [(AS_TEXT, PARSED), (PARSED, AS_TEXT)])


def fit(table, **options):
    return bnb.fit(table, "sail", families=bnb.Categorical(), **options)


@BOTH_WAYS
def test_a_model_reads_its_levels_and_labels_in_the_other_spelling(first, second):
    # 3/4 * 2/4 against 1/4 * 1/4.
    assert fit(first).predict_proba(second).iloc[0, 0] == pytest.approx(6 / 7)
    model = fit(first, method="posterior")
    pd.testing.assert_series_equal(model.loo(second, "sail"), model.loo(first, "sail"))


@BOTH_WAYS
def test_more_rows_in_the_other_spelling_add_no_level_or_class(first, second):
    prior = dict.fromkeys(first.sail, 0.5)
    model, other = fit(first, class_prior=prior), fit(second, class_prior=dict.fromkeys(second.sail, 0.5))
    for both in (model.update(second, "sail"), bnb.merge([model, other])):
        assert (both.schema, both.classes.tolist()) == (model.schema, list(prior))
        # 5/6 * 3/6 against 1/6 * 1/6.
        assert both.predict_proba(first).iloc[0, 0] == pytest.approx(15 / 16)


def test_declared_levels_and_classes_may_have_the_other_spelling():
    families = {"gusty": bnb.Categorical(levels=["TRUE", "FALSE"]), "dose": None}
    model = bnb.fit(PARSED, "sail", families=families, classes=["0", "1"])
    assert model.predict_proba(PARSED).loc[0, "0"] == pytest.approx(3 / 4)


def test_an_unused_category_is_a_class_with_no_rows_and_gets_a_warning():
    table = pd.DataFrame({"x": list("ppqq"), "y": pd.Categorical(list("aabc"))}).query("y != 'c'")
    with pytest.warns(bnb.BayesNBWarning, match=r"include 'c', which.*remove_unused_categories"):
        model = bnb.fit(table, "y", method="posterior")
    # Priors of 3, 2 and 1 in 6, times 3/4, 1/3 and 1/2.
    np.testing.assert_allclose(model.predict_proba(table).iloc[0], np.array([27, 8, 6]) / 41)
    bnb.fit(table, "y", method="posterior", classes=list("abc"))


def reviews(good, bad, **options):
    table = pd.DataFrame({"text": [good, bad], "mood": ["p", "n"]})
    return bnb.fit(table, "mood", families={"text": bnb.Text(**options)})


def test_words_keep_their_combining_marks(tmp_path):
    reviews("खाना अच्छा है, सेवा अच्छी थी", "खाना बुरा है, सेवा बुरी थी").save(tmp_path / "m.bnb")
    model = bnb.load(tmp_path / "m.bnb")
    assert len(model.schema["text"].vocabulary) == 8
    assert model.predict_proba(pd.DataFrame({"text": ["बुरा बुरी"]})).loc[0, "n"] == pytest.approx(4 / 5)


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_either_normal_form_is_the_same_word(form):
    texts = [unicodedata.normalize(form, text) for text in ("món này tốt, rất tốt", "món này tệ, rất tệ")]
    query = pd.DataFrame({"text": [unicodedata.normalize(own, "tốt") for own in ("NFC", "NFD")]})
    for vocabulary in (None, unicodedata.normalize(form, "tốt tệ").split()):
        np.testing.assert_allclose(reviews(*texts, vocabulary=vocabulary).predict_proba(query)["p"], 3 / 4)


def test_text_without_spaces_gets_a_warning_unless_it_is_read_by_characters():
    texts = "这家餐厅的菜很好吃", "这家餐厅的菜很难吃"
    with pytest.warns(bnb.BayesNBWarning, match="Column 'text' .*analyzer=\"char\""):
        reviews(*texts)
    model = reviews(*texts, analyzer="char")
    assert model.predict_proba(pd.DataFrame({"text": ["好"]})).loc[0, "p"] == pytest.approx(2 / 3)


def test_another_tokenizer_is_refused():
    with pytest.raises(ValueError, match=r"'unicode' or 'sklearn'.*Multinomial"):
        bnb.Text(tokenizer=str.split)
