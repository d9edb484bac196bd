"""A block of counts."""

from bayesnb.families.tokens import TokenFamily


class Multinomial(TokenFamily, name="Multinomial"):
    """Columns that count the tokens of one sequence, with the site `probs` ~ Dirichlet(concentration).

    The posterior predictive is the Dirichlet-multinomial, in which a repeated token counts for less.
    Counts may be fractional. `concentration` is one number, or one for each column; `None` is
    `Point.alpha` in a point fit, else 1.

    >>> counts = np.array([[3, 1], [1, 3]])
    >>> model = bnb.fit(counts, ["a", "b"], families=bnb.Multinomial(), method="posterior")
    >>> print(model.predict_proba(np.array([[60, 40]])).round(4))
            a       b
    0  0.6838  0.3162
    """

    @property
    def has_tails(self) -> bool:
        return True
