"""Levels in order."""

import numpy as np

from bayesnb.families import dirichlet
from bayesnb.families.categorical import as_labels
from bayesnb.families.tilted import Tilted
from bayesnb.methods import Method
from bayesnb.numerics.functions import Array, namespace

SHIFTS = np.arange(-8, 9) / 2


class Ordinal(Tilted, name="Ordinal"):
    """Ordered levels, such as grades. The site `probs` is Dirichlet about the column's shares, shifted.

    A class's shift moves the log odds of being above every level alike, as in the proportional-odds model.
    It is one of 17 values from -4 to 4, under Normal(0, 1.5). The Dirichlet counts for 1, 8 or 64 times
    `strength` rows. `levels`, from low to high, default to a pandas categorical's, or to the sorted values.

    >>> asked = pd.DataFrame({"pain": ["none", "mild", "none", "bad", "bad"], "kind": list("aaabb")})
    >>> pain = bnb.Ordinal(levels=["none", "mild", "bad", "worst"])
    >>> bnb.fit(asked, "kind", families=pain).predict(pd.DataFrame({"pain": ["worst"]})).tolist()
    ['b']
    """

    reads = "levels"
    is_ordered = True

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(levels=as_labels("levels", self.levels))

    def _tilts(self, counts: Array) -> tuple[np.ndarray, Array]:
        shares = dirichlet.mean(counts + 0.5)[..., None, :]
        odds = namespace(counts).asarray(np.exp(SHIFTS)[:, None], counts.dtype)
        # The share up to a level goes from F to F / (F + (1 - F) odds). This is the step in that.
        upper = shares.cumsum(-1)
        steps = shares / ((upper + (1 - upper) * odds) * (upper - shares + (1 - upper + shares) * odds))
        return -((SHIFTS / 1.5) ** 2) / 2, steps

    def check_options(self, name: str, width: int, method: Method) -> None:
        """Any method suits it, as the site holds no value of the grid."""
