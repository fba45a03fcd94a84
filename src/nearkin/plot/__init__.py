"""Pictures. Each function draws on the matplotlib axes `ax`, or on new ones, and returns them."""

from nearkin.plot.components import embedding, loadings, scree
from nearkin.plot.neighbourhoods import decision_regions, neighbors
from nearkin.plot.partition import kd_tree
from nearkin.plot.scores import confusion, k_scores, residuals

__all__ = [
    "confusion",
    "decision_regions",
    "embedding",
    "k_scores",
    "kd_tree",
    "loadings",
    "neighbors",
    "residuals",
    "scree",
]
