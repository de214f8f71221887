"""The estimator: it settles what depends on the data, and the size of each run's steps."""

import math
from collections.abc import Hashable
from dataclasses import asdict, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skautkc._held_out import sketch_rows
from skautkc._migrations.mirror_descent import upgrade_mirror_descent
from skautkc._validation import (
    check_choice,
    check_count,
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
from skautkc.linear_model._base import Added, AveragedModel, Features
from skautkc.linear_model._bound import Geometry, Record
from skautkc.linear_model._rows import (
    Matrix,
    Rows,
    as_dense,
    check_magnitude,
    measure_columns,
    squared_lengths,
)
from skautkc.linear_model._settings import Settings

_SAMPLINGS = ("replacement", "reshuffle", "single_pass")
_EPOCHS = 30
_ROWS_TO_STANDARDIZE = 30
_STORED_AS_DICTS: dict[str, type] = {"_settings": Settings, "_record": Record, "_added": Added}


class MirrorDescentClassifier(AveragedModel):
    """A linear or kernel classifier trained by stochastic mirror descent, with a risk bound.

    It minimises the mean, over the `k` best rivals r of the label y, of the hinge
    ``max(0, 1 - (s_y - s_r))``, inside a bounded set of weights. The step size comes from the
    theory, and the model is the average of the iterates. Like `LinearSVC` it has no
    `predict_proba`; wrap it in `CalibratedClassifierCV` for that.

    Parameters
    ----------
    geometry : {"euclidean", "prior", "l1l2"}, default="euclidean"
        The set. With "euclidean" no class's weights are longer than `radius`. With "prior" the
        limit is ``radius * (prior / largest prior) ** 0.25``. With "l1l2" the lengths add up to
        at most `radius`.
    radius : float or "auto", default="auto"
        The size of the set: a smaller one regularises more and has a tighter bound. "auto" aims
        at accuracy, whatever the unit of X; see the notes.
    k : int, default=1
        How many rivals the loss averages over: 1 for accuracy, about K for AUTKC@K. At most
        ``n_classes - 1`` are used.
    priors : array-like of shape (n_classes,), default=None
        Positive class frequencies for the "prior" geometry, in the order of the sorted labels.
        Only their ratios matter. None takes the weighted counts in y, plus one. The other
        geometries ignore them.
    sampling : {"replacement", "reshuffle", "single_pass"}, default="replacement"
        How `fit` picks rows: independently, in a new order each epoch, or once each in a random
        order. It decides what `excess_risk_bound` is about. Weighted rows are picked in
        proportion to their weights, here and in `partial_fit`. Only where the population's bound
        applies is each row still seen once, and its step scaled, which is noisier.
    step_scale : float, default=1.0
        Multiplies the theory's step size. At most 1e6.
    max_epochs : int or "auto", default="auto"
        `fit` takes this many steps for each row, except with "single_pass". "auto" is 30.
    kernel : {"linear", "poly", "rbf", "laplacian", "chi2", "cosine"} or None, default=None
        A kernel of :func:`sklearn.metrics.pairwise.pairwise_kernels`. None gives the same model
        as "linear", much faster. For other kernels, or many rows, put `Nystroem` in front.
        As there, "polynomial" means "poly".
    gamma : float or "scale", default="scale"
        For "poly", "rbf", "laplacian" and "chi2". "scale" is ``1 / (n_features * X.var())`` for
        the first two, as in `SVC`, and has ``X.std()`` in place of the variance for the others.
    degree : int, default=3
        For "poly".
    coef0 : float, default=1.0
        For "poly"; at least 0.
    fit_intercept : bool, default=True
        Whether to add a constant feature. Its weight counts towards the radius.
    intercept_scaling : float or "auto", default="auto"
        The value of that feature. "auto" is the rows' median length if `radius` is "auto" too,
        and otherwise 1.
    standardize : bool or "auto", default="auto"
        Whether to centre and scale the columns inside the model. The set, the kernel, the bound,
        `radius_` and `max_norm_` then speak of ``(X - mean_) / scale_``. "auto" does so for dense
        rows, unless the kernel is "chi2" or "cosine", or you give a number for `radius`, `gamma` or
        `intercept_scaling`, which is then in the unit of X. Without an intercept, or with "chi2",
        nothing is centred.
    class_weight : dict or "balanced", default=None
        Multiplies the loss of each class's rows. `partial_fit` cannot take "balanced".
    random_state : int, RandomState or None, default=None
        Seeds the order of the rows.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (n_classes, n_features)
        Only if `kernel` is None or "linear". It applies to X as you give it. With two classes
        this, `intercept_` and `dual_coef_` have one row: the second class's minus the first's.
    intercept_ : ndarray of shape (n_classes,)
    support_vectors_ : ndarray or CSR array of shape (n_support, n_features)
        Only with a kernel: the rows that ever had a positive loss, standardised if X is.
    dual_coef_ : ndarray of shape (n_classes, n_support)
        Only with a kernel: their coefficients.
    mean_, scale_ : ndarray of shape (n_features,) or None
        None unless the model standardises. A column's scale is its mean distance from its median,
        over the cells that differ from the median.
    radius_, intercept_scaling_ : float
        The values in use. The second is 0 without an intercept.
    k_, max_epochs_ : int
        The values in use. The second is 1 for a single pass and for `partial_fit`.
    priors_ : ndarray of shape (n_classes,) or None
        The priors in use, which add up to 1.
    gamma_ : float or None
        The value in use.
    max_norm_ : float
        The length of the longest training row, in the kernel's space, with the constant feature.
    n_steps_ : int
        The steps taken so far.
    step_size_ : float
        The size of the latest steps.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names that are all strings.

    Notes
    -----
    With m the rows' median length and L the longest, the automatic radius is ``15 L / m**2``, or
    ``100 L / m**2`` with a kernel that has a `gamma`. For "l1l2" and C classes it is multiplied by
    ``(2 v sqrt(C))**max(1, ln C) / v``, where ``v = max(1, L / (3 m))``. One long row shortens
    every step, and the radius makes up for that. Still, clip or remove rows that are hundreds of
    times longer than the rest, because each mistake on one undoes many steps. The three
    geometries score about alike with this radius, and differ when you give one.

    The loss for ``k=1``, the three sets and the constant step are the paper's, with a margin of 1.
    A larger `k`, row weights and shrinking steps are extensions, and the projections and the
    constants of the bound were derived for this library. It departs from the paper in three ways:

    - The l1/l2 mirror map is ``kappa radius**(2 - p) / p * sum(norm(w_i)**p)``. The paper's lacks
      the power of the radius, so its printed bound holds only for a radius of 1.
    - Its exponent q is at least 1, because the paper's is not strongly convex for two classes.
    - The "prior" geometry has a radius for each class, which equals the paper's score weights and
      weighted norm. Any positive priors are valid, where the paper wants them nearly known.

    References
    ----------
    "Multi-Class Classification: Mirror Descent Approach", arXiv:1607.00076.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skautkc import MirrorDescentClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> model = MirrorDescentClassifier(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.93
    True
    """

    __module__ = "skautkc.linear_model"
    _predicts_best_score = True

    n_steps_: int
    max_norm_: float
    priors_: np.ndarray | None
    _record: Record
    _seed: int
    _first_step: float
    _seen_rows: np.ndarray | None
    # X, y and the weights of a stream that is still too short to standardise by.
    _first_rows: list[np.ndarray] | None
    _added: Added | None

    def __init__(
        self,
        *,
        geometry: str = "euclidean",
        radius: float | str = "auto",
        k: int = 1,
        priors: ArrayLike | None = None,
        sampling: str = "replacement",
        step_scale: float = 1.0,
        max_epochs: int | str = "auto",
        kernel: str | None = None,
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 1.0,
        fit_intercept: bool = True,
        intercept_scaling: float | str = "auto",
        standardize: bool | str = "auto",
        class_weight: dict[Hashable, float] | str | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.geometry = geometry
        self.radius = radius
        self.k = k
        self.priors = priors
        self.sampling = sampling
        self.step_scale = step_scale
        self.max_epochs = max_epochs
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.standardize = standardize
        self.class_weight = class_weight
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.kernel != "chi2"
        tags.input_tags.positive_only = self.kernel == "chi2"
        return tags

    def fit(self, X: Features, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train a new model. If that fails or is interrupted, the previous one stays.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's loss. Rows with a weight of 0 are left out.

        Returns
        -------
        self
        """
        with self._updating() as draft:
            draft._settings = Settings.check(draft.get_params(deep=False))
            sampling = check_choice(draft.sampling, "sampling", _SAMPLINGS)
            epochs = _EPOCHS if is_auto(draft.max_epochs) else draft.max_epochs
            n_epochs = check_count(epochs, "max_epochs")
            X = draft._validate(X, reset=True)
            draft.classes_, codes = encode_labels(check_labels(y, X.shape[0], "y"))
            n_epochs = 1 if sampling == "single_pass" else n_epochs
            draft._train(X, codes, sample_weight, sampling, n_epochs, is_new=True)
        return self

    def partial_fit(
        self,
        X: Features,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Take one more step on each of these rows, in a random order.

        The first batch settles everything that depends on the data, such as an "auto" radius, so
        it should be typical. A model that standardises keeps its first rows until it has 30, and
        starts again on all of them at each call. Steps shrink as one over the square root of
        their number. Each call also copies the model, so wide models want batches of many rows.
        With a kernel, a row that comes again in a later call can become a second support vector,
        so use `fit` for several epochs.

        Parameters
        ----------
        X, y, sample_weight
            As in :meth:`fit`.
        classes : array-like of shape (n_classes,), default=None
            Every label that will ever occur. Needed on the first call.

        Returns
        -------
        self
        """
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' would differ from batch to batch in partial_fit. Pass "
                "a dict, such as one from sklearn.utils.class_weight.compute_class_weight."
            )
        with self._updating() as draft:
            settings = Settings.check(draft.get_params(deep=False))
            if is_new := not hasattr(draft, "classes_"):
                draft._settings, draft._first_rows = settings, None
            settings.require_same(draft._settings)
            draft.classes_ = partial_fit_classes(classes, None if is_new else draft.classes_)
            X = draft._validate(X, reset=is_new)
            codes = encode_known_labels(check_labels(y, X.shape[0], "y"), draft.classes_)
            given = check_sample_weight(sample_weight, len(codes))
            weights = np.ones(len(codes)) if given is None else given
            if draft._first_rows is not None:
                first_X, first_y, first_weights = draft._first_rows
                X, weights = np.vstack([first_X, as_dense(X)]), np.r_[first_weights, weights]
                codes, is_new = np.r_[find_columns(first_y, draft.classes_), codes], True
            draft._train(X, codes, weights, "single_pass", 1, is_new=is_new)
            if is_new and draft.scale_ is not None and len(codes) < _ROWS_TO_STANDARDIZE:
                draft._first_rows = [np.array(X), draft.classes_[codes], weights]
        return self

    def add_classes(self, labels: ArrayLike) -> Self:
        """Make room for more labels, which `partial_fit` can then learn.

        The old classes keep their scores, and a new one scores 0 until it is trained. Go on with
        rows of the old classes too: `partial_fit` refuses many rows of only the new ones, which
        would make the model forget. The steps stay as short as they have become, so after `fit` a
        new class needs a pass or two over as many rows, and more with "l1l2". In the "prior"
        geometry it gets the median prior. There is no `excess_risk_bound` afterwards.

        Parameters
        ----------
        labels : array-like
            Of the same type as `classes_`. Those that the model has already are skipped.

        Returns
        -------
        self
        """
        with self._updating() as draft:
            check_is_fitted(draft)
            classes = with_added_classes(draft.classes_, labels)
            if len(classes) > len(draft.classes_):
                draft._widen(classes)
        return self

    def excess_risk_bound(self, delta: float | None = None) -> float:
        """Bound how far the model's risk lies above the best one in its set.

        The risk is the mean of each row's weight times its hinge loss, not an error rate. After
        sampling with replacement it is that of the training rows. After a single pass or
        `partial_fit` it is that of the population, provided that the rows were independent
        draws, each seen once, and that the first batch reached the population's limits on a row's
        length and weight, as normalised rows do; otherwise the bound is an estimate. Neither the
        settings nor any preprocessing may have been fitted to those rows. A model of zeros has a
        loss of 1 on every row, so a bound above the mean row weight says little. That is usual
        with ``radius="auto"``, and by orders of magnitude for "l1l2".

        Parameters
        ----------
        delta : float, default=None
            None bounds the expected excess. A number between 0 and 1 gives a bound that holds
            with probability ``1 - delta``.

        Returns
        -------
        bound : float

        Raises
        ------
        ValueError
            If the proof does not cover how the model was trained: after reshuffled epochs,
            `add_classes`, or `partial_fit` on top of sampling with replacement. The population's
            bound also refuses settings that come from the rows, and names what to give instead.

        Notes
        -----
        Let a_t be the step sizes, L be `max_norm_`, R the radius, R_i that of class i, and C the
        number of classes. Let c be the mean row weight, or for the population the largest::

            expected excess <= B = (U**2 + G**2 / 2 * sum(a_t**2)) / sum(a_t)
            excess <= B + c min(2 D, 1 + D) sqrt(2 ln(1 / delta) sum(a_t**2)) / sum(a_t)

                         U**2              G**2                  D
            "euclidean"  C R**2 / 2        (1 + 1/k) (c L)**2    2 R L
            "prior"      sum(R_i**2) / 2   (1 + 1/k) (c L)**2    2 R L
            "l1l2"       kappa R**2 / p    (c L)**2              R L

        Here ``q = max(1, ln C)``, ``p = 1 + 1/q`` and ``kappa = q C**(1/q)``. For n steps, `fit`
        takes ``a = step_scale sqrt(2) U / (G sqrt(n))``. A `step_scale` of 1 gives the smallest
        bound, though not always the best model. In `partial_fit`, n counts the steps to the end of
        the batch, and the average weights each iterate by its step size. The second bound comes
        from the Azuma-Hoeffding inequality, because the paper's has inconsistent units as printed.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from sklearn.preprocessing import normalize
        >>> from skautkc import MirrorDescentClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> model = MirrorDescentClassifier(radius=2, max_epochs=200).fit(normalize(X), y)
        >>> round(model.excess_risk_bound(), 3), round(model.excess_risk_bound(delta=0.05), 3)
        (0.04, 0.134)
        """
        model = self._snapshot()
        check_is_fitted(model)
        if delta is not None:
            delta = check_number(delta, "delta", above=0, below=1)
        return model._record.excess_risk_bound(model._geometry(), model.max_norm_, delta)

    def _train(
        self,
        X: Matrix,
        codes: np.ndarray,
        sample_weight: ArrayLike | None,
        sampling: str,
        n_epochs: int,
        *,
        is_new: bool,
    ) -> None:
        from skautkc.linear_model import _solvers  # late, since a prediction needs no numba

        # Steps that far outgrow the set would cost the lazy average its digits.
        step_scale = check_number(self.step_scale, "step_scale", above=0, at_most=1e6)
        given = training_weights(codes, self.classes_, sample_weight, self.class_weight)
        weights = np.ones(len(codes)) if given is None else given
        kept = np.flatnonzero(weights)
        rows, codes, weights = Rows(X, kept), codes[kept], weights[kept]
        check_magnitude(rows)
        if is_new:
            self._forget(rows)
        elif self._added is not None:
            self._added = self._added.with_rows(self.classes_, codes, weights)
        self._seen_rows = sketch_rows(X, self._seen_rows)
        rows = Rows(X, kept, self.mean_, self.scale_)
        sampler = _solvers.Sampler(weights, self._record.needs_each_row_once(sampling))
        max_weight = float(sampler.step_weights.max())
        if is_new:
            self._settle(rows, codes, weights, max_weight)
        else:
            longest = self._longest(squared_lengths(rows, self._kernel()))
            self.max_norm_ = max(self.max_norm_, longest)

        draws = sampler.draw(sampling, n_epochs, np.random.default_rng([self._seed, self.n_steps_]))
        n_steps, earlier_sum = n_epochs * len(rows), self._record.step_sum
        self.max_epochs_ = n_epochs
        self.n_steps_ += n_steps
        self.step_size_ = step = step_scale * self._first_step / math.sqrt(self.n_steps_)
        self._record = self._record.with_run(n_steps, step, max_weight, sampling)
        if not 0 < (step_sum := self._record.step_sum) < math.inf:
            raise _solvers.overflow_error()

        geometry = self._geometry()
        rates = sampler.step_weights * (step * geometry.dual_rate)
        problem = _solvers.Problem(rows, codes, rates, draws, self.intercept_scaling_, geometry)
        with np.errstate(over="ignore", invalid="ignore"):  # The result is checked.
            self._add_run(problem, earlier_sum / step_sum, step / step_sum)

    def _forget(self, rows: Rows) -> None:
        """Drop any earlier training, and choose the space to train in."""
        settings = self._settings
        self.mean_ = self.scale_ = self._seen_rows = self._first_rows = self._added = None
        if standardizes := settings.standardizes(rows.is_sparse):
            mean, self.scale_ = measure_columns(rows)
            self.mean_ = mean if settings.fit_intercept and settings.kernel != "chi2" else 0 * mean
        self._record = Record(remedies=settings.remedies(self.class_weight, standardizes))
        self._clear_weights(rows)

    def _settle(self, X: Rows, codes: np.ndarray, weights: np.ndarray, max_weight: float) -> None:
        """Choose the values that depend on the data."""
        settings, n_classes = self._settings, len(self.classes_)
        self.k_ = min(settings.k, n_classes - 1)
        self.priors_ = settings.choose_priors(codes, weights, n_classes)
        self.gamma_ = settings.choose_gamma(X)
        squares = squared_lengths(X, self._kernel())
        # The median length of the rows that have one, which a few outliers cannot move.
        typical = math.sqrt(np.median(squares[squares > 0])) if squares.any() else 1.0
        self.intercept_scaling_ = settings.choose_intercept_scaling(typical)
        self.max_norm_ = self._longest(squares)
        longest = self.max_norm_ or 1.0
        self.radius_ = settings.choose_radius(typical, longest, n_classes)
        # Later batches leave this alone, because the proof needs steps that are fixed in advance.
        self._first_step = self._geometry().step_size(longest, max_weight)
        self._seed = int(np.random.RandomState(draw_seed(self.random_state)).randint(2**31 - 1))
        self.n_steps_ = 0

    def _widen(self, classes: np.ndarray) -> None:
        places = find_columns(self.classes_, classes)
        labels = np.delete(classes, places)
        if self._added is not None and not self._added.n_old_rows:
            labels = np.union1d(labels, self._added.labels)
        # More rows are harmless as the steps shrink.
        self._added = Added(labels, harmless_rows=max(2.0, math.sqrt(self.n_steps_) / 20))
        self.classes_, self.k_ = classes, min(self._settings.k, len(classes) - 1)
        if self.priors_ is not None:
            priors = np.full(len(classes), np.median(self.priors_))
            priors[places] = self.priors_
            self.priors_ = priors / priors.sum()
        self._record = replace(self._record, step_sum=0.0, step_norm=0.0, restarted=True)
        self._widen_weights(places, self._geometry())

    def _longest(self, squared_lengths: np.ndarray) -> float:
        return math.hypot(math.sqrt(squared_lengths.max()), self.intercept_scaling_)

    def _geometry(self) -> Geometry:
        name = self._settings.geometry
        return Geometry(name, self.radius_, len(self.classes_), self.k_, self.priors_)

    def _upgraded(self, state: dict[str, object]) -> dict[str, object]:
        return upgrade_mirror_descent(state)

    def _export_attributes(self, attributes: dict[str, object]) -> dict[str, object]:
        names = [name for name in _STORED_AS_DICTS if attributes.get(name) is not None]
        return attributes | {name: asdict(getattr(self, name)) for name in names}

    def _import_attributes(self, attributes: dict[str, object]) -> dict[str, object]:
        for name, kind in _STORED_AS_DICTS.items():
            if isinstance(fields := attributes.get(name), dict):
                attributes[name] = kind(**fields)
        if isinstance(coef := attributes.get("coef_"), np.ndarray):
            # A saved model has C order, which every call on sparse rows would have to undo.
            attributes["coef_"] = np.asfortranarray(coef)
        return attributes
