"""The statistics, on plain arrays."""

from spatialising._tissue.graph import knn_graph, scale_graph

from ._markers.arrays import marker_test
from ._markers.result import MarkerTest
from ._network.coupling import Coupling, estimate_beta
from ._network.influence import Sensitivity, gross_error_sensitivity, influence
from ._network.prediction import Prediction, leave_one_out, predict_held_out
from ._select.fit import Fit
from ._select.path import Path, fit_path
from ._select.select import fit

__all__ = [
    "Coupling",
    "Fit",
    "MarkerTest",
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
    "marker_test",
    "predict_held_out",
    "scale_graph",
]
