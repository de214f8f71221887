"""What the two neural classifiers share: fitting, going on, predicting, and their stored state.

A fitted classifier predicts without torch, so the modules that train are imported when needed.
"""

import secrets
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.utils.validation import check_is_fitted

from skautkc._calibration import fit_temperature
from skautkc._codebook import Codebook, check_codebook
from skautkc._columns import Encoder, RawRows, Table
from skautkc._held_out import check_groups, find_units, has_seen, hold_out, sketch_rows, with_groups
from skautkc._migrations.networks import upgrade_network
from skautkc._optional import require_torch
from skautkc._state.archive import pack_records, unpack_records
from skautkc._validation import (
    as_array,
    check_count,
    check_flag,
    check_labels,
    check_number,
    check_sample_weight,
    draw_seed,
    encode_known_labels,
    encode_labels,
    find_columns,
    is_auto,
    partial_fit_classes,
    training_weights,
    with_added_classes,
)
from skautkc._warn import warn_user
from skautkc.neural_network._architecture import Architecture, Device, Features, Network, Values
from skautkc.neural_network._parameters import TrainingParameters
from skautkc.neural_network._updates import Stream, warn_of_poor_start, with_classes

if TYPE_CHECKING:
    from skorch import NeuralNet
    from torch import nn

    from skautkc.neural_network._batches import Rows
    from skautkc.neural_network._checkpoints import Checkpoint
    from skautkc.neural_network._settings import Settings
    from skautkc.neural_network._trainer import HistoryRow, RunState

# X in a known container: the user's rows, an ensemble's encoded ones, or images.
Checked: TypeAlias = RawRows | Table | np.ndarray

# A chunk's size says nothing of the stream's, and must not move the automatic rates.
_TYPICAL_STREAM_ROWS = 50_000
_STREAM_WARMUP_CALLS = 10
_STEADY_BATCH_SIZE = 32
_FEWEST_TO_CALIBRATE = 50
_BLANK_EPOCH: "HistoryRow" = dict.fromkeys(("epoch", "phase", "train_loss", "lr", "valid_autkc"))


