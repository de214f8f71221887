"""The parameters that both classifiers share: their manual, defaults and nested names."""

import inspect
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, make_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, dataclass_transform

import numpy as np

from skautkc._state import Classifier
from skautkc.neural_network._architecture import Device, Options

if TYPE_CHECKING:
    import torch

    from skautkc.neural_network._callbacks import NamedCallback

Class = TypeVar("Class", bound=type)
Option = TypeVar("Option")

_PARAMETERS = """loss : str or torch.nn.Module, default="autkc_square"
        A name from `skautkc.losses.LOSS_NAMES`, or a criterion that takes raw scores and class
        indices.
    k : int or "auto", default="auto"
        The cut-off of a named loss; "auto" is 5. With C classes, at most C - 1 is used.
    loss_params : dict, default=None
        Options of a named loss. A grid sets one as ``loss__temperature``.
    cross_entropy_epochs : int, float or "auto", default="auto"
        The warm-up: how many of the first epochs use cross-entropy. A float below 1 is a share
        of `max_epochs`, rounded down.
    cross_entropy_weight : float or "auto", default="auto"
        How much cross-entropy is added to the loss after the warm-up, as in `MixedLoss`. Without
        any, a bounded loss never brings back a class that has dropped out. "auto" is 0 if you
        set `cross_entropy_epochs`, which is the paper's recipe.
    label_smoothing : float or "auto", default="auto"
        For all cross-entropy: the warm-up, the added share, and ``loss="cross_entropy"``.
    max_epochs : int or "auto", default="auto"
        For tables and text, "auto" is chosen by a trial that holds out 15% of the rows. The trial
        also finds `temperature_`, a small table's layers, and the share of a codebook's codes that
        have no rows. There is none with early stopping, a warm start, or under about 330 rows.
    batch_size : int or "auto", default="auto"
    optimizer : {"adamw", "sgd"} or a torch.optim class, default="adamw"
        "sgd" has Nesterov momentum of 0.9. With these two, a step of our network moves only the
        weights of the batch's terms and categories, without momentum, where there are over 1,024.
        From 2,048 classes on, a batch sees its own classes and a sample of the others.
    lr, weight_decay : float or "auto", default="auto"
        "auto" depends on the optimizer. A torch class keeps its own defaults.
    optimizer_params : dict, default=None
        Other arguments of the optimizer. A grid sets one as ``optimizer__momentum``. For
        categories, text and other sparse input, AdamW's ``eps`` is raised unless it is set here.
    lr_schedule : {"cosine", "step", "constant"}, default="cosine"
        "cosine" rises over the share ``ramp`` (0.1) of the steps, then falls to zero. "step"
        multiplies the rate by ``gamma`` (0.1) every ``step_size`` epochs (a third of them).
    lr_schedule_params : dict, default=None
        Those options. A grid sets one as ``lr_schedule__gamma``.
    class_weight : dict or "balanced", default=None
        Multiplies the rows' weights in the loss.
    early_stopping : bool, default=False
        After the warm-up, stop when validation AUTKC no longer rises, and restore the best epoch.
    validation_fraction : float, default=0.1
        The share of rows that early stopping holds out, unless `fit` gets `X_val`.
    n_iter_no_change : int, default=10
        How many epochs without a new best end training.
    validation_k : int or None, default=5
        The K of the validation AUTKC; None is the whole area. It is apart from `k`, so that a
        search over `k` is fair.
    warm_start : bool, default=False
        Let `fit` keep the weights and run `max_epochs` more, on a new schedule, with no warm-up.
    callbacks : list of skorch callbacks, default=None
        They are copied. To them, the classes are positions in `classes_`.
    device : str or torch.device, default="auto"
        "auto" takes a GPU when there is one. It is read at each call, so
        ``set_params(device="cpu")`` moves a fitted model.
    precision : {"float32", "bfloat16", "float16", "auto"}, default="PRECISION"
        The type that the network computes in; weights and the loss stay float32. "auto" is
        bfloat16 on hardware that has it.
    compile : bool, default=False
        Train through `torch.compile`, which pays off only in long fits. Steps that move only a
        batch's weights, and those with a codebook's tree, are not compiled.
    checkpoint_dir : path, default=None
        A folder to store the fit in after each epoch. The same fit of the same data resumes from
        there, or is skipped if it had finished. Many fits can share one folder, and those that
        differ only after the warm-up then compute it once.
    checkpoint_tag : str, default=None
        Required with `checkpoint_dir` when a parameter holds your own code. Change it when you
        change that code.
    random_state : int, RandomState or None, default=None
        On a CPU, the same seed and number of threads give the same model. With `checkpoint_dir`,
        None is 0.
    verbose : bool or "auto", default="auto"
        Show a progress bar. "auto" does so in a terminal or a notebook, after ten seconds."""

