"""Classification with many overlapping classes, judged by how high the true label ranks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from skautkc._codebook import Codebook
    from skautkc.decision import AutoAcceptClassifier
    from skautkc.ensemble import AUTKCEnsembleClassifier
    from skautkc.feature_extraction import BackboneFeatures
    from skautkc.linear_model import MirrorDescentClassifier
    from skautkc.metrics import autkc_score, make_autkc_scorer, make_top_k_scorer, predict_top_k
    from skautkc.neural_network import AUTKCClassifier, AUTKCImageClassifier

__version__ = "0.2.0"

__all__ = [
    "AUTKCClassifier",
    "AUTKCEnsembleClassifier",
    "AUTKCImageClassifier",
    "AutoAcceptClassifier",
    "BackboneFeatures",
    "Codebook",
    "MirrorDescentClassifier",
    "autkc_score",
    "make_autkc_scorer",
    "make_top_k_scorer",
    "predict_top_k",
]

# Names load on first use, so that code which only scores never pays for importing torch.
_HOME_MODULES = {
    "AUTKCClassifier": "neural_network",
    "AUTKCEnsembleClassifier": "ensemble",
    "AUTKCImageClassifier": "neural_network",
    "AutoAcceptClassifier": "decision",
    "BackboneFeatures": "feature_extraction",
    "Codebook": "_codebook",
    "MirrorDescentClassifier": "linear_model",
    "autkc_score": "metrics",
    "make_autkc_scorer": "metrics",
    "make_top_k_scorer": "metrics",
    "predict_top_k": "metrics",
}
_SUBMODULES = {
    *(home for home in _HOME_MODULES.values() if not home.startswith("_")),
    "datasets",
    "losses",
    "model_selection",
    "persistence",
    "plotting",
}


def __getattr__(name: str) -> Any:
    if name in _HOME_MODULES:
        return getattr(import_module(f"skautkc.{_HOME_MODULES[name]}"), name)
    if name in _SUBMODULES:
        return import_module(f"skautkc.{name}")
    raise AttributeError(f"module 'skautkc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBMODULES, "__version__"])
