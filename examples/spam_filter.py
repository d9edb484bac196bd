"""Is this message spam, and which words say so?

python examples/spam_filter.py                 # learns from a few made-up messages
python examples/spam_filter.py messages.csv    # the columns "text" and "class", which is "ham" or "spam"
"""

import sys

import pandas as pd

import bayesnb as bnb

if len(sys.argv) > 1:
    messages = pd.read_csv(sys.argv[1], usecols=["text", "class"], keep_default_na=False, na_values=[""])
else:
    print("Learning from made-up messages. Pass a CSV file for real figures.\n")
    made_up = {
        "spam": ["Claim your cash prize now", "Free prize draw, call now", "Call to claim free cash"],
        "ham": ["See you at lunch", "Call me when you are home", "Are you free for lunch? I am home"],
    }
    messages = pd.DataFrame(made_up).melt(var_name="class", value_name="text")

model = bnb.fit(messages, "class", method="posterior", families={"text": bnb.Text()})

print("The most telling words, and their share of the class's words with a 90% interval:")
words = model.summary(top=3).query("column == 'text'")
print(words[["class", "level", "estimate", "lower", "upper"]].round(4).to_string(index=False))

new = pd.DataFrame({"text": ["Call now to claim your prize", "Are you home for lunch?"]})
spam, terms = model.predict_proba(new)["spam"], model.explain(new, top=3)
log_odds = (terms["spam"] - terms["ham"]).xs("text", level="block").drop("(other)", level="term")
for row, text in new["text"].items():
    reasons = ", ".join(f"{word} {value:+.1f}" for word, value in log_odds[row].items())
    print(f"\n{text!r} is spam with probability {spam[row]:.3f}.\n  Log odds of spam: {reasons}")
assert spam[0] > 0.9 and spam[1] < 0.1
