"""What the two neural classifiers share: their public methods and their fitted state."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted
from skorch import NeuralNet
from torch import Tensor

from skautkc._devices import (
    explain_out_of_memory,
    plain_torch_modes,
    resolve_device,
    resolve_precision,
)
from skautkc._training.checkpoint import Checkpoint
from skautkc._training.module_state import ModuleState
from skautkc._training.net import Net
from skautkc._training.run_state import HistoryRow, RunState
from skautkc._training.scoring import map_scores
from skautkc._validation import as_array, check_flag, with_added_classes
from skautkc.neural_network._checkpointing import FitFiles, Identity
from skautkc.neural_network._design import Design, NetworkSpec, Reader
from skautkc.neural_network._format_one.checkpoints import ADDED_PARAMS, find_checkpoint
from skautkc.neural_network._job import Examples, Job, Model
from skautkc.neural_network._nested_params import NestedParams
from skautkc.neural_network._params import TrainingParams
from skautkc.neural_network._planning import make_plan
from skautkc.neural_network._preparing import prepare_fit, prepare_partial_fit
from skautkc.neural_network._running import Outcome, run_job
from skautkc.neural_network._settings import Suggestion, resolve_settings
from skautkc.neural_network._stream import Stream
from skautkc.neural_network._widening import widen


class NeuralClassifier(ClassifierMixin, NestedParams, ModuleState):
    """A subclass says what its input and its network are, in `_design` and `_reader`."""

    _size_settings = "batch_size"
    device: str | torch.device
    precision: str
    warm_start: bool
    classes_: np.ndarray
    history_: list[HistoryRow]
    batch_size_: int
    _architecture: NetworkSpec
    _hold_out_seed: int | None
    _stream: Stream | None
    _net: Net | None

    def fit(
        self,
        X: object,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: object = None,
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
        params, examples = self._training_params(), Examples(X, y, sample_weight, X_val, y_val)
        with self._training() as draft:
            previous = draft._model() if check_flag(self.warm_start, "warm_start") else None
            draft._adopt(run_job(*draft._begin(params, examples, previous)))
        return self

    def partial_fit(
        self,
        X: object,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train for one epoch on these rows, as a stream or as feedback to a fitted model.

        A number for `lr` is used as it is. "auto" falls as rows arrive, and is lower for a few
        rows and after `fit`, so that feedback does not undo what the model knows. The first
        `cross_entropy_epochs` calls, by default 10, are the warm-up. The first call settles the
        network, the scaling, the categories and the vocabulary, so give it many typical rows.

        Parameters
        ----------
        X : array-like
        y : array-like of shape (n_samples,)
        classes : array-like, default=None
            The labels to expect. The first call needs it, and `add_classes` adds more later.
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        self
        """
        params, examples = self._training_params(), Examples(X, y, sample_weight)
        with self._training() as draft:
            job = prepare_partial_fit(draft._design(), params, examples, draft._model(), classes)
            draft._adopt(run_job(job))
        return self

    def add_classes(self, labels: ArrayLike) -> Self:
        """Make room for more labels, which `partial_fit` can then learn.

        The old classes keep their scores, and `classes_` stays sorted. Go on with rows of the old
        classes beside those of the new ones. Your own module can be widened if it is a class or
        a function, and has a slice of weights for each class.

        Parameters
        ----------
        labels : array-like
            Of the same type as `classes_`. Those that the model has already are skipped.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        with self._training() as draft:
            model, classes = draft._model(), with_added_classes(draft.classes_, labels)
            if model is not None and len(classes) > len(model.classes):
                draft._adopt_model(widen(model, classes))
                draft._net = None
        return self

    def decision_function(self, X: object) -> np.ndarray:
        """The network's raw scores, which the scorers rank by.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), float32
            For two classes, shape (n_samples,): the second class's score less the first's.
        """
        return self._map_scores(X, lambda s: s[:, 1] - s[:, 0] if s.shape[1] == 2 else s)

    def predict(self, X: object) -> np.ndarray:
        """The label with the highest score. For the best k, see `predict_top_k`."""
        now = self._snapshot()
        columns = now._map_scores(X, lambda scores: scores.argmax(1))
        return now.classes_[columns]

    def predict_proba(self, X: object) -> np.ndarray:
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

    def predict_log_proba(self, X: object) -> np.ndarray:
        """The logarithm of `predict_proba`, which stays finite where that underflows."""
        return self._map_scores(X, lambda scores: scores.log_softmax(1))

    def score(self, X: object, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Accuracy, whatever `k` is. To score by AUTKC, see `make_autkc_scorer`."""
        weights = None if sample_weight is None else as_array(sample_weight)
        return super().score(X, as_array(y), weights)

    @property
    def net_(self) -> NeuralNet:
        """The skorch net around `module_`, to look at: train and pickle the estimator instead.

        It takes arrays, and its classes are positions in `classes_`.
        """
        check_is_fitted(self)
        device = resolve_device(self.device)
        with plain_torch_modes():
            net = vars(self).get("_net")
            if net is None or net.device != device:
                self._net = net = self._rebuild_net()
            self.module_.to(device)  # a prediction may have moved it since
        return net

    def _design(self) -> Design:
        """That of the fitted model, if there is one."""
        raise NotImplementedError

    def _new_design(self) -> Design:
        """That of a fit which starts afresh."""
        return self._design()

    def _format_one_design(self) -> Design:
        """The design that a fit had when its checkpoint was of format 1."""
        return self._design()

    def _length_chooser(self, job: Job) -> Callable[[Job], int] | None:
        """What learns the job's number of epochs from its data, if anything should."""
        return None

    def _reader(self) -> Reader:
        """The one that `fit` learnt."""
        raise NotImplementedError

    def _training_params(self) -> TrainingParams:
        return TrainingParams.pick(self.get_params(deep=False))

    @contextmanager
    def _training(self) -> Iterator[Self]:
        with (
            self._updating() as draft,
            plain_torch_modes(),
            explain_out_of_memory(self._size_settings),
        ):
            yield draft

    def _begin(
        self, params: TrainingParams, examples: Examples, previous: Model | None
    ) -> tuple[Job, Checkpoint | None]:
        """The job of a fit, and its checkpoint if it has one."""
        identity, seed = Identity(type(self), self.get_params(deep=False)), params.draw_seed()
        if params.checkpoint_dir is not None:
            design = self._format_one_design()
            if old := find_checkpoint(identity, design, params, examples, previous, seed):
                return old
        design = self._new_design() if previous is None else self._design()
        job = prepare_fit(design, params, examples, previous, seed)
        choose_length = self._length_chooser(job)
        if params.checkpoint_dir is not None:
            return FitFiles(identity, job).open(choose_length)
        return job.lasting(choose_length(job)) if choose_length else job, None

    def _model(self) -> Model | None:
        """The fitted state, if there is one."""
        if not hasattr(self, "module_"):
            return None
        return Model(
            reader=self._reader(),
            classes=self.classes_,
            spec=self._architecture,
            module=self.module_,
            history=self.history_,
            hold_out_seed=self._hold_out_seed,
            stream=self._stream,
        )

    def _adopt_model(self, model: Model) -> None:
        self.classes_, self.module_, self.history_ = model.classes, model.module, model.history
        self._architecture, self._stream = model.spec, model.stream
        self._hold_out_seed = model.hold_out_seed
        for name in ("feature_names_in_", "_encoder"):  # not every reader has them
            self.__dict__.pop(name, None)
        self.__dict__.update(model.reader.attributes() | model.spec.attributes())

    def _adopt(self, outcome: Outcome) -> None:
        """The one place where training changes the estimator."""
        model, settings = outcome.model, outcome.settings
        self._adopt_model(model)
        self._net, self.n_iter_, self.best_epoch_ = (
            outcome.net,
            outcome.n_epochs,
            outcome.best_epoch,
        )
        self.__dict__.update({f"{name}_": value for name, value in settings.to_state().items()})
        self.k_ = settings.k and min(settings.k, len(model.classes) - 1)
        options = outcome.plan.make_optimizer.keywords
        self.optimizer_params_ = {n: v for n, v in options.items() if not hasattr(settings, n)}

    def _rebuild_net(self) -> Net:
        """A net for a model that was stored without one."""
        design, params, spec = self._design(), self._training_params(), self._architecture
        used = Suggestion(**{f.name: getattr(self, f"{f.name}_") for f in fields(Suggestion)})
        settings = resolve_settings(params, used)
        plan = make_plan(
            design, params, spec, settings, self.classes_, epochs_before=len(self.history_), seed=0
        )
        make_source = design.source_factory(spec, plan.device, reused=False)
        net = Net(self.module_, plan, make_source, []).initialize()
        net.restore(RunState(self.module_.state_dict(), self.history_))
        return net

    def _map_scores(self, X: object, convert: Callable[[Tensor], Tensor]) -> np.ndarray:
        self = self._snapshot()
        check_is_fitted(self)
        design, spec, device = self._design(), self._architecture, resolve_device(self.device)
        inputs = self._reader().read(X)
        with plain_torch_modes(), explain_out_of_memory(self._size_settings):
            return map_scores(
                self.module_,
                design.source_factory(spec, device, reused=False)(inputs),
                convert,
                n_rows=design.count_rows(inputs),
                batch_size=spec.prediction_batch_size(self.batch_size_),
                device=device,
                precision=resolve_precision(self.precision, device),
            )

    def _params_of_format(self, version: int) -> dict[str, object]:
        return ADDED_PARAMS if version == 1 else {}

    def _export_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        attributes.pop("_net", None)
        if attributes.get("_stream") is not None:
            attributes["_stream"] = attributes["_stream"].to_state()
        return super()._export_attributes(attributes)

    def _import_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if attributes.get("_stream") is not None:
            attributes["_stream"] = Stream.from_state(attributes["_stream"])
        if "_weights" in attributes:
            attributes.setdefault("cross_entropy_weight_", 0.0)  # format 1 had none
        return super()._import_attributes(attributes)
