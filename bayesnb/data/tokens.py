"""Texts as counts of tokens."""

import re
import unicodedata
from functools import cache, lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from bayesnb.messages import quote, warn

_ASCII_WORD = re.compile(r"\w\w+")
# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uff66-\uff9f]")
_LONG_WORD = 8


def count_tokens(
    texts: pd.Series,
    analyzer: str,
    ngram_range: tuple[int, int],
    num_features: int | None,
    binary: bool,
    tokenizer: str = "sklearn",
) -> tuple[scipy.sparse.csr_array, tuple[str, ...]]:
    """Counts, and the sorted tokens that their columns stand for; none if they are hashed."""
    from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer

    documents = _documents(texts)
    options = {"analyzer": analyzer, "ngram_range": ngram_range, "binary": binary, "dtype": float}
    if tokenizer == "unicode":
        options["preprocessor"] = _composed_lower_case
        options |= {"tokenizer": _words, "token_pattern": None} if analyzer == "word" else {}
    counter = CountVectorizer(**options)
    if not any(map(counter.build_analyzer(), documents)):  # the vectorisers refuse to find nothing
        return scipy.sparse.csr_array((len(documents), num_features or 0)), ()
    if num_features:
        hasher = HashingVectorizer(n_features=num_features, norm=None, alternate_sign=False, **options)
        return scipy.sparse.csr_array(hasher.transform(documents)), ()
    return scipy.sparse.csr_array(counter.fit_transform(documents)), tuple(counter.get_feature_names_out())


def warn_of_unspaced(texts: pd.Series, name: Any, family: Any) -> None:
    """Warn if many texts are in a script that puts no spaces between words, so that a word is a clause."""
    if family.analyzer != "word":
        return
    sample = [text for text in _documents(texts.iloc[:: len(texts) // 500 + 1]) if text.strip()]
    if 5 * sum(_is_unspaced(text[:200]) for text in sample) > len(sample):
        warn(
            f"Column {quote(name)} has texts without spaces between words, so whole phrases count as words. "
            'Use Text(analyzer="char", ngram_range=(1, 2)).'
        )


def _is_unspaced(text: str) -> bool:
    pieces = text.split()
    length = sum(map(len, pieces))
    return 2 * len(_UNSPACED.findall(text)) > length and (
        len(pieces) == 1 or length > _LONG_WORD * len(pieces)
    )


def _documents(texts: pd.Series) -> list[str]:
    cells = np.where(texts.notna(), texts.to_numpy(object), "").tolist()
    return [cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell) for cell in cells]


def _composed_lower_case(text: str) -> str:
    return unicodedata.normalize("NFC", text.lower())


def _words(text: str) -> list[str]:
    """scikit-learn's words, but with their combining marks.

    A lone letter is no word, except in scripts without case, where one sign is often a syllable.

    >>> _words("a tốt खाना 밥")
    ['tốt', 'खाना', '밥']
    """
    if text.isascii():
        return _ASCII_WORD.findall(text)
    return [word for word in _any_word().findall(text) if len(word) > 1 or unicodedata.category(word) == "Lo"]


@cache
def _any_word() -> re.Pattern[str]:
    r"""Python's \w lacks the marks, and the two joiners that Persian and Sinhala write within a word."""
    # Above these lie only ideographs; between them, the selectors that make an emoji of a digit.
    characters = map(chr, chain(range(0xFE00), range(0xFE10, 0x20000)))
    marks = "".join(character for character in characters if unicodedata.category(character) in ("Mn", "Mc"))
    return re.compile(rf"\w[\w{marks}]*(?:[\u200c\u200d][\w{marks}]+)*")


@lru_cache(maxsize=8)
def _lookup(vocabulary: tuple[str, ...]) -> pd.Index:
    return pd.Index(vocabulary, dtype=object)


def into_vocabulary(
    counts: scipy.sparse.csr_array, words: tuple[str, ...], vocabulary: tuple[str, ...]
) -> scipy.sparse.csr_array:
    """The counts with a column for each word of the vocabulary, and without any others."""
    columns = _lookup(vocabulary).get_indexer(pd.Index(words, dtype=object)).astype(np.int32)[counts.indices]
    known = columns >= 0
    pointers = np.append(0, known.cumsum())[counts.indptr]
    return scipy.sparse.csr_array(
        (counts.data[known], columns[known], pointers), (counts.shape[0], max(len(vocabulary), 1))
    )