_ATTRIBUTES = """classes_ : ndarray of shape (n_classes,)
    module_ : torch.nn.Module
        The whole trained network, from raw input to a score for each class.
    temperature_ : float
        What `module_`'s scores are divided by, so that `predict_proba` is calibrated. It is learnt
        from the rows that a trial or early stopping holds out, and is 1 where none are.
    history_ : list of dict
        For each epoch: ``epoch`` (from 1), ``phase`` ("warmup" or "main"), ``train_loss``, ``lr``
        (its highest in the epoch), ``valid_autkc`` (None without validation rows; with them,
        also ``valid_loss``), and the numbers that callbacks recorded.
    optimizer_params_ : dict
        What the optimizer was given besides `lr` and `weight_decay`.
    n_iter_ : int
        The number of epochs in the last call.
    best_epoch_ : int or None
        The epoch that early stopping restored.
    max_epochs_ : int
        Each parameter that may be "auto", `device` and `precision` aside, has such an attribute
        with the value that was used: ``k_``, ``lr_``, ``batch_size_`` and so on."""


@dataclass_transform(eq_default=False)
def with_parameters(cls: Class) -> Class:
    """Give an estimator the `__init__` of a dataclass, and fill in its docstring's shared parts.

    Its parameters are its annotated attributes, and then those that it inherits. It does not become
    a dataclass, since Dask would then take any two models with equal parameters for the same.
    """
    types = inspect.get_annotations(cls) | getattr(cls, "_parameter_types", {})
    defaults = {name: getattr(cls, name, None) for name in types}
    template = make_dataclass(cls.__name__, [(n, types[n], defaults[n]) for n in types])
    cls.__init__, cls._parameter_types = vars(template)["__init__"], types  # type: ignore[misc,attr-defined]
    if cls.__doc__ is not None:  # python -OO
        parameters = _PARAMETERS.replace("PRECISION", str(defaults["precision"]))
        # Python 3.13 strips the indentation of docstrings, and earlier versions do not.
        cls.__doc__ = (
            inspect.cleandoc(cls.__doc__)
            .replace("SHARED_PARAMETERS", parameters.replace("\n    ", "\n"))
            .replace("SHARED_ATTRIBUTES", _ATTRIBUTES.replace("\n    ", "\n"))
        )
    return cls


# One name for each setting. Under two, one would silently win and a grid would do nothing.
_OTHER_NAMES = {
    "criterion": "loss",
    "loss__k": "k",
    "loss__label_smoothing": "label_smoothing",
    "loss__reduction": "sample_weight or class_weight",
    "loss__ignore_index": "a sample_weight of 0",
    "optimizer__lr": "lr",
    "optimizer__weight_decay": "weight_decay",
}


def _refuse_other_name(name: str) -> None:
    if name in _OTHER_NAMES:
        raise ValueError(f"{name} cannot be set: use {_OTHER_NAMES[name]}.")
    if name.startswith("criterion__"):
        raise ValueError(f"{name} cannot be set: use k, or loss__{name.partition('__')[2]}.")


def checked_options(options: Mapping[str, Option] | None, family: str) -> dict[str, Option]:
    """A copy of the parameter ``<family>_params``."""
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise ValueError(f"{family}_params must be a dict or None, got {options!r}.")
    for option in options:
        _refuse_other_name(f"{family}__{option}")
    return dict(options)


@with_parameters
class TrainingParameters(Classifier):
    """As the user gave them. Each is checked by the step that uses it."""

    _: KW_ONLY
    loss: "str | torch.nn.Module" = "autkc_square"
    k: int | str = "auto"
    loss_params: Options | None = None
    cross_entropy_epochs: float | str = "auto"
    cross_entropy_weight: float | str = "auto"
    label_smoothing: float | str = "auto"
    max_epochs: int | str = "auto"
    batch_size: int | str = "auto"
    optimizer: "str | type[torch.optim.Optimizer]" = "adamw"
    lr: float | str = "auto"
    weight_decay: float | str = "auto"
    optimizer_params: Options | None = None
    lr_schedule: str = "cosine"
    lr_schedule_params: Options | None = None
    class_weight: Mapping[Hashable, float] | str | None = None
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 10
    validation_k: int | None = 5
    warm_start: bool = False
    callbacks: "Sequence[NamedCallback] | None" = None
    device: Device = "auto"
    precision: str = "float32"
    compile: bool = False
    checkpoint_dir: str | Path | None = None
    checkpoint_tag: str | None = None
    random_state: int | np.random.RandomState | None = None
    verbose: bool | str = "auto"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters. With `deep`, also each entry of a dict, as in ``loss__temperature``."""
        params = super().get_params(deep=False)
        for name, options in list(params.items()):
            if deep and name.endswith("_params") and isinstance(options, Mapping):
                family = name.removesuffix("_params")
                params |= {f"{family}__{option}": value for option, value in options.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``loss__temperature=t`` writes into a copy of `loss_params`."""
        own = self.get_params(deep=False)
        plain = {name: value for name, value in params.items() if "__" not in name}
        for name, value in params.items():
            _refuse_other_name(name)
            family, nested, option = name.partition("__")
            if nested:
                holder = f"{family}_params"
                if holder not in own:
                    known = [f"{n.removesuffix('_params')}__" for n in own if n.endswith("_params")]
                    raise ValueError(
                        f"Invalid parameter {name!r}: a name with two underscores starts with one "
                        f"of {', '.join(known)}."
                    )
                plain[holder] = {**(plain.get(holder, own[holder]) or {}), option: value}
        return super().set_params(**plain)
