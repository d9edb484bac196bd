"""A column of raw strings."""

import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesnb.families.categorical import as_labels
from bayesnb.families.tokens import TokenFamily
from bayesnb.messages import listing, quote
from bayesnb.options import check_number, check_whole


@dataclass(frozen=True, kw_only=True, repr=False)
class Text(TokenFamily, name="Text"):
    """`Multinomial` over the lower-cased words of a string column, in any script.

    `analyzer` is "word", or "char" or "char_wb" for languages without spaces; `ngram_range` is the
    least and most of those in a token. A token is used once it has been counted `min_count` times.
    `num_features` hashes tokens into that many columns instead. With `binary`, a token counts once in a
    row. `vocabulary` defaults to the tokens seen. Unknown tokens and missing texts carry no evidence.
    `tokenizer="sklearn"` gives exactly scikit-learn's tokens, which break at each combining mark.

    >>> mail = pd.DataFrame({"body": ["win cash now", "lunch at noon", "cash prize"], "spam": [1, 0, 1]})
    >>> model = bnb.fit(mail, "spam", families={"body": bnb.Text(ngram_range=(1, 2))})
    >>> model.predict(pd.DataFrame({"body": ["Win a prize!"]})).tolist()
    [1]
    """

    ngram_range: tuple[int, int] = (1, 1)
    analyzer: str = "word"
    min_count: float = 1
    num_features: int | None = None
    binary: bool = False
    vocabulary: Any = None
    tokenizer: str = "unicode"

    reads = "text"
    option_from_data = "vocabulary"

    def __post_init__(self) -> None:
        if not isinstance(self.ngram_range, tuple | list) or len(self.ngram_range) != 2:
            raise TypeError(f"ngram_range must be a pair such as (1, 2), not {quote(self.ngram_range)}.")
        check_whole("The start of ngram_range", self.ngram_range[0])
        check_whole("The end of ngram_range", self.ngram_range[1], least=self.ngram_range[0])
        check_number("min_count", self.min_count, least=1)
        if self.analyzer not in ("word", "char", "char_wb"):
            raise ValueError(f"analyzer must be 'word', 'char' or 'char_wb', not {quote(self.analyzer)}.")
        if self.tokenizer not in ("unicode", "sklearn"):
            raise ValueError(
                f"tokenizer must be 'unicode' or 'sklearn', not {quote(self.tokenizer)}. For another, "
                "count the tokens yourself and use Multinomial."
            )
        if self.binary not in (True, False):
            raise TypeError(f"binary must be True or False, not {quote(self.binary)}.")
        if self.num_features is not None:
            check_whole("num_features", self.num_features)
            if self.min_count > 1 or self.vocabulary is not None:
                raise ValueError("Hashing keeps no words: give num_features, or min_count or vocabulary.")
        super().__post_init__()
        words = as_labels("vocabulary", self.vocabulary)
        if odd := [word for word in words or () if word != str(word).lower()]:
            raise ValueError(f"No text can hold {listing(odd)} of the vocabulary. Give lower-case strings.")
        if words and self.tokenizer == "unicode" and not unicodedata.is_normalized("NFC", " ".join(words)):
            words = as_labels("vocabulary", [unicodedata.normalize("NFC", word) for word in words])
        vars(self).update(ngram_range=tuple(self.ngram_range), vocabulary=words)

    @property
    def is_undeclared(self) -> bool:
        return self.vocabulary is None and self.num_features is None

    def spans_columns(self, num_columns: int, named_together: bool) -> bool:
        return False

    def num_cells(self, num_columns: int) -> int:
        return self.num_features or max(len(self.vocabulary), 1)  # with no words, it still needs a Dirichlet

    def as_values(self, cells: np.ndarray, rng: np.random.Generator) -> list[str]:
        if self.num_features:
            raise ValueError("is hashed, so it has no words to sample. Drop num_features.")
        return [" ".join(np.repeat(self.vocabulary or [""], row)) for row in cells.astype(int)]
