"""Texts as counts of tokens."""

from functools import lru_cache

import numpy as np
import pandas as pd
import scipy.sparse


def count_tokens(
    texts: pd.Series, analyzer: str, ngram_range: tuple[int, int], num_features: int | None, binary: bool
) -> tuple[scipy.sparse.csr_array, tuple[str, ...]]:
    """Counts, and the sorted tokens that their columns stand for; none if they are hashed."""
    from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer

    cells = texts.astype(object).where(texts.notna(), "").tolist()
    documents = [cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell) for cell in cells]
    options = {"analyzer": analyzer, "ngram_range": ngram_range, "binary": binary, "dtype": float}
    counter = CountVectorizer(**options)
    if not any(map(counter.build_analyzer(), documents)):  # the vectorisers refuse to find nothing
        return scipy.sparse.csr_array((len(documents), num_features or 0)), ()
    if num_features:
        hasher = HashingVectorizer(n_features=num_features, norm=None, alternate_sign=False, **options)
        return scipy.sparse.csr_array(hasher.transform(documents)), ()
    return scipy.sparse.csr_array(counter.fit_transform(documents)), tuple(counter.get_feature_names_out())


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
