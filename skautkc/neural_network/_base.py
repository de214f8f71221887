"""What the two neural classifiers share: their public methods and their fitted state."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted
from skorch import NeuralNet
from torch import Tensor, nn

from skautkc._devices import autocast, explain_out_of_memory, resolve_device, resolve_precision
from skautkc._state import rollback_on_error
from skautkc._training.module_state import ModuleState
from skautkc._training.plan import Augment
from skautkc._training.rows import Rows, batch_sizes
from skautkc._training.sources import Source
from skautkc.neural_network import _fitting, _streaming
from skautkc.neural_network._nested_params import NestedParams
from skautkc.neural_network._run import rebuild_net


class NeuralClassifier(ClassifierMixin, NestedParams, ModuleState):
    """A subclass says what its input and its network are, in the methods at the end."""

    _size_settings = "batch_size"
    classes_: np.ndarray
    batch_size_: int
    device: str | torch.device
    precision: str
    warm_start: bool
    _net: NeuralNet

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Train the network. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array-like
            One row, or one image, for each label.
        y : array-like of shape (n_samples,)
            Labels of any type.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights each row's loss. Only their ratios matter, and a row of weight 0 is left out.
        X_val, y_val : array-like, default=None
            Rows to record ``valid_autkc`` on. `early_stopping` watches them, and then holds out
            none of `X`.

        Returns
        -------
        self
        """
        with rollback_on_error(self), explain_out_of_memory(self._size_settings):
            _fitting.fit(self, X, y, sample_weight, X_val, y_val)
        return self

    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train for one epoch on these rows, at the constant rate `lr`.

        The first `cross_entropy_epochs` calls, by default 10, are the warm-up. The first call
        settles the network and the standardisation, so give it rows that are typical.

        Parameters
        ----------
        X : array-like
        y : array-like of shape (n_samples,)
        classes : array-like, default=None
            Every label that will ever occur. The first call needs it.
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        self
        """
        with rollback_on_error(self), explain_out_of_memory(self._size_settings):
            _streaming.partial_fit(self, X, y, classes, sample_weight)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The network's raw scores, which the scorers rank by.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), float32
            For two classes, shape (n_samples,): the second class's score less the first's.
        """
        return self._map_scores(X, lambda s: s[:, 1] - s[:, 0] if s.shape[1] == 2 else s)

    def predict(self, X: Any) -> np.ndarray:
        """The label with the highest score. For the best k, see `predict_top_k`."""
        columns = self._map_scores(X, lambda scores: scores.argmax(1))
        return self.classes_[columns]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The softmax of the scores, in the order of `classes_`.

        Rows sum to 1, but the numbers are not calibrated: a top-k loss cares about the order of
        the classes only, and usually leaves the best one overconfident, while label smoothing errs
        the other way. Where the numbers matter, use
        ``CalibratedClassifierCV(method="temperature")``, which keeps the order.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), float32
        """
        return self._map_scores(X, lambda scores: scores.softmax(1))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, which stays finite where that underflows."""
        return self._map_scores(X, lambda scores: scores.log_softmax(1))

    @property
    def net_(self) -> NeuralNet:
        """The skorch net around `module_`, to look at: train and pickle the estimator instead.

        It takes arrays, and its classes are positions in `classes_`.
        """
        check_is_fitted(self)
        if "_net" not in vars(self) or self._net.device != resolve_device(self.device):
            self._net = rebuild_net(self)
        return self._net

    def _map_scores(self, X: Any, convert: Callable[[Tensor], Tensor]) -> np.ndarray:
        """Convert batch by batch, so that only the result is ever held whole."""
        check_is_fitted(self)
        X, device = self._check_inputs(X, reset=False), resolve_device(self.device)
        precision = resolve_precision(self.precision, device)
        n_rows, done, result = X.shape[0], 0, np.empty(0)
        sizes = batch_sizes(n_rows, self._prediction_batch_size())
        with explain_out_of_memory(self._size_settings), torch.no_grad():
            module = self.module_.to(device).eval()
            for inputs in self._source_factory(device)(X).read(np.arange(n_rows), sizes):
                with autocast(device, precision):
                    scores = module(inputs).float()
                _check_scores(scores, done)
                block = convert(scores).cpu().numpy()
                if done == 0:
                    result = np.empty((n_rows, *block.shape[1:]), block.dtype)
                result[done : done + len(block)] = block
                done += len(block)
        return result

    def _export_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        attributes.pop("_net", None)
        return super()._export_attributes(attributes)

    def _check_inputs(self, X: Any, *, reset: bool) -> Any:
        """X as an array or a CSR matrix."""
        raise NotImplementedError

    def _describe_network(
        self, X: Any, n_rows: int, previous: dict[str, Any] | None
    ) -> dict[str, Any]:
        """The new `_architecture`. `previous` is that of a model that goes on training.

        `n_rows` is how many to plan for: in a stream, more than X has.
        """
        raise NotImplementedError

    def _first_module(self, train: Rows, seed: int) -> nn.Module:
        """The network that a new fit starts from."""
        raise NotImplementedError

    def _suggest_settings(self, n_rows: int, optimizer: str | None) -> dict[str, Any]:
        """What "auto" means for each of `AUTO_SETTINGS`."""
        raise NotImplementedError

    def _source_factory(
        self, device: torch.device, reused: bool = False
    ) -> Callable[[Any], Source]:
        """It must not refer to the estimator: a cycle would keep GPU memory alive."""
        raise NotImplementedError

    def _adamw_options(self, lr: float) -> dict[str, float]:
        return {}

    def _prediction_batch_size(self) -> int:
        return self.batch_size_

    def _make_augment(self) -> Augment | None:
        return None

    def _contents_of(self, X: Any) -> Any:
        """What a checkpoint's key must cover of the inputs."""
        return X


def _check_scores(scores: Tensor, first_row: int) -> None:
    # -inf is a way to rule a class out, so only each row's maximum must be finite.
    is_finite = scores.amax(1).isfinite()
    if not is_finite.all():
        row = first_row + int(is_finite.int().argmin())
        raise ValueError(
            f"The network's scores for row {row} are NaN or infinite. The row's values are far "
            "outside those of training, or the fit diverged and needs a lower lr."
        )
