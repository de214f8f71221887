"""The estimator that fits the members and blends them."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skautkc._blocks import row_slices
from skautkc._codebook import Codebook, check_codebook
from skautkc._columns import ColumnChoices, Columns, Encoder, RawRows, Table, check_rows
from skautkc._columns.scaling import Scaling
from skautkc._held_out import (
    check_groups,
    find_units,
    make_folds,
    number_rows,
    sketch_rows,
    with_groups,
)
from skautkc._migrations.ensembles import upgrade_ensemble
from skautkc._state import Classifier
from skautkc._validation import (
    check_count,
    check_labels,
    draw_seed,
    encode_labels,
    find_columns,
    is_auto,
    training_weights,
)
from skautkc.ensemble._blend import Blend
from skautkc.ensemble._forest import Forest
from skautkc.ensemble._kernel import Kernel
from skautkc.ensemble._linear import Linear
from skautkc.ensemble._matcher import Matcher
from skautkc.ensemble._members import (
    Member,
    Network,
    UsersMember,
    UsersModel,
    fit_members,
    naming,
    working,
)
from skautkc.ensemble._task import Device, FeatureScaler, Folds, Task, merge_copies
from skautkc.metrics import autkc_score

# The names are part of the stored format.
BUILT_IN: dict[str, Member] = {
    "network": Network(),
    "matcher": Matcher(),
    "forest": Forest(splits_at_random=False, n_trees=64, rows_per_leaf=8, feature_share=0.4),
    "extra_trees": Forest(
        splits_at_random=True, n_trees=160, rows_per_leaf=1, feature_share=1.0, skips_text=True
    ),
    "kernel": Kernel(),
    "embedding_kernel": Kernel(reads_sparse=False),
    "linear": Linear(),
}
_BLEND = "blend"
_MAX_ROWS_BY_CLASSES = 1_500_000_000
_BLOCK_CELLS = 2**21


class AUTKCEnsembleClassifier(Classifier):
    """A network, forests, a text matcher and other models, blended by their held-out scores.

    It takes the same X as `AUTKCClassifier`, and needs no tuning. Each member scores the training
    rows as if it had not seen them, and the blend learns from those scores alone how far to trust
    it. `score` is accuracy, so give searches ``scoring=make_autkc_scorer(k)``.

    The training rows times the classes can be at most 1.5 billion.

    Parameters
    ----------
    members : "auto" or list, default="auto"
        Names of built-in members, and ``(name, classifier)`` pairs of your own. "auto" is those
        built-in members that suit the data:

        - "network": an `AUTKCClassifier` with its defaults.
        - "matcher": a sparse model of text, which is strong where classes have one row or none.
          With no network beside it, a fit needs no torch.
        - "forest" and "extra_trees": trees with the best splits and large leaves, and trees with
          random splits that are grown to the end.
        - "kernel": kernel ridge regression. On text, "auto" takes the matcher instead.
        - "embedding_kernel": the same without the n-grams, for use with a `text_encoder`.
        - "linear": logistic regression.

        Your classifier gets a matrix: the numbers in their own units, with the median for a gap,
        and then flags for the gaps, embeddings, one-hot categories and n-grams. If it needs
        scaling, put it in a Pipeline. The matrix is sparse if it has over 1,000 categories and
        n-grams and the classifier takes that. A grid sets a parameter as ``name__parameter``.
    cv : "auto", int, splitter or list of splits, default="auto"
        A number of folds, which are stratified and keep copies and `groups` whole. "auto" is five,
        but only one of them is held out if there are 2,500 texts or more, or if the rows times the
        classes pass 33 million. Unless there are groups or a splitter, the forests use their
        out-of-bag rows and the kernel a leave-one-out formula, which is quicker.
    codebook : Codebook, default=None
        The official list of codes. The network and the matcher learn from its tree and its
        descriptions, and rank codes that have no rows. The other members leave those to them.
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
    verbose : "auto" or bool, default="auto"
        Whether to show progress. "auto" does so after ten seconds, in a terminal or a notebook.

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
    cv_proba_ : ndarray of shape (n_cv_rows, n_classes), float32
        The blend's probabilities for training rows, from members that trained on neither the row
        nor its copies. They are NaN for a row that `cv` never holds out. `save_model` leaves them
        out, since they tell each row's label.
    cv_rows_ : ndarray of shape (n_cv_rows,)
        The positions in X of the rows of `cv_proba_`. That is every row, unless the rows times the
        classes pass 33 million. Then it is a sample of the held-out rows.
    member_notes_ : dict
        For each member that was left out or approximated, why, and the same for "blend".
    classes_ : ndarray of shape (n_classes,)
    column_kinds_ : dict
        As in `AUTKCClassifier`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    Notes
    -----
    Each member's scores are first made into probabilities, by two factors that minimise its
    held-out log-loss. The blend is their weighted mean, with the weights of least log-loss and a
    head start for the network. It is then sharpened or flattened, so that the top label is right
    about as often as it claims.

    The kernel keeps encoded training rows, and the matcher the hashed terms of each class's
    texts, so share a stored model only with those who may see the data.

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
    _not_saved = ("cv_proba_", "cv_rows_", "_cv_columns")

    def __init__(
        self,
        *,
        members: str | Sequence[str | tuple[str, BaseEstimator]] = "auto",
        cv: object = "auto",
        k: int = 5,
        codebook: Codebook | None = None,
        categorical_features: Columns = "auto",
        text_features: Columns = "auto",
        text_encoder: str | Path | None = None,
        class_weight: str | Mapping[Hashable, float] | None = None,
        device: Device = "auto",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.members = members
        self.cv = cv
        self.k = k
        self.codebook = codebook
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
        with self._updating() as draft:
            draft._fit(X, y, sample_weight, groups)
        return self

    def _fit(
        self, X: object, y: ArrayLike, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> None:
        candidates, k = _check_members(self.members), check_count(self.k, "k")
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or not self.n_jobs):
            raise ValueError(f"n_jobs must be None or a nonzero integer, got {self.n_jobs!r}.")
        seed, rows = draw_seed(self.random_state) % 2**32, check_rows(X, type(self).__name__)
        y = check_labels(y, len(rows), "y")
        codes, weights = self._read_labels(y, sample_weight)

        # Copies become one row, and the encoder learns from those.
        units, is_used = find_units(rows, codes), weights > 0
        firsts, places = merge_copies(is_used, units, codes)
        table, descriptions = self._fit_encoder(rows, codes, firsts)
        n_merged = len(firsts)
        if units is not None:  # Rows that differ in a column that the model reads are a group.
            firsts, places = merge_copies(is_used, units, codes, number_rows(table, len(y)))
        is_grouped = groups is not None or len(firsts) > 1.005 * n_merged
        units = with_groups(units, check_groups(groups, len(y)))
        task_units = None if units is None else units[firsts]

        training = table if len(firsts) == len(table) else table.take(firsts)
        is_text = bool(self._encoder.text_columns)
        self._scaler = FeatureScaler.fit(training, is_text=is_text)
        weights = np.bincount(places[is_used], weights[is_used])
        task = Task(
            self._scaler.apply(training, self.device),
            codes[firsts],
            weights / weights.mean(),
            np.bincount(places[is_used]),
            self.classes_,
            groups=task_units if is_grouped else None,
            is_text=is_text,
            codebook=self.codebook,
            descriptions=descriptions,
            verbose=self.verbose,
        )
        if is_auto(self.cv) or isinstance(self.cv, Integral):
            folds = Folds.dealt(self.cv, task, task_units, seed)
        else:
            splits = make_folds(self.cv, X, y, seed=seed, units=units, groups=groups)
            folds = Folds.given(splits, task, places, seed)
        members, self.member_notes_ = _choose_members(candidates, task, is_auto(self.members))
        scored = folds.scored_rows
        if len(scored) < len(task) and (is_auto(self.cv) or len(task) > task.max_rows):
            self.member_notes_[_BLEND] = f"approximated: it learns from {len(scored):,} of the rows"

        # Threads that run members side by side then all restore the same settings.
        with working(members.values()):
            blended = self._fit_blend(members, task, folds, seed, k)
            self.cv_rows_, self.cv_proba_ = firsts[scored], np.exp(blended, out=blended)
            if len(y) <= task.max_rows:
                self._give_every_row_proba(scored, places, table)
        # `AutoAcceptClassifier` tells by these whether `cv_proba_` is of the rows that it gets.
        self._cv_columns, self._cv_keeps_groups = codes, groups is not None
        self._seen_rows, self._revision = sketch_rows(rows), getattr(self, "_revision", 0) + 1

    def _read_labels(
        self, y: np.ndarray, sample_weight: ArrayLike | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Set `classes_`, and return each row's position there and its weight."""
        classes, codes = encode_labels(y)
        weights = training_weights(codes, classes, sample_weight, self.class_weight)
        weights = np.ones(len(y)) if weights is None else weights / weights.max()
        if np.ptp(codes[weights > 0]) == 0:
            raise ValueError("Only one class has any weight, and a classifier needs at least two.")
        book = check_codebook(self.codebook)
        self.classes_ = classes if book is None else book._classes_for(y)
        if len(y) * len(self.classes_) > _MAX_ROWS_BY_CLASSES:
            raise ValueError(
                f"The ensemble takes at most {_MAX_ROWS_BY_CLASSES:,} rows times classes, but got "
                f"{len(y):,} rows and {len(self.classes_):,} classes. Use AUTKCClassifier, or a "
                "sample of the rows."
            )
        return find_columns(classes, self.classes_)[codes], weights

    def _fit_encoder(
        self, rows: RawRows, codes: np.ndarray, training: np.ndarray
    ) -> tuple[Table, Table | None]:
        """The encoded rows, and the encoded descriptions if a column is text."""
        book, named = self.codebook, (self.categorical_features, self.text_features)
        choices = ColumnChoices.resolve(rows, *named, self.text_encoder)
        texts = [] if book is None else book._description_rows(book.labels)[0]
        self._encoder, table = Encoder.fit_transform(
            rows, choices, training, y=codes, texts=texts, device=self.device
        )
        self.n_features_in_ = self._encoder.n_features_in
        self.__dict__.pop("feature_names_in_", None)
        if self._encoder.feature_names is not None:
            self.feature_names_in_ = self._encoder.feature_names
        if len(table) == len(rows):
            return table, None
        return table.take(slice(len(rows))), table.take(slice(len(rows), None))

    def _fit_blend(
        self, members: dict[str, Member], task: Task, folds: Folds, seed: int, k: int
    ) -> np.ndarray:
        """Fit and score the members and their blend, and return its held-out log-probabilities."""
        self._models, scores = fit_members(members, task, folds, seed=seed, n_jobs=self.n_jobs)
        truth, weights = task.codes[folds.scored_rows], task.weights[folds.scored_rows]
        informed = tuple(name for name in members if members[name].reads_codebook and self.codebook)
        ranker = "network" if isinstance(members.get("network"), Network) else None
        self._blend = Blend.fit(scores, truth, weights, seed, informed, ranker)
        blended = np.empty((len(truth), task.n_classes), np.float32)
        for block in row_slices(*blended.shape, _BLOCK_CELLS):
            blended[block] = self._blend.log_proba({n: own[block] for n, own in scores.items()})
        autkc = partial(autkc_score, k=k, labels=np.arange(task.n_classes), sample_weight=weights)
        # The default k is no mistake of the user's where there are five classes or fewer.
        with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
            self.cv_scores_ = {
                name: float(autkc(truth, np.fmax(own, -1e30)))  # a class never seen comes last
                for name, own in (scores | {_BLEND: blended}).items()
            }
        return blended

    def _give_every_row_proba(self, scored: np.ndarray, places: np.ndarray, table: Table) -> None:
        """A row's copies share its probabilities. A row of weight 0 is new to the final model."""
        proba, is_scored = self.cv_proba_, np.isin(places, scored)
        self.cv_rows_ = np.arange(len(places))
        self.cv_proba_ = np.full((len(places), len(self.classes_)), np.nan, np.float32)
        self.cv_proba_[is_scored] = proba[np.searchsorted(scored, places[is_scored])]
        unused = np.flatnonzero(places < 0)
        for block in row_slices(len(unused), len(self.classes_), _BLOCK_CELLS):
            self.cv_proba_[unused[block]] = np.exp(self._blended(table.take(unused[block])))

    def predict_log_proba(self, X: object) -> np.ndarray:
        """The logarithm of `predict_proba`, which stays finite where that underflows."""
        now = self._snapshot()
        table = now._encoded(X)
        log_proba = np.empty((len(table), len(now.classes_)), np.float32)
        for block in row_slices(*log_proba.shape, _BLOCK_CELLS):
            log_proba[block] = now._blended(table.take(block))
        return log_proba

    def predict_proba(self, X: object) -> np.ndarray:
        """Probabilities in the order of `classes_`, calibrated on held-out rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), float32
        """
        log_proba = self.predict_log_proba(X)
        return np.exp(log_proba, out=log_proba)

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
        now = self._snapshot()
        table = now._encoded(X)
        blocks = map(table.take, row_slices(len(table), len(now.classes_), _BLOCK_CELLS))
        return now.classes_[np.hstack([now._blended(block).argmax(axis=1) for block in blocks])]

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
        for name, classifier in _users_classifiers(self.members).items() if deep else ():
            params |= {f"{name}__{key}": value for key, value in classifier.get_params().items()}
        return params

    def set_params(self, **params: object) -> Self:
        self.members = params.pop("members", self.members)  # type: ignore[assignment]
        for name, classifier in _users_classifiers(self.members).items():
            own = [key for key in params if key.startswith(f"{name}__")]
            classifier.set_params(**{key.partition("__")[2]: params.pop(key) for key in own})
        return super().set_params(**params)

    def _encoded(self, X: object) -> Table:
        check_is_fitted(self)
        return self._encoder.transform(check_rows(X, type(self).__name__), device=self.device)

    def _blended(self, table: Table) -> np.ndarray:
        features, scores = self._scaler.apply(table, self.device), {}
        for name, model in self._models.items():
            if self._blend.weights[name]:
                with naming(name):
                    scores[name] = model.all_scores(features, len(self.classes_))
        return self._blend.log_proba(scores)

    def _upgraded(self, state: dict[str, Any]) -> dict[str, Any]:
        return upgrade_ensemble(state)

    def _export_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if "_models" in attributes:
            attributes["_encoder"] = self._encoder.to_state()
            attributes["_scaler"] = asdict(self._scaler)
            attributes["_blend"] = asdict(self._blend)
            # A user's member may have a built-in one's name, so each is marked.
            attributes["_models"] = {
                name: (isinstance(model, UsersModel), model.to_state())
                for name, model in self._models.items()
            }
        return attributes

    def _import_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if "_models" in attributes:
            attributes["_encoder"] = Encoder.from_state(attributes["_encoder"])
            scaling = Scaling(**attributes["_scaler"]["scaling"])
            attributes["_scaler"] = FeatureScaler(**attributes["_scaler"] | {"scaling": scaling})
            attributes["_blend"] = Blend(**attributes["_blend"])
            attributes["_models"] = {
                name: (UsersModel if is_users else BUILT_IN[name].model_type).from_state(state)
                for name, (is_users, state) in attributes["_models"].items()
            }
        return attributes

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def _check_members(members: object) -> dict[str, Member]:
    if is_auto(members):
        return BUILT_IN
    if isinstance(members, str) or not isinstance(members, Sequence) or not members:
        raise ValueError(
            "members must be 'auto', or a list of built-in names and (name, classifier) pairs; "
            f"got {members!r}."
        )
    named: dict[str, Member] = {}
    for entry in members:
        match entry:
            case str(name) if name in BUILT_IN:
                member = BUILT_IN[name]
            case (str(name), BaseEstimator() as classifier) if is_classifier(classifier):
                member = _users_member(name, classifier)
            case _:
                raise ValueError(
                    f"Each member must be one of {', '.join(map(repr, BUILT_IN))}, or a pair of a "
                    f"name and a scikit-learn classifier; got {entry!r}."
                )
        if name in named:
            raise ValueError(f"members has the name {name!r} twice. Give each its own.")
        named[name] = member
    return named


def _users_member(name: str, classifier: BaseEstimator) -> UsersMember:
    if name == _BLEND or "__" in name:
        raise ValueError(f"A member's name cannot be {_BLEND!r} or hold '__'; got {name!r}.")
    parts = [classifier, *classifier.get_params().values()]
    if any(isinstance(part, FrozenEstimator) and is_classifier(part) for part in parts):
        raise ValueError(
            f"The member {name!r} has a frozen classifier, which cannot be refitted without the "
            "held-out rows, so it would be trusted too far. Unfreeze it."
        )
    return UsersMember(classifier)


def _choose_members(
    candidates: dict[str, Member], task: Task, may_leave_out: bool
) -> tuple[dict[str, Member], dict[str, str]]:
    """The members, and for each one that is left out or approximated, why."""
    members, notes, task = {}, {}, task.among(np.flatnonzero(task.class_sizes))
    for name, member in candidates.items():
        if may_leave_out and not member.is_relevant(task):
            continue
        if may_leave_out and (objection := member.objection(task)):
            notes[name] = f"left out: {objection}"
            continue
        members[name] = member
        if approximation := member.approximation(task):
            notes[name] = f"approximated: {approximation}"
    return members, notes


def _users_classifiers(members: object) -> dict[str, BaseEstimator]:
    """Those in a `members` parameter that has not been checked yet."""
    entries = members if isinstance(members, list | tuple) else []
    pairs = [entry for entry in entries if isinstance(entry, list | tuple) and len(entry) == 2]
    return {str(name): value for name, value in pairs if isinstance(value, BaseEstimator)}
