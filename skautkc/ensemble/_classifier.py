"""The estimator that fits the members and blends them."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skautkc._columns import ColumnOptions, Encoder, check_rows
from skautkc._devices import resolve_device
from skautkc._migrations.columns import upgrade_encoder
from skautkc._state import VersionedState, rollback_on_error
from skautkc._validation import (
    as_array,
    check_count,
    check_labels,
    draw_seed,
    encode_labels,
    is_auto,
    training_weights,
)
from skautkc.ensemble._blend import Blend
from skautkc.ensemble._features import Features, FeatureScaler
from skautkc.ensemble._fitting import fit_members, member_scores, one_thread
from skautkc.ensemble._folds import make_folds
from skautkc.ensemble._member import Device, Task
from skautkc.ensemble._roster import (
    BLEND,
    check_members,
    draw_up,
    models_from_state,
    models_to_state,
    users_classifiers,
)
from skautkc.ensemble._users import UsersModel
from skautkc.metrics import autkc_score

Columns = str | Sequence[str | int] | None
_BLOCK_CELLS = 2**22


class AUTKCEnsembleClassifier(ClassifierMixin, VersionedState):
    """A network, forests, a kernel model and a linear model, blended by their held-out scores.

    It takes the same X as `AUTKCClassifier`, and needs no tuning. Each member scores the training
    rows as if it had not seen them, and the blend learns from those scores alone how far to trust
    it. `score` is accuracy, so give searches ``scoring=make_autkc_scorer(k)``.

    Parameters
    ----------
    members : "auto" or list, default="auto"
        Names of built-in members, and ``(name, classifier)`` pairs of your own. "auto" is those
        built-in members that suit the data:

        - "network": an `AUTKCClassifier` with its defaults.
        - "forest" and "extra_trees": trees with the best splits and large leaves, and trees with
          random splits that are grown to the end.
        - "kernel": kernel ridge regression.
        - "embedding_kernel": the same without the n-grams, for use with a `text_encoder`.
        - "linear": logistic regression.

        Your classifier gets a matrix: the numbers in their own units, with the median for a gap,
        and then flags for the gaps, embeddings, one-hot categories and n-grams. If it needs
        scaling, put it in a Pipeline. The matrix is sparse if it has over 1,000 categories and
        n-grams and the classifier takes that. A grid sets a parameter as ``name__parameter``.
    cv : int, splitter or list of splits, default=5
        A number of folds, which are stratified, or which keep `groups` whole. With a number and
        no groups, the forests use their out-of-bag rows and the kernel a leave-one-out formula.
        Otherwise every member uses the folds, which takes longer.
    k : int, default=5
        The K of the AUTKC in `cv_scores_`. The blend estimates probabilities, and their order is
        the best one for every K.
    categorical_features, text_features, text_encoder, class_weight, device
        As in `AUTKCClassifier`. Only the networks and the text encoder use the device.
    n_jobs : int, default=None
        How many members and folds to fit at once, each on one thread. It does not change the
        result. None is 1, unless `gpu_workers` or ``joblib.parallel_config`` says otherwise.
    random_state : int, RandomState or None, default=None
        It also seeds those of your own members whose `random_state` is None.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    members_ : dict
        The fitted members, by name. Each of your own is its classifier, fitted to all the rows.
        What a built-in member holds is private, and may change.
    weights_ : dict
        Each member's share of the blend. The shares add up to 1.
    cv_scores_ : dict
        AUTKC@`k` on held-out rows, for each member and for "blend". The blend's few weights were
        fitted on the same rows, so its score is a little high when there are few of them.
    cv_proba_ : ndarray of shape (n_samples, n_classes), float32
        The blend's probabilities for each training row, from members that did not train on it.
        They are NaN for a row that your `cv` never holds out.
    member_notes_ : dict
        For each member that was left out or approximated, why.
    classes_ : ndarray of shape (n_classes,)
    column_kinds_ : dict
        As in `AUTKCClassifier`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    Notes
    -----
    Each member's scores are first made into probabilities, by two factors that minimise its
    held-out log-loss. The blend is their weighted mean, with the weights of least log-loss. It is
    then sharpened or flattened, so that the top label is right about as often as it claims.

    The kernel member keeps encoded training rows, so share a stored model only with those who may
    see the data.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skautkc import AUTKCEnsembleClassifier
    >>> members = ["kernel", "linear", ("bayes", GaussianNB())]
    >>> model = AUTKCEnsembleClassifier(members=members, k=2, random_state=0)
    >>> model = model.fit(*load_wine(return_X_y=True))
    >>> list(model.weights_), model.cv_scores_["blend"] > 0.95
    (['kernel', 'linear', 'bayes'], True)
    """

    __module__ = "skautkc.ensemble"
    _predicts_best_score = True

    def __init__(
        self,
        *,
        members: str | Sequence[str | tuple[str, BaseEstimator]] = "auto",
        cv: object = 5,
        k: int = 5,
        categorical_features: Columns = "auto",
        text_features: Columns = "auto",
        text_encoder: str | Path | None = None,
        class_weight: str | Mapping[Hashable, float] | None = None,
        device: Device = "auto",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
    ) -> None:
        self.members = members
        self.cv = cv
        self.k = k
        self.categorical_features = categorical_features
        self.text_features = text_features
        self.text_encoder = text_encoder
        self.class_weight = class_weight
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: object,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the members and the blend. If that fails, the estimator stays as it was.

        Parameters
        ----------
        X : array-like, DataFrame, sparse matrix or list of texts
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Only their ratios matter, and a row of weight 0 is left out.
        groups : array-like of shape (n_samples,), default=None
            Rows that belong together, such as one customer's, and are held out together. Give
            them when the model will meet new groups, or it will trust the members that memorise.

        Returns
        -------
        self
        """
        candidates, k = check_members(self.members), check_count(self.k, "k")
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or not self.n_jobs):
            raise ValueError(f"n_jobs must be None or a nonzero integer, got {self.n_jobs!r}.")
        seed, device = draw_seed(self.random_state) % 2**32, str(resolve_device(self.device))
        rows = check_rows(X, type(self).__name__)
        y = check_labels(y, len(rows), "y")
        classes, codes = encode_labels(y)
        weights = training_weights(codes, classes, sample_weight, self.class_weight)
        weights = np.ones(len(y)) if weights is None else weights / weights.max()
        is_used = weights > 0
        if np.ptp(codes[is_used]) == 0:
            raise ValueError("Only one class has any weight, and a classifier needs at least two.")
        folds = make_folds(self.cv, X, y, groups, is_used, seed)

        used = np.flatnonzero(is_used)
        options = ColumnOptions(self.categorical_features, self.text_features, self.text_encoder)
        encoder, table = Encoder.fit_transform(rows, options, used, device=device)
        training = table if is_used.all() else table.take(used)
        scaler = FeatureScaler.fit(training, is_text="text" in encoder.kinds.values())
        weights = weights[used] / weights[used].mean()
        task = Task(scaler.apply(training), codes[used], weights, classes, self.device)
        roster = draw_up(candidates, task, may_leave_out=is_auto(self.members))

        # Threads that run members side by side then all restore the same limit.
        with rollback_on_error(self), one_thread():
            self._models, held_out = fit_members(
                roster.members, task, folds, seed=seed, n_jobs=self.n_jobs, verbose=self.verbose
            )
            # `AutoAcceptClassifier` tells by these whether `cv_proba_` is of the rows that it gets.
            self._cv_columns, self._cv_keeps_groups = codes, groups is not None
            codes, weights = task.codes[held_out.rows], task.weights[held_out.rows]
            self._blend = Blend.fit(held_out.scores, codes, weights / weights.mean(), seed)
            self._encoder, self._scaler = encoder, scaler
            self.classes_, self.member_notes_ = classes, roster.notes
            self.n_features_in_ = encoder.n_features_in
            self.__dict__.pop("feature_names_in_", None)
            if encoder.feature_names is not None:
                self.feature_names_in_ = encoder.feature_names
            logits = self._blend.log_proba(held_out.scores)
            self.cv_scores_ = _autkc_of_each(held_out.scores | {BLEND: logits}, codes, weights, k)
            self.cv_proba_ = np.full((len(y), len(classes)), np.nan, np.float32)
            self.cv_proba_[used[held_out.rows]] = np.exp(logits)
            if not is_used.all():
                unused = scaler.apply(table.take(np.flatnonzero(~is_used)))
                self.cv_proba_[~is_used] = np.exp(self._blend_members(unused))
        return self

    def predict_log_proba(self, X: object) -> np.ndarray:
        """The logarithm of `predict_proba`, which stays finite where that underflows."""
        check_is_fitted(self)
        rows, device = check_rows(X, type(self).__name__), str(resolve_device(self.device))
        return self._blend_members(self._scaler.apply(self._encoder.transform(rows, device=device)))

    def predict_proba(self, X: object) -> np.ndarray:
        """Probabilities in the order of `classes_`, calibrated on held-out rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), float32
        """
        return np.exp(self.predict_log_proba(X))

    def decision_function(self, X: object) -> np.ndarray:
        """The blend's scores, whose softmax is `predict_proba`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), float32
            For two classes, shape (n_samples,): the second class's score less the first's.
        """
        scores = self.predict_log_proba(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: object) -> np.ndarray:
        """The label with the highest score. For the best k, see `predict_top_k`."""
        columns = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[columns]

    def score(self, X: object, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Accuracy, whatever `k` is. To score by AUTKC, see `make_autkc_scorer`."""
        weights = None if sample_weight is None else as_array(sample_weight)
        return super().score(X, as_array(y), weights)

    @property
    def members_(self) -> dict[str, object]:
        check_is_fitted(self)
        return {
            name: model.classifier if isinstance(model, UsersModel) else model
            for name, model in self._models.items()
        }

    @property
    def weights_(self) -> dict[str, float]:
        check_is_fitted(self)
        return dict(self._blend.weights)

    @property
    def column_kinds_(self) -> dict[str | int, str]:
        check_is_fitted(self)
        return self._encoder.kinds

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep)
        for name, classifier in users_classifiers(self.members).items() if deep else ():
            params |= {f"{name}__{key}": value for key, value in classifier.get_params().items()}
        return params

    def set_params(self, **params: object) -> Self:
        self.members = params.pop("members", self.members)  # type: ignore[assignment]
        classifiers, own = users_classifiers(self.members), {}
        for key, value in params.items():
            name, _, inner = key.partition("__")
            if inner and name in classifiers:
                classifiers[name].set_params(**{inner: value})
            else:
                own[key] = value
        return super().set_params(**own)

    def _blend_members(self, features: Features) -> np.ndarray:
        log_proba = np.empty((len(features), len(self.classes_)), np.float32)
        step = max(1, _BLOCK_CELLS // len(self.classes_))
        for start in range(0, len(features), step):
            rows = slice(start, start + step)
            block = features.take(rows)
            log_proba[rows] = self._blend.log_proba(
                {
                    name: member_scores(name, self._models[name], block, self.device)
                    for name, weight in self._blend.weights.items()
                    if weight
                }
            )
        return log_proba

    def _export_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if "_models" in attributes:
            for name in ("_encoder", "_scaler", "_blend"):
                attributes[name] = attributes[name].to_state()
            attributes["_models"] = models_to_state(self._models)
        return attributes

    def _import_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if "_models" in attributes:
            attributes["_encoder"] = Encoder.from_state(upgrade_encoder(attributes["_encoder"]))
            attributes["_scaler"] = FeatureScaler.from_state(attributes["_scaler"])
            attributes["_blend"] = Blend.from_state(attributes["_blend"])
            attributes["_models"] = models_from_state(attributes["_models"])
        return attributes

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def _autkc_of_each(
    scores: dict[str, np.ndarray], codes: np.ndarray, weights: np.ndarray, k: int
) -> dict[str, float]:
    labels = np.arange(scores[BLEND].shape[1])
    # The default k is no mistake of the user's where there are five classes or fewer.
    with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
        return {
            name: float(autkc_score(codes, own, k=k, labels=labels, sample_weight=weights))
            for name, own in scores.items()
        }
