"""The statistics, on plain arrays."""

from spatialising._tissue.graph import knn_graph, scale_graph

from ._network.coupling import Coupling, estimate_beta
from ._network.influence import Sensitivity, gross_error_sensitivity, influence
from ._network.prediction import Prediction, leave_one_out, predict_held_out
from ._select.fit import Fit
from ._select.path import Path, fit_path
from ._select.select import fit

__all__ = [
    "Coupling",
    "Fit",
    "Path",
    "Prediction",
    "Sensitivity",
    "estimate_beta",
    "fit",
    "fit_path",
    "gross_error_sensitivity",
    "influence",
    "knn_graph",
    "leave_one_out",
    "predict_held_out",
    "scale_graph",
]