class NeuralClassifier(TrainingParameters):
    """A subclass says how its input is read and what its network is, in the hooks at the end."""

    # Not asked for by default, so that `groups` can be routed to a splitter alone.
    __metadata_request__fit: ClassVar = {"groups": False}
    _size_settings: str
    """The parameters to lower when a GPU runs out of memory."""
    augment: bool | str | Callable | None = None
    codebook: Codebook | None = None
    n_jobs: int | None = None
    """Only one of the two classifiers has each of these parameters."""
    classes_: np.ndarray
    history_: "list[HistoryRow]"
    batch_size_: int
    temperature_: float
    _network: Network
    _encoder: Encoder | None = None
    _stream: Stream | None = None
    _hold_out_seed: int | None = None
    _seen_rows: np.ndarray | None = None
    _findings: Values | None = None
    _given_findings: Values | None = None
    """Another network's trial, which stands in for this one's. An ensemble sets it."""
    _read_before: dict[int, Features | None] | None = None
    """In a batched search, the test folds by their ids, which one candidate reads for all."""

    def fit(
        self,
        X: object,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: object = None,
        y_val: ArrayLike | None = None,
        groups: ArrayLike | None = None,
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
        groups : array-like of shape (n_samples,), default=None
            Rows that belong together, such as one customer's. Whenever the fit holds rows out, it
            keeps each group on one side, as it does for copies of a row.

        Returns
        -------
        self
        """
        with self._training() as draft, ExitStack() as warmup_lock:
            from skautkc.neural_network._checkpoints import Checkpoint

            if not check_flag(draft.warm_start, "warm_start"):
                draft._forget()
            rows, seed = draft._labelled(X, y, sample_weight, groups), draft._draw_seed()
            valid, checkpoint = draft._validation_rows(X_val, y_val), None
            if draft.checkpoint_dir is not None:
                checkpoint = Checkpoint(draft, rows, valid, seed, warmup_lock)
            draft._fit(rows, valid, seed, checkpoint)
            draft._remember(rows.inputs)
        return self

    def _fit(
        self, rows: "Rows", valid: "Rows | None", seed: int, checkpoint: "Checkpoint | None"
    ) -> None:
        """Hold rows out, encode them, settle each "auto", and train."""
        from skautkc.neural_network._trial import Trial

        began, begun = time.monotonic(), checkpoint.choices if checkpoint else None
        self._stream, held_out = None, self._held_out(rows, valid, seed, begun)
        rows = rows.take(np.setdiff1d(rows.positions, held_out))
        if checkpoint and begun:
            architecture, settings = checkpoint.revive()
            rows = self._encode_as_fitted(rows, architecture)
        else:
            rows = self._encode(rows)
            trial = Trial(self, self._choose_architecture(rows, rows.n_distinct, seed), rows, seed)
            self._findings = self._given_findings
            if self._findings is None and trial.folds:
                run = trial.settle(self)[1].but(began=began)
                self._findings = checkpoint.share(trial, run) if checkpoint else trial.run([run])[0]
            architecture, settings = trial.settle(self, self._findings)
        if len(held_out):
            valid = rows.held_out(held_out)
        elif valid is not None:
            valid = replace(valid, inputs=self._read(valid.inputs, architecture))
        if checkpoint is not None:
            checkpoint.begin(architecture, settings, held_out)
        settings.warn_if_all_warmup()
        self._train(architecture, settings.but(began=began), rows, valid, checkpoint)
        self._show(settings)
        self._calibrate(settings, rows, valid if self.early_stopping else None)

    def _calibrate(self, settings: "Settings", rows: "Rows", valid: "Rows | None" = None) -> None:
        """Without a trial or rows for early stopping, the temperature stays as it was, or is 1."""
        from skautkc.neural_network._trial import add_class_offsets

        add_class_offsets(self._network.module(), settings, rows)
        if "temperature" in settings.extras:
            self.temperature_ = settings.extras["temperature"]
        elif valid is not None and len(valid) >= _FEWEST_TO_CALIBRATE:
            self.temperature_ = fit_temperature(self._raw_scores(valid.X), valid.y, valid.y_weights)
        else:
            self.temperature_ = getattr(self, "temperature_", 1.0)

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
        network, the kinds of column and the scaling, so give it many typical rows.

        Parameters
        ----------
        X : array-like
        y : array-like of shape (n_samples,)
        classes : array-like, default=None
            The labels to expect. The first call needs it, unless there is a `codebook`, and
            `add_classes` adds more later.
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        self
        """
        with self._training() as draft:
            draft._refuse_whole_set_settings()
            draft._partial_fit(draft._check(X), y, classes, sample_weight)
        return self

    def _partial_fit(
        self, X: Checked, y: ArrayLike, classes: ArrayLike | None, sample_weight: ArrayLike | None
    ) -> None:
        from skautkc._tensors import to_arrays
        from skautkc.neural_network._batches import Rows
        from skautkc.neural_network._optimizers import optimizer_class
        from skautkc.neural_network._settings import Settings

        labels, is_first = check_labels(y, len(X), "y"), not self.__sklearn_is_fitted__()
        if check_codebook(self.codebook) is not None and classes is not None:
            classes = self._classes_of(check_labels(classes, None, "classes"))[0]
        elif self.codebook is not None and is_first:
            classes = self._classes_of(labels)[0]
        self.classes_ = partial_fit_classes(classes, None if is_first else self.classes_)
        codes = encode_known_labels(labels, self.classes_)
        weights = training_weights(codes, self.classes_, sample_weight, self.class_weight)
        before = Stream() if is_first else self._stream or Stream.after_fit()
        optimizer = optimizer_class(self.optimizer).__name__
        if before.optimizer != optimizer:
            before = replace(before, optimizer=optimizer, moments={}, scaler=None, automatic={})
        before = before.after_counting(codes if weights is None else codes[weights > 0])
        self._remember(X)
        self._stream, weights = before.take(np.ones(len(codes)) if weights is None else weights)
        rows = Rows(X, np.flatnonzero(weights), codes, None if (weights == 1).all() else weights)
        rows, seed = self._encode(rows), self._draw_seed()
        architecture = self._choose_architecture(rows, _TYPICAL_STREAM_ROWS, seed)
        if is_first:
            self.temperature_ = 1.0
            warn_of_poor_start(architecture, self._encoder, len(codes))

        automatic = self._suggest(architecture, _TYPICAL_STREAM_ROWS) | before.automatic
        batch_size = self._suggest(architecture, len(rows))["batch_size"]
        if not is_auto(self.batch_size):
            batch_size = check_count(self.batch_size, "batch_size")
        # A step of a linear model changes little but the scores of rows like its own.
        steady = 1 if architecture.hidden_layer_sizes == () else _STEADY_BATCH_SIZE
        suggested = automatic | {
            "batch_size": batch_size,
            "lr": before.rate(automatic["lr"], min(batch_size, len(rows)) / steady),
            "cross_entropy_epochs": _STREAM_WARMUP_CALLS,
        }
        settings = Settings(self, architecture, suggested, seed)
        # A call is one epoch, and a warm-up that has ended never starts again.
        has_ended = not is_first and bool(self.history_) and self.history_[-1]["phase"] == "main"
        warms_up = not has_ended and settings.epochs_before < settings.cross_entropy_epochs
        epoch = settings.but(max_epochs=1, cross_entropy_epochs=int(warms_up), schedule=None)
        end = self._train(architecture, epoch, rows)
        moments = to_arrays((end.optimizer or {})["state"])
        self._stream = replace(
            self._stream, moments=moments, scaler=end.scaler, automatic=automatic
        )
        self._show(settings)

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
            old, draft.classes_ = draft.classes_, with_added_classes(draft.classes_, labels)
            if draft.codebook is not None:
                draft.codebook._positions(draft.classes_, "labels")  # refuses one that it lacks
            if len(draft.classes_) > len(old):
                stream = draft._stream or Stream.after_fit()
                is_added = find_columns(draft.classes_, old) < 0
                draft._network, draft._stream = with_classes(draft._network, stream, is_added)
                draft._revision = secrets.randbits(63)
        return self

    def decision_function(self, X: object) -> np.ndarray:
        """The network's scores, divided by `temperature_`. The scorers rank by them.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), float32
            For two classes, shape (n_samples,): the second class's score less the first's.
        """
        now = self._snapshot()
        return now._map_scores(X, lambda s: s[:, 1] - s[:, 0] if s.shape[1] == 2 else s)

    def predict(self, X: object) -> np.ndarray:
        """The label with the highest score. For the best k, see `predict_top_k`."""
        now = self._snapshot()
        columns = now._map_scores(X, lambda scores: scores.argmax(1))
        return now.classes_[columns]

    def predict_proba(self, X: object) -> np.ndarray:
        """The softmax of the scores, in the order of `classes_`. See `temperature_`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), float32
        """
        return self._snapshot()._map_scores(X, lambda scores: special.softmax(scores, axis=1))

    def predict_log_proba(self, X: object) -> np.ndarray:
        """The logarithm of `predict_proba`, which stays finite where that underflows."""
        return self._snapshot()._map_scores(X, lambda scores: special.log_softmax(scores, axis=1))

    @property
    def module_(self) -> "nn.Module":
        """The whole trained network, from raw input to scores that `temperature_` then divides."""
        check_is_fitted(self)
        return self._network.module()

    @property
    def net_(self) -> "NeuralNet":
        """The skorch net around `module_`, to look at: train and pickle the estimator instead.

        It takes arrays, and its classes are positions in `classes_`.
        """
        check_is_fitted(self)
        require_torch("net_")
        from skautkc.neural_network._trainer import net_of

        return net_of(self)

    def __dir__(self) -> list[str]:
        """scikit-learn's tries every name, and these two would import torch."""
        needs_torch = () if sys.modules.get("torch") else ("module_", "net_")
        return [n for n in object.__dir__(self) if n not in needs_torch and hasattr(self, n)]

    def __sklearn_is_fitted__(self) -> bool:
        return "_network" in vars(self)

    def _map_scores(self, X: object, convert: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Convert each block's scores, so that only the result is ever held whole."""
        if not self.__sklearn_is_fitted__():  # scikit-learn's check is slow beside one row
            check_is_fitted(self)
        inputs, done, result = self._read(X, self._network.architecture), 0, np.empty(0)
        for scores in self._raw_scores(inputs):
            # -inf is a way to rule a class out, so only each row's maximum must be finite.
            if not (is_finite := np.isfinite(scores.max(1))).all():
                raise ValueError(
                    f"The network's scores for row {done + is_finite.argmin()} are NaN or "
                    "infinite. The row's values are far outside those of training, or the fit "
                    "diverged and needs a lower lr."
                )
            block = convert(scores / np.float32(self.temperature_))
            if done == 0:
                result = np.empty((inputs.shape[0], *block.shape[1:]), block.dtype)
            result[done : done + len(block)] = block
            done += len(block)
        return result

    def _raw_scores(self, inputs: Features) -> Iterator[np.ndarray]:
        """The float32 scores of each block of rows."""
        if self._network.architecture.is_ours and _is_cpu(self.device):
            return self._network.scores(inputs)
        require_torch("Predicting on a GPU")
        from skautkc.neural_network._trainer import module_scores

        return module_scores(self, inputs)

    # The steps of a fit. They run on a draft of the estimator, and so may change it.

    @contextmanager
    def _training(self) -> Iterator[Self]:
        require_torch("Training")
        from skautkc._devices import explain_out_of_memory, plain_torch_modes

        too_large = self._size_settings
        with self._updating() as draft, plain_torch_modes(), explain_out_of_memory(too_large):
            yield draft

    def _forget(self) -> None:
        private = ("_network", "_encoder", "_stream", "_hold_out_seed", "_seen_rows")
        for name in [name for name in vars(self) if name.endswith("_") or name in private]:
            delattr(self, name)

    def _draw_seed(self) -> int:
        # A resumed fit must draw what the killed one drew.
        is_resumable = self.random_state is None and self.checkpoint_dir is not None
        return 0 if is_resumable else draw_seed(self.random_state)

    def _remember(self, X: Checked) -> None:
        """So that nobody takes these rows for new ones. An ensemble remembers for its member."""
        if not isinstance(X, Table):
            self._seen_rows = sketch_rows(X, self._seen_rows)

    def _labelled(
        self, X: object, y: ArrayLike, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> "Rows":
        """The user's rows, not yet encoded. One of weight 0 is left out. It sets `classes_`."""
        from skautkc.neural_network._batches import Rows

        X = self._check(X)
        n_rows = len(as_array(y)) if isinstance(X, Table) else len(X)  # descriptions may follow
        labels = check_labels(y, n_rows, "y")
        if self.__sklearn_is_fitted__():
            codes = encode_known_labels(labels, self.classes_)
        else:
            self.classes_, codes = self._classes_of(labels)
        weights = training_weights(codes, self.classes_, sample_weight, self.class_weight)
        positions = np.arange(len(codes)) if weights is None else np.flatnonzero(weights)
        groups = check_groups(groups, len(codes))
        own = X.take(slice(n_rows)) if isinstance(X, Table) else X
        minds_copies = groups is not None or self._minds_copies(X)
        copies = find_units(own, codes) if minds_copies else None
        given, units = check_sample_weight(sample_weight, len(codes)), with_groups(copies, groups)
        return Rows(X, positions, codes, weights, given, groups, copies, units)

    def _classes_of(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The classes of a new model, and each row's position among them."""
        if (codebook := check_codebook(self.codebook)) is None:
            return encode_labels(labels)
        classes = encode_labels(codebook._classes_for(labels).repeat(2))[0]
        return classes, find_columns(labels, classes)

    def _validation_rows(self, X_val: object, y_val: ArrayLike | None) -> "Rows | None":
        from skautkc.neural_network._batches import Rows

        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be passed together.")
        if X_val is None:
            return None
        X_val = self._check(X_val)
        codes = find_columns(check_labels(y_val, len(X_val), "y_val"), self.classes_)
        if (codes < 0).all():
            raise ValueError("No label of y_val occurs in y. Give both the same type of labels.")
        return Rows(X_val, np.arange(len(codes)), codes)

    def _held_out(
        self, rows: "Rows", valid: "Rows | None", seed: int, begun: dict[str, Any] | None
    ) -> np.ndarray:
        """The positions of the rows that early stopping watches, unless it was given its own."""
        fraction = check_number(self.validation_fraction, "validation_fraction", above=0, below=1)
        if not check_flag(self.early_stopping, "early_stopping") or valid is not None:
            self._hold_out_seed = None
            return np.empty(0, np.int64)
        # A warm start holds out the same rows again, since the model has trained on the others.
        if self._hold_out_seed is None:
            if self.__sklearn_is_fitted__() and begun is None:
                self._refuse_seen_rows(rows.inputs)
            self._hold_out_seed = seed
        if begun is not None:
            return begun["held_out"]
        return hold_out(rows.positions, rows.codes, fraction, self._hold_out_seed, rows.units)[1]

    def _refuse_seen_rows(self, X: RawRows | np.ndarray) -> None:
        advice = "early stopping would validate on training data. Pass X_val and y_val."
        if self._seen_rows is None:
            warn_user(f"If this model has trained on these rows, {advice}")
        elif has_seen(self._seen_rows, X):
            raise ValueError(f"This model has trained on these rows, so {advice}")

    def _refuse_whole_set_settings(self) -> None:
        conflicts = {
            "early_stopping=True": check_flag(self.early_stopping, "early_stopping"),
            "checkpoint_dir": self.checkpoint_dir is not None,
            "class_weight='balanced'": isinstance(self.class_weight, str),
        }
        for setting, is_set in conflicts.items():
            if is_set:
                raise ValueError(f"{setting} needs all the rows at once. Unset it, or use fit.")

    def _train(
        self,
        architecture: Architecture,
        settings: "Settings",
        rows: "Rows",
        valid: "Rows | None" = None,
        checkpoint: "Checkpoint | None" = None,
    ) -> "RunState":
        from skautkc._tensors import to_tensors
        from skautkc.neural_network._callbacks import adapt_callbacks
        from skautkc.neural_network._trainer import RunState, train

        start, stream = checkpoint.state if checkpoint else None, self._stream
        if start is None and self.__sklearn_is_fitted__():
            start = RunState(to_tensors(self._network.weights))
            if stream is not None and stream.moments:
                moments = {"state": to_tensors(stream.moments)}
                start = replace(start, optimizer=moments, scaler=stream.scaler)
        rows = rows.opened(settings.make_source)
        if valid is not None and valid.inputs is rows.inputs:
            valid = replace(valid, source=rows.source)
        elif valid is not None:
            valid = valid.opened(settings.make_source)
        module = self._starting_module(architecture, settings, rows, is_new=start is None)
        callbacks = adapt_callbacks(self, module, has_validation=valid is not None)
        end, net = train(module, settings, rows, valid, start, callbacks, checkpoint)
        self._adopt(Network(architecture, net.module_.eval()), settings, end)
        self._network.net = net
        return end

    def _starting_module(
        self, architecture: Architecture, settings: "Settings", rows: "Rows", *, is_new: bool = True
    ) -> "nn.Module":
        """Always a new module, so that a failed fit leaves the old one untouched."""
        from skautkc.neural_network._modules import build_module, check_module

        # Unless it is new, the run loads its weights.
        with settings.global_generator():
            module = (
                self._first_module(architecture, rows) if is_new else build_module(architecture)
            )
            if settings.uses_global_generator:
                check_module(module, rows, architecture.n_classes, settings.device, is_new)
        return module

    def _adopt(self, network: Network, settings: "Settings", end: "RunState") -> None:
        from skautkc.neural_network._trainer import best_epoch

        before = settings.epochs_before
        epochs = [
            _BLANK_EPOCH | row | {"epoch": n} for n, row in enumerate(end.history, before + 1)
        ]
        best = None if settings.patience is None else best_epoch(end.history)
        self.n_iter_, self.best_epoch_ = len(epochs), best and before + best
        self._network, self._revision = network, secrets.randbits(63)
        self.history_ = self.history_ if before else []
        self.history_ += epochs  # in place, or a long stream would copy them all in every call

    def _show(self, settings: "Settings") -> None:
        """Set the attributes that say what each "auto" came to."""
        values = settings.attributes() | self._network.architecture.attributes()
        self.__dict__.update({f"{name}_": value for name, value in values.items()})

    def _use_encoder(self, encoder: Encoder | None) -> None:
        self._encoder = encoder
        if encoder is not None:
            self.n_features_in_ = encoder.n_features_in
            if encoder.feature_names is not None:
                self.feature_names_in_ = encoder.feature_names

    # The stored state.

    def _upgraded(self, state: dict[str, Any]) -> dict[str, Any]:
        return upgrade_network(state)

    def _export_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        attributes.pop("_read_before", None)
        if (network := attributes.pop("_network", None)) is not None:
            attributes["_architecture"] = network.architecture.to_state()
            attributes["_weights"] = network.weights
            attributes["_history"] = pack_records(attributes.pop("history_"))
            attributes["_encoder"] = self._encoder and self._encoder.to_state()
            attributes["_stream"] = self._stream and dict(vars(self._stream))
        return attributes

    def _import_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if "_weights" in attributes:
            architecture = Architecture(**attributes.pop("_architecture"))
            attributes["_network"] = network = Network(architecture, attributes.pop("_weights"))
            if not architecture.is_ours:
                network.module()  # so that another module than the trained one is refused now
            attributes["history_"] = unpack_records(attributes.pop("_history"))
            encoder, stream = attributes["_encoder"], attributes["_stream"]
            attributes["_encoder"] = encoder and Encoder.from_state(encoder)
            attributes["_stream"] = stream and Stream(**stream)
        return attributes

    # What a subclass provides.

    def _check(self, X: object) -> Checked:
        """X in a known container. Nothing is learnt from it yet."""
        raise NotImplementedError

    def _minds_copies(self, X: Checked) -> bool:
        """Whether the fit learns anything that copies of a row would mislead."""
        return bool(self.early_stopping)

    def _encode(self, rows: "Rows") -> "Rows":
        """Learn how to read the input from these rows, and read all of it."""
        return rows

    def _encode_as_fitted(self, rows: "Rows", architecture: Architecture) -> "Rows":
        """Read all of the input as the encoder has learnt to."""
        return rows

    def _read(self, X: object, architecture: Architecture) -> Features:
        """The network's input, as training learnt to read it."""
        return self._check(X)

    def _choose_architecture(self, rows: "Rows", n_planned: int, seed: int) -> Architecture:
        """`n_planned`: how many rows to plan for. A fitted model keeps what it must."""
        raise NotImplementedError

    def _suggest(self, architecture: Architecture, n_rows: int) -> Values:
        """What "auto" means for the settings of training."""
        raise NotImplementedError

    def _first_module(self, architecture: Architecture, rows: "Rows") -> "nn.Module":
        raise NotImplementedError


def _is_cpu(device: Device) -> bool:
    """Importing torch takes seconds, so "auto" looks for a GPU only where that has been done."""
    if str(device) == "cpu" or (is_auto(device) and sys.modules.get("torch") is None):
        return True
    require_torch(f"device={device!r}")
    from skautkc._devices import resolve_device

    return resolve_device(device).type == "cpu"
