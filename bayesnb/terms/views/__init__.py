"""Joint views: scores that take many columns at once, and that the stacked method pools."""

from bayesnb.terms.views.base import View
from bayesnb.terms.views.covariance import Linear, Quadratic
from bayesnb.terms.views.neighbours import Neighbours
from bayesnb.terms.views.process import Process, Words
from bayesnb.terms.views.trees import Trees

VIEWS: dict[str, type[View]] = {
    view.name: view for view in (Linear, Quadratic, Neighbours, Process, Trees, Words)
}
