import numpy as np
import pandas as pd
import pytest

import bayesnb as bnb
from bayesnb import plots


def bars(ax):
    return {
        label.get_text(): bar.get_width() for label, bar in zip(ax.get_yticklabels(), ax.patches, strict=True)
    }


@pytest.fixture(scope="module")
def days():
    columns = {"sky": list("ccsscs"), "wind": list("wwwnnn"), "play": list("yyyynn")}
    return pd.DataFrame(columns)


def test_predictions_are_ordered_by_doubt_and_mistakes_are_crossed(birds, posterior, ax):
    rows = birds[::4].assign(kind=["owl", None, *birds.kind[8::4]])
    assert plots.predictions(posterior, rows, "kind", level=0.8, ax=ax) is ax
    table = posterior.uncertainty(rows, 0.8).assign(kind=rows.kind).sort_values("probability")
    assert [label.get_text() for label in ax.get_yticklabels()] == table.index.astype(str).tolist()
    segments = sorted((s for own in ax.collections for s in own.get_segments()), key=lambda s: s[0, 1])
    np.testing.assert_allclose(np.array(segments)[:, :, 0], table[["lower", "upper"]])
    wrong = np.flatnonzero(table.kind.notna() & (table.kind != table.prediction))
    assert len(wrong)
    assert sorted(ax.lines[-1].get_ydata()) == wrong.tolist()


def test_many_predictions_are_all_drawn(birds, posterior, ax):
    plots.predictions(posterior, birds, ax=ax)
    assert sorted(np.concatenate([line.get_ydata() for line in ax.lines])) == list(range(40))


def test_evidence_by_hand(days, ax):
    assert plots.evidence(bnb.fit(days, "play"), days.loc[0], ax=ax) is ax
    # Laplace smoothing: wind w is 4/6 against 1/4, and sky c is 3/6 against 2/4.
    assert bars(ax) == pytest.approx({"(prior)": np.log(2), "wind = w": np.log(8 / 3), "sky = c": 0})
    assert ax.get_title() == f"y against n: log odds {np.log(16 / 3):.3g}"


def test_the_bars_add_up_to_the_log_odds_of_the_classes_named(birds, posterior, ax):
    row = birds.loc[[103]]
    plots.evidence(posterior, row, between=("owl", "kite"), top=1, ax=ax)
    log_proba = posterior.predict_log_proba(row).iloc[0]
    assert list(bars(ax))[::2] == ["(prior)", "(3 more)"]
    assert sum(bars(ax).values()) == pytest.approx(log_proba["owl"] - log_proba["kite"])


def test_a_level_that_rules_a_class_out_and_a_missing_cell(days, ax):
    plots.evidence(
        bnb.fit(days, "play", method=bnb.Point(alpha=0)), pd.Series({"sky": None, "wind": "w"}), ax=ax
    )
    assert list(bars(ax)) == ["(prior)", "wind = w", "sky (missing)"]
    assert np.log(2) < bars(ax)["wind = w"] < ax.get_xlim()[1]
    assert ax.get_title().endswith("∞")


def test_words_are_evidence(ax):
    table = pd.DataFrame({"note": ["win win", "see me"], "y": ["spam", "ham"]})
    plots.evidence(bnb.fit(table, "y", families=bnb.Text()), table[:1], ax=ax)
    assert bars(ax)["note: win"] == pytest.approx(2 * np.log(3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, b: plots.evidence(m, b), "one row, not 40"),
        (lambda m, b: plots.evidence(m, b[:1], between="owl"), "two classes"),
        (lambda m, b: plots.evidence(m, b[:1], between=("owl", "emu")), "'emu'"),
        (lambda m, b: plots.predictions(m, b[:0]), "no rows"),
        (lambda m, b: plots.predictions(bnb.fit(b, "kind"), b), 'method="posterior"'),
    ],
)
def test_refusals(birds, posterior, call, message):
    with pytest.raises(ValueError, match=message):
        call(posterior, birds)
