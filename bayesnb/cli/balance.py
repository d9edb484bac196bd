"""`bayesnb predict --class-prior`: a model for rows whose classes come in other proportions."""

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from bayesnb.cli.sample import Sample
from bayesnb.cli.terminal import say
from bayesnb.data.spellings import match_levels
from bayesnb.messages import listing, quote
from bayesnb.model import Model

ESTIMATE = "estimate"
MOST_ROWS = 50_000  # of which a share has a standard error of at most 0.2 points
_SHARE = r"=\s*([0-9]*\.?[0-9]+(?:[eE]-?[0-9]+)?)\s*(?:,|$)"


def with_given_prior(model: Model, typed: str) -> Model:
    """From 'uniform' or 'no=0.99,yes=0.01'. A label may itself hold a comma or an equals sign."""
    if typed == "uniform":
        return model.with_class_prior(typed)
    classes = model.classes.tolist()
    labels = sorted((re.escape(str(label)) for label in classes), key=len, reverse=True)
    entry = re.compile(f"({'|'.join(labels)}|.+?){_SHARE}")
    pairs = entry.findall(typed)
    places = match_levels([label for label, _ in pairs], classes)
    if entry.sub("", typed) or sorted(places) != list(range(len(classes))):
        raise ValueError(
            f"--class-prior takes uniform, {ESTIMATE}, or LABEL=SHARE,LABEL=SHARE with each of the classes "
            f"{listing(classes, 10)} once, not {quote(typed)}."
        )
    return model.with_class_prior({classes[at]: float(p) for at, (_, p) in zip(places, pairs, strict=True)})


def with_estimated_prior(
    model: Model, frames: Iterable[pd.DataFrame], level: float, seed: int, calibration: Any
) -> Model:
    sample = Sample(MOST_ROWS, seed=seed)
    for frame in frames:
        sample.add(frame)
    shares = model.estimate_class_prior(sample.rows, level, calibration=calibration, seed=seed)
    each = (
        f"{quote(label)} {share:.1%} ({lower:.1%} to {upper:.1%})"
        for label, share, lower, upper in shares[["estimate", "lower", "upper"]].itertuples()
    )
    say(f"Estimated shares, with {level * 100:g}% intervals: {', '.join(each)}.")
    return model.with_class_prior(shares.estimate)
