"""Joint views: scores that take many columns at once, and that the stacked method pools."""

from bayesnb.views.base import View
from bayesnb.views.covariance import Linear, Quadratic
from bayesnb.views.neighbours import Neighbours
from bayesnb.views.process import Process
from bayesnb.views.words import Words

VIEWS: dict[str, type[View]] = {view.name: view for view in (Linear, Quadratic, Neighbours, Process, Words)}
