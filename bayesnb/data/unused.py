"""Categories of the target that no row has, which filtering a DataFrame leaves behind."""

from collections.abc import Collection, Sequence
from typing import Any

from bayesnb.messages import listing, warn


def warn_of_unused_classes(classes: Sequence[Any], seen: Collection[Any]) -> None:
    """For a first fit without `classes`, where only a categorical can name a class that is not `seen`."""
    present = set(seen)
    if unused := [label for label in classes if label not in present]:
        warn(
            f"The target's categories include {listing(unused)}, which no row has, and each is a class with "
            "no rows. Drop them with .cat.remove_unused_categories(), or name all in `classes` to keep them."
        )
