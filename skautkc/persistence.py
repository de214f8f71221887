"""Saves a fitted estimator as one file, which holds no pickle and runs no code when loaded."""

import copy
import os
from importlib import import_module
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skautkc._state.archive import UnstorableError, read_archive, write_archive

__all__ = ["load_model", "save_model"]

# Each estimator's module, and its parameter that can hold the user's own network.
_ESTIMATORS = {
    "AUTKCClassifier": ("skautkc.neural_network", "module"),
    "AUTKCEnsembleClassifier": ("skautkc.ensemble", None),
    "AUTKCImageClassifier": ("skautkc.neural_network", "backbone"),
    "BackboneFeatures": ("skautkc.feature_extraction", "backbone"),
    "MirrorDescentClassifier": ("skautkc.linear_model", None),
}


def save_model(estimator: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator of ours to one safetensors file.

    An existing file is replaced in one step, so a crash never leaves half of one. Of your own
    torch module only the weights are stored: pass the module again to `load_model`.

    Parameters
    ----------
    estimator : AUTKCClassifier, AUTKCImageClassifier, BackboneFeatures or MirrorDescentClassifier
        A parameter that holds other code, such as `callbacks`, is refused by name.
    path : str or path-like

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skautkc import AUTKCClassifier
    >>> from skautkc.persistence import load_model, save_model
    >>> model = AUTKCClassifier(random_state=0).fit([[0.0], [1.0]], ["low", "high"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_model(model, pathlib.Path(folder, "model.safetensors"))
    ...     loaded = load_model(pathlib.Path(folder, "model.safetensors"))
    >>> loaded.predict([[0.9]]).tolist()
    ['high']
    """
    name = type(estimator).__name__
    home, module_parameter = _ESTIMATORS.get(name, (None, None))
    if type(estimator).__module__ != home:
        raise ValueError(_why_not_ours(estimator))
    check_is_fitted(estimator)
    state = estimator.__getstate__()
    params, attributes = state["params"], state["attributes"]
    attributes.pop("_metadata_request", None)  # routing belongs to the Pipeline, not the model
    if "device" in params:
        params["device"] = "auto"
    needs_module = attributes.get("_architecture", {}).get("module") is not None
    if needs_module:
        params[module_parameter] = None
        attributes["_architecture"] = attributes["_architecture"] | {"module": None}
    content = {
        "class": name,
        "needs_module": needs_module,
        "params": params,
        "attributes": attributes,
    }
    try:
        write_archive(Path(path).expanduser(), "model", content)
    except UnstorableError as error:
        # The network is rebuilt from module_params, so resetting those would not help.
        can_reset = str(error).startswith("params.") and not any(
            name in str(error) for name in ("module_params", "params.members")
        )
        reset = ", or reset it with set_params, which leaves the fitted model alone"
        advice = f"Store everything with joblib.dump(estimator, path){reset if can_reset else ''}."
        raise ValueError(f"{error} {advice}") from error


def _why_not_ours(estimator: Any) -> str:
    step, access = estimator, "model"
    while hasattr(step, "best_estimator_") or hasattr(step, "steps"):
        is_search = hasattr(step, "best_estimator_")
        step = step.best_estimator_ if is_search else step.steps[-1][1]
        access += ".best_estimator_" if is_search else "[-1]"
    last_step = (
        f"To save only its last step, without any step before it, call save_model({access}, path). "
        if step is not estimator
        else ""
    )
    return (
        f"save_model stores {', '.join(_ESTIMATORS)}, but not a {type(estimator).__name__}. "
        f"{last_step}To save all of it, call joblib.dump(model, path)."
    )


def load_model(path: str | os.PathLike[str], *, module: Any = None, device: Any = "auto") -> Any:
    """Read an estimator that `save_model` wrote. It needs no network.

    Parameters
    ----------
    path : str or path-like
    module : torch.nn.Module, class or function, default=None
        Your own `module` or `backbone`, if the model was fitted with one. Its weights do not
        matter, and an instance is not changed.
    device : str or torch.device, default="auto"
        The file does not name one. `MirrorDescentClassifier` ignores it.

    Returns
    -------
    estimator
    """
    path = Path(path).expanduser()
    content = read_archive(path, "model")
    if content["class"] not in _ESTIMATORS:
        raise ValueError(f"{path} holds a {content['class']}. Upgrade skautkc to open it.")
    home, module_parameter = _ESTIMATORS[content["class"]]
    params, attributes = content["params"], content["attributes"]
    if content["needs_module"] and module is None:
        raise ValueError(
            f"{path} holds only the weights of your own {module_parameter}. Pass the "
            f"{module_parameter} again: load_model(path, module=...)."
        )
    if module is not None:
        if not content["needs_module"]:
            raise ValueError(f"{path} was not fitted with a module of yours. Leave module out.")
        params[module_parameter] = module
        attributes["_architecture"]["module"] = copy.deepcopy(module)
    estimator = getattr(import_module(home), content["class"])()
    estimator.__setstate__(
        {"format_version": content["format_version"], "params": params, "attributes": attributes}
    )
    return estimator.set_params(device=device) if "device" in params else estimator
