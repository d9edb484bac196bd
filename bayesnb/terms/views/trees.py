"""A forest that scikit-learn grows, kept as arrays. A leaf holds the class counts of the rows in it."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from bayesnb.numerics.chunks import map_chunks
from bayesnb.numerics.functions import Array, fold, namespace
from bayesnb.numerics.pytrees import pytree, static
from bayesnb.terms.views.base import Examples, Labels, LeftOut, Statistics, View, class_shares, sums_at

ROUNDS, FOLDS = 8, 3  # in a round, each tree is grown without one fold of the rows
TRIED = 0.4  # the share of the features among which a split is chosen
MAX_DEPTH = 16
MAX_COUNTS = 2**21  # leaves x classes
SMOOTHING = 0.05  # of a probability, spread evenly over the classes
GRID = 1024  # thresholds lie between multiples of 1 / GRID, where rounding never decides a cell's side


@pytree
class Trees(View):
    """The nodes of all trees lie end to end. The leaves come first, and are their own children."""

    name = "trees"

    roots: Float[Array, " trees"]
    feature: Float[Array, " nodes"]
    threshold: Float[Array, " nodes"]
    children: Float[Array, "nodes 2"]  # for a feature up to the threshold, and above it
    depth: int = static()

    @classmethod
    def why_not(cls, rows: Examples) -> str:
        classes = int(np.count_nonzero(rows.class_counts))
        few = len(rows) < max(FOLDS * rows.least_rows, 2 * classes)
        return f"{len(rows):,} rows are too few for trees of {classes:,} classes" if few else ""

    @classmethod
    def priors(cls, rows: Examples) -> list[int]:
        """The fewest rows in a leaf."""
        return [max(rows.least_rows, ROUNDS * (FOLDS - 1) * len(rows) * rows.num_classes // MAX_COUNTS)]

    @classmethod
    def fit(cls, rows: Examples, priors: Sequence[int]) -> list[tuple[Self, LeftOut]]:
        """Leaves count all rows. A row is scored by the trees that grew without it, less its own count."""
        from sklearn.tree import DecisionTreeClassifier  # slow to import, and prediction does without it

        order, rng, labels = rows.feature_order, rows.rng, rows.labels
        x = np.ascontiguousarray((rows.x[:, order] * GRID).round(), np.float32)
        folds = [rng.permutation(len(rows)) % FOLDS for _ in range(ROUNDS)]
        unseen = [fold == own for fold in folds for own in range(FOLDS)]
        # Sums of these are exact, so that equally good splits tie however the weights were rounded.
        weight = np.ceil(rows.weight / rows.weight.mean() * GRID - 0.25).clip(1)

        def grow(number: int) -> Any:
            tree = DecisionTreeClassifier(
                max_features=TRIED,
                max_depth=MAX_DEPTH,
                min_samples_leaf=priors[0],
                random_state=number,
            )
            return tree.fit(x, rows.y, weight * ~unseen[number], check_input=False).tree_

        trees = list(map_chunks(grow, range(len(unseen))))
        nodes, numbers, num_leaves = _as_arrays(trees, order)
        leaves = [number[tree.apply(x)] for tree, number in zip(trees, numbers, strict=True)]
        counts = sums_at(np.array(leaves), labels, num_leaves)
        taken, proba = rows.indicators * rows.taken[:, None], np.zeros_like(labels)
        for leaf, out in zip(leaves, unseen, strict=True):
            proba[out] += _shares((counts[leaf[out]] - taken[out]).clip(0)) / ROUNDS
        view = cls(**nodes, statistics={"classes": rows.class_counts, "counts": counts})
        return [(view, view._log_ratio(proba))]

    @property
    def width(self) -> int:
        return len(self.roots) * max(len(self.statistics["classes"]), 4)

    def _leaves(self, x: Array) -> Int[Array, "rows trees"]:
        xp = namespace(x)
        roots, feature, children = (
            xp.asarray(own).astype(int) for own in (self.roots, self.feature, self.children)
        )
        threshold = xp.asarray(self.threshold)
        cells, start = x.ravel(), xp.arange(x.shape[0])[:, None] * x.shape[1]

        def descend(node: Array, _: Array) -> Array:
            cell = cells.take(start + feature.take(node, mode="clip"), mode="clip")
            return children.take(2 * node + (cell > threshold.take(node, mode="clip")), mode="clip")

        # A loop, since XLA fuses unrolled steps into code that grows exponentially with their number.
        return fold(descend, xp.broadcast_to(roots, (x.shape[0], len(roots))), xp.arange(self.depth))

    def _counts(self, x: Array) -> Float[Array, "rows trees classes"]:
        return self.statistics["counts"].take(self._leaves(x), 0, mode="clip")

    def _log_ratio(self, proba: Array) -> Array:
        """Of the forest's probabilities to the class shares."""
        floor = SMOOTHING / proba.shape[1]
        return namespace(proba).log((proba + floor) / (class_shares(self.statistics["classes"]) + floor))

    def score(self, x: Array) -> Array:
        return self._log_ratio(_shares(self._counts(x)).mean(1))

    def variance(self, x: Array) -> Array:
        """As of a share among the leaves' rows, which are taken to be halfway from the same to disjoint."""
        counts = self._counts(x)
        proba, rows = _shares(counts).mean(1), counts.sum((1, 2))[:, None] / len(self.roots) ** 0.5
        return proba * (1 - proba).clip(0) / (rows + 1) / (proba + SMOOTHING / proba.shape[1]) ** 2

    def counted(self, x: Array, labels: Labels) -> Statistics:
        counts = sums_at(self._leaves(x), labels[:, None], len(self.statistics["counts"]))
        return {"counts": counts, "classes": labels.sum(0)}


def _shares(counts: Array) -> Array:
    return counts / (counts.sum(-1, keepdims=True) + 1e-30)


def _as_arrays(trees: Sequence[Any], order: np.ndarray) -> tuple[dict[str, Any], list[np.ndarray], int]:
    """The view's fields, each tree's nodes by their new numbers, and how many are leaves."""
    is_split = np.concatenate([tree.children_left >= 0 for tree in trees])
    old = np.argsort(is_split, kind="stable")
    numbers = np.split(old.argsort(), np.cumsum([tree.node_count for tree in trees])[:-1])
    children = [
        np.where(tree.children_left >= 0, number[[tree.children_left, tree.children_right]], number).T
        for tree, number in zip(trees, numbers, strict=True)
    ]
    fields = {
        "roots": np.array([number[0] for number in numbers], float),
        "feature": 1.0 * order[np.concatenate([tree.feature for tree in trees]).clip(0)][old],
        "threshold": (np.floor(np.concatenate([tree.threshold for tree in trees])[old]) + 0.5) / GRID,
        "children": 1.0 * np.concatenate(children)[old],
        "depth": max(1, *(int(tree.max_depth) for tree in trees)),
    }
    return fields, numbers, int(np.count_nonzero(~is_split))
