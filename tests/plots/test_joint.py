import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesnb as bnb
from tests.families.test_forest import CHAIN, LABELS


def test_the_grid_puts_dependent_columns_together(ax):
    pairs = pd.DataFrame(
        [("a", "$x$", 0.9), ("b", "c", 0.8), ("a", "b", 0.1), ("c", "weak", 0.05)],
        columns=["column", "other", "dependence"],
    )
    bnb.plots.dependence(pairs, top=4, ax=ax)
    names, grid = [label.get_text() for label in ax.get_xticklabels()], ax.images[0].get_array()
    assert {frozenset(names[:2]), frozenset(names[2:])} == {frozenset(["a", "$x$"]), frozenset("bc")}
    assert grid[names.index("c"), names.index("b")] == 0.8 and "4 of 5 columns" in ax.get_title()
    assert not any(label.get_parse_math() for label in ax.get_xticklabels())
    with pytest.raises(ValueError, match=r"Pass what bnb\.dependence gives"):
        bnb.plots.dependence(CHAIN)


def test_the_tree_is_an_outline(ax, posterior):
    bnb.plots.tree(bnb.fit(CHAIN, LABELS, families=bnb.TreeAugmented()), ax=ax)
    assert {text.get_text(): text.xy for text in ax.texts} == {
        "w": (0, 0),
        "z": (1, 1),
        "v": (1, 2),
        "u": (2, 3),
    }
    with pytest.raises(ValueError, match="The block of column 'wing' has no tree"):
        bnb.plots.tree(posterior, "wing")


def test_a_joint_blocks_column_has_its_marginal_density(ax, birds):
    model = bnb.fit(birds, "kind", families={("beak", "wing"): bnb.MultivariateGaussian()})
    x, height = bnb.plots.density(model, birds, "kind", "wing", ax=ax).lines[1].get_data()
    owls = birds.wing[birds.kind == "owl"]
    np.testing.assert_allclose(height, stats.norm.pdf(x, owls.mean(), owls.std()), 1e-6)
