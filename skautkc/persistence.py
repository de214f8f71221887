"""Saves a fitted estimator as one file, which holds no pickle and runs no code when loaded."""

import copy
import inspect
import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NotRequired, TypeAlias, TypedDict, cast

from sklearn import model_selection
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from skautkc._state.archive import UnstorableError, read_archive, write_archive

if TYPE_CHECKING:
    import torch

__all__ = ["load_model", "save_model"]

UsersModule: TypeAlias = "torch.nn.Module | Callable[..., torch.nn.Module]"

# Each estimator's module, and its parameter that can hold the user's own network.
_ESTIMATORS = {
    "AUTKCClassifier": ("skautkc.neural_network", "module"),
    "AUTKCEnsembleClassifier": ("skautkc.ensemble", None),
    "AUTKCImageClassifier": ("skautkc.neural_network", "backbone"),
    "AutoAcceptClassifier": ("skautkc.decision", None),
    "BackboneFeatures": ("skautkc.feature_extraction", "backbone"),
    "MirrorDescentClassifier": ("skautkc.linear_model", None),
}
# scikit-learn's splitters that keep each argument as an attribute, and so need no pickle.
_SPLITTERS = {
    splitter.__name__: splitter
    for splitter in (
        model_selection.GroupKFold,
        model_selection.GroupShuffleSplit,
        model_selection.KFold,
        model_selection.LeaveOneGroupOut,
        model_selection.PredefinedSplit,
        model_selection.ShuffleSplit,
        model_selection.StratifiedGroupKFold,
        model_selection.StratifiedKFold,
        model_selection.StratifiedShuffleSplit,
        model_selection.TimeSeriesSplit,
    )
}

# One estimator in a file. "class" cannot be a field of the class syntax.
_Stored = TypedDict(
    "_Stored",
    {
        "class": str,
        "needs_module": bool,
        "params": dict[str, object],
        "attributes": dict[str, object],
        # The name of the splitter whose arguments are in params["cv"].
        "splitter": NotRequired[str],
        # A wrapper's fitted estimator, and whether it was given frozen.
        "estimator_": NotRequired["_Stored"],
        "frozen": NotRequired[bool],
    },
)


