"""A spam filter: a message's words, beside its length and its digits, with a price on each mistake.

    python models/spam.py                 # a few made-up messages
    python models/spam.py messages.csv    # the columns "text" and "class", which is "ham" or "spam"

Words that go together are counted as if each were fresh evidence, so plain naive Bayes is too sure.
The calibrated method tempers that, which a decision by cost needs.
"""

import sys

import pandas as pd

import bayesnb as bnb

FAMILIES = {"text": bnb.Text(), "length": bnb.Binned(edges=[30, 60, 120]), "digits": bnb.Binned(edges=[1, 5])}
# Losing a real message is twenty times as bad as seeing a spam. Asking the reader costs a little either way.
COST = pd.DataFrame({"deliver": [0, 1], "ask": [0.3, 0.3], "block": [20, 0]}, index=["ham", "spam"])
MADE_UP = {
    "spam": [
        "You have won a cash prize! Call 5550100 now to claim",
        "URGENT: claim your free holiday, text WIN to 55501",
        "Free entry to our weekly prize draw, call 5550123",
        "Your account has won 1000 in cash. Claim it now",
        "Last chance to claim a free phone! Text YES to 55502",
        "Cash loans with no checks, call 5550177 now",
    ],
    "ham": [
        "See you at lunch?",
        "Running late, be home at 7",
        "Can you call me when you are home",
        "Thanks for lunch, see you soon",
        "Are you free for dinner tomorrow?",
        "Sorry, I will be late tomorrow",
    ],
}


def features(texts: pd.Series) -> pd.DataFrame:
    return pd.DataFrame({"text": texts, "length": texts.str.len(), "digits": texts.str.count(r"\d")})


def fit(messages: pd.DataFrame) -> bnb.Model:
    return bnb.fit(features(messages["text"]), messages["class"], method="calibrated", families=FAMILIES)


def sort(model: bnb.Model, texts: pd.Series) -> pd.Series:
    """What to do with each message: "deliver", "ask" or "block"."""
    return model.predict(features(texts), cost=COST).rename("action")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        messages = pd.read_csv(sys.argv[1], keep_default_na=False, na_values=[""])
    else:
        print("These messages are made up. Pass a CSV file for real figures.")
        messages = pd.DataFrame(MADE_UP).melt(var_name="class", value_name="text")
    held_out = messages.groupby("class").sample(frac=0.2, random_state=0)
    model = fit(messages.drop(held_out.index))
    print(f"What becomes of {len(held_out):,} held-out messages:")
    print(pd.crosstab(held_out["class"], sort(model, held_out["text"])))
