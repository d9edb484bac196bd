"""Trees over columns, as each column's parent. The root is its own."""

from jaxtyping import Float, Int

from bayesnb.numerics.functions import Array, namespace
from bayesnb.numerics.loops import fold


def heaviest_tree(weights: Float[Array, "columns columns"], tolerance: Array) -> Int[Array, " columns"]:
    """Prim's spanning tree, grown from column 0. Of weights within `tolerance`, the first wins."""
    xp = namespace(weights)
    columns = xp.arange(len(weights))

    def join(state: tuple[Array, Array, Array], _: Array) -> tuple[Array, Array, Array]:
        parents, best, outside = state
        new = (outside & (best >= xp.where(outside, best, -xp.inf).max() - tolerance)).argmax()
        outside = outside & (columns != new)
        closer = outside & (weights[new] > best + tolerance)
        return xp.where(closer, new, parents), xp.where(closer, weights[new], best), outside

    return fold(join, (0 * columns, weights[0], columns > 0), columns[1:])[0]


def depths(parents: Int[Array, " columns"]) -> Int[Array, " columns"]:
    """How many steps each column is from the root. Each turn doubles the steps that it can count."""
    steps = 1 * (parents != namespace(parents).arange(len(parents)))
    for _ in range(len(parents).bit_length()):
        steps, parents = steps + steps[parents], parents[parents]
    return steps
