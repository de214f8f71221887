"""Gives a fitted network more classes."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from skautkc._training.module_state import rebuild_module
from skautkc._training.tensors import load_weights, weights_of
from skautkc._validation import find_columns
from skautkc.neural_network._design import Inputs, Spec
from skautkc.neural_network._job import Model
from skautkc.neural_network._stream import Stream

_CANNOT = (
    "Your module cannot be widened. add_classes needs a class or a function that takes n_classes "
    "and gives each class its own slice of the last layer. Otherwise, fit a new model."
)


def widen(model: Model[Inputs, Spec], classes: np.ndarray) -> Model[Inputs, Spec]:
    """A new class starts as the mean of the old ones, so it is never the first choice untrained."""
    spec = model.spec.with_classes(len(classes))
    module, places = rebuild_module(spec), torch.from_numpy(find_columns(model.classes, classes))
    old, new = weights_of(model.module), weights_of(module)
    if old.keys() != new.keys():
        raise ValueError(_CANNOT)
    weights = {name: _spread(old[name].cpu(), new[name].shape, places) for name in old}
    load_weights(module, weights, _CANNOT).eval()
    if (probe := spec.probe()) is not None:
        with torch.no_grad():
            before = load_weights(rebuild_module(model.spec), old, _CANNOT).eval()(probe)
            after = module(probe)
        if after.shape[1] != len(classes) or not after[:, places].allclose(before, 1e-4, 1e-5):
            raise ValueError(_CANNOT)
    shapes = [parameter.shape for parameter in module.parameters()]
    stream = model.stream or Stream.after_fit()
    run = stream.run and stream.run.with_moments(lambda at, old: _spread(old, shapes[at], places))
    stream = replace(stream, run=run).refreshed()
    return replace(model, classes=classes, spec=spec, module=module, stream=stream)


def _spread(old: Tensor, shape: torch.Size, places: Tensor) -> Tensor:
    if old.shape == shape:
        return old
    axes = [
        axis
        for axis, sizes in enumerate(zip(old.shape, shape, strict=False))
        if sizes[0] != sizes[1]
    ]
    if old.ndim != len(shape) or len(axes) != 1 or old.shape[axes[0]] != len(places):
        raise ValueError(_CANNOT)
    mean = old.double().mean(axes[0], keepdim=True).to(old.dtype)
    return mean.expand(shape).index_copy(axes[0], places, old)