def save_model(estimator: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator of ours to one safetensors file.

    An existing file is replaced in one step, so a crash never leaves half of one. Of your own
    torch module only the weights are stored: pass the module again to `load_model`. The file
    names no folder of this machine, and leaves out an ensemble's `cv_proba_`.

    Parameters
    ----------
    estimator : estimator
        Any of our classifiers, or `BackboneFeatures`. A parameter that holds other code, such as
        `callbacks`, is refused by name. An `AutoAcceptClassifier` is stored with its fitted
        `estimator_`, which must be one of ours, and from which its `estimator` is rebuilt.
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
    stored = _to_stored(estimator, "model")
    try:
        write_archive(Path(path).expanduser(), "model", dict(stored))
    except UnstorableError as error:
        raise ValueError(f"{error} {_advice(str(error))}") from error


def _to_stored(estimator: BaseEstimator, access: str) -> _Stored:
    """`access` is how the user would reach this estimator, for a message."""
    name = type(estimator).__name__
    home, module_parameter = _ESTIMATORS.get(name, (None, None))
    if type(estimator).__module__ != home:
        raise ValueError(_why_not_ours(estimator, access))
    check_is_fitted(estimator)
    state = estimator.__getstate__()
    params, attributes = state["params"], state["attributes"]
    attributes.pop("_metadata_request", None)  # routing belongs to the Pipeline, not the model
    for private in estimator._not_saved:
        attributes.pop(private, None)
    params |= _without_this_machine(params)
    needs_module = attributes.get("_architecture", {}).get("module") is not None
    if needs_module:
        params[module_parameter] = None
        attributes["_architecture"] = attributes["_architecture"] | {"module": None}
    stored: _Stored = {
        "class": name,
        "needs_module": needs_module,
        "params": params,
        "attributes": attributes,
    }
    if type(cv := params.get("cv")) in _SPLITTERS.values():
        stored["splitter"] = type(cv).__name__
        params["cv"] = {key: getattr(cv, key) for key in inspect.signature(type(cv)).parameters}
    if "estimator" in params:
        stored["frozen"] = isinstance(params.pop("estimator"), FrozenEstimator)
        stored["estimator_"] = _to_stored(attributes.pop("estimator_"), f"{access}.estimator_")
    return stored


def _without_this_machine(params: dict[str, object]) -> dict[str, object]:
    """Other values for the parameters that name a device or a folder, which may name its owner."""
    changes: dict[str, object] = {"device": "auto", "checkpoint_dir": None}
    for name in ("text_encoder", "pretrained"):  # the file holds their weights
        if isinstance(path := params.get(name), str | os.PathLike) and Path(path).is_absolute():
            changes[name] = Path(path).name
    return {name: value for name, value in changes.items() if name in params}


def _advice(problem: str) -> str:
    place = problem.partition(" ")[0]
    is_inner = place.startswith("estimator_.")
    place = place.removeprefix("estimator_.")
    advice = "Store everything in a pickle, with joblib.dump(estimator, path)"
    # The fitted model is built from these two, so resetting them would not help.
    if not place.startswith("params.") or "module_params" in place or "members" in place:
        return f"{advice}."
    call = "estimator_.set_params" if is_inner else "set_params"
    return f"{advice}, or reset it with {call}, which leaves the fitted model alone."


def _why_not_ours(estimator: BaseEstimator, access: str) -> str:
    refusal = f"save_model stores {', '.join(_ESTIMATORS)}, but not a {type(estimator).__name__}"
    everything = "To save all of it in a pickle, call joblib.dump(model, path)."
    if access != "model":
        return f"{refusal}, which is in {access}. {everything}"
    step = estimator
    while hasattr(step, "best_estimator_") or hasattr(step, "steps"):
        is_search = hasattr(step, "best_estimator_")
        step = step.best_estimator_ if is_search else step.steps[-1][1]
        access += ".best_estimator_" if is_search else "[-1]"
    last_step = (
        f"To save only its last step, without any step before it, call save_model({access}, path). "
        if step is not estimator
        else ""
    )
    return f"{refusal}. {last_step}{everything}"


def load_model(
    path: str | os.PathLike[str],
    *,
    module: "UsersModule | None" = None,
    device: "str | torch.device" = "auto",
) -> BaseEstimator:
    """Read an estimator that `save_model` wrote. It needs no network.

    Our own models of tables and text load and predict without torch.

    Parameters
    ----------
    path : str or path-like
    module : torch.nn.Module, class or function, default=None
        Your own `module` or `backbone`, if the model was fitted with one. Its weights do not
        matter, and an instance is not changed.
    device : str or torch.device, default="auto"
        The file does not name one. "auto" predicts on a GPU only if the program has imported
        torch. An estimator without a `device` ignores it.

    Returns
    -------
    estimator
    """
    path = Path(path).expanduser()
    content = read_archive(path, "model")
    return _from_stored(cast(_Stored, content), content["format_version"], path, module, device)


def _from_stored(
    stored: _Stored,
    version: int,
    path: Path,
    module: "UsersModule | None",
    device: "str | torch.device",
) -> BaseEstimator:
    if stored["class"] not in _ESTIMATORS:
        raise ValueError(f"{path} holds a {stored['class']}. Upgrade skautkc to open it.")
    home, module_parameter = _ESTIMATORS[stored["class"]]
    params, attributes = stored["params"], stored["attributes"]
    if "estimator_" in stored:
        inner = _from_stored(stored["estimator_"], version, path, module, device)
        attributes["estimator_"] = inner
        params["estimator"] = FrozenEstimator(inner) if stored["frozen"] else clone(inner)
    elif stored["needs_module"]:
        if module is None:
            raise ValueError(
                f"{path} holds only the weights of your own {module_parameter}. Pass the "
                f"{module_parameter} again: load_model(path, module=...)."
            )
        params[str(module_parameter)] = module
        cast(dict[str, object], attributes["_architecture"])["module"] = copy.deepcopy(module)
    elif module is not None:
        raise ValueError(f"{path} was not fitted with a module of yours. Leave module out.")
    if "splitter" in stored:
        if stored["splitter"] not in _SPLITTERS:
            raise ValueError(f"{path} holds a {stored['splitter']}. Upgrade skautkc to open it.")
        params["cv"] = _SPLITTERS[stored["splitter"]](**cast(dict[str, object], params["cv"]))
    kind = getattr(import_module(home), stored["class"])
    estimator = kind.__new__(kind)  # as pickle does
    estimator.__setstate__({"format_version": version, "params": params, "attributes": attributes})
    return estimator.set_params(device=device) if "device" in params else estimator
