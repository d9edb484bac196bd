"""Is a wine of a cultivar that the model never saw? Its probability cannot tell, but its density can."""

from sklearn.datasets import load_wine

import bayesnb as bnb

wines = load_wine(as_frame=True).frame
train = wines[wines.target < 2][::2]
model = bnb.fit(train, "target", method="posterior")

threshold = model.uncertainty(train).log_density.quantile(0.05)
new = wines.drop(train.index)
found = model.uncertainty(new).assign(flagged=lambda doubt: doubt.log_density < threshold)
cultivar = new.target.map({0: "seen", 1: "seen", 2: "never seen"}).rename("cultivar")
means = found.groupby(cultivar)[["probability", "log_density", "flagged"]].mean()
print(means.round(2))
assert means.flagged["never seen"] > 0.9 and means.flagged["seen"] < 0.25
