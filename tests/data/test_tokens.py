import unicodedata

import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer

from bayesnb.data.tokens import count_tokens, warn_of_unspaced
from bayesnb.families import Text
from bayesnb.messages import BayesNBWarning


def tokens(text, analyzer="word", tokenizer="unicode"):
    return set(count_tokens(pd.Series([text]), analyzer, (1, 1), None, False, tokenizer)[1])


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize(
    "words",
    [
        "खाना अच्छा है न",
        "உணவு நன்றாக இருந்தது",
        "খাবার ভালো",
        "الطَّعَامُ جَيِّدٌ",
        "می\u200cخواهم نان",  # noqa: RUF001
        "שָׁלוֹם טוֹב",
        "món này tốt",
        "밥 맛있다",
        "ещё чай",
        "อาหาร ดี",
    ],
)
def test_words_in_any_script_and_either_form_stay_whole(words, form):
    text = unicodedata.normalize(form, words.replace(" ", ", ") + "।")
    assert tokens(text) == set(unicodedata.normalize("NFC", words).split())


def test_characters_are_the_same_in_either_form():
    assert tokens("E\u0301a", "char") == {"é", "a"}


@pytest.mark.parametrize("text", ["It's A 2nd-rate e_mail, x 42!", "Größe: 3 m², «très» à l'été… £5 ❤️ok"])
def test_latin_text_has_scikit_learns_words(text):
    assert tokens(text) == set(CountVectorizer().build_analyzer()(text))


def test_scikit_learns_tokeniser_is_kept_for_the_models_that_have_it():
    text = "खाना अच्छा to\u0302\u0301t"
    assert tokens(text, tokenizer="sklearn") == set(CountVectorizer().build_analyzer()(text))


@pytest.mark.parametrize(
    "text", ["这家餐厅的菜很好吃", "とても美味しかったです。 また行きたいと思います。", "อาหารอร่อยมาก"]
)
def test_text_without_spaces_gets_a_warning(text):
    with pytest.warns(BayesNBWarning, match="Column 'review' .*analyzer=\"char\""):
        warn_of_unspaced(pd.Series([text, None, "ok"]), "review", Text())


@pytest.mark.parametrize(
    "texts", [["这家 餐厅 的 菜 很 好吃"], ["good", "bad"], ["fine"] * 9 + ["好吃"], [None], []]
)
def test_spaced_text_gets_none(texts, recwarn):
    warn_of_unspaced(pd.Series(texts, dtype=object), "review", Text())
    assert not recwarn
