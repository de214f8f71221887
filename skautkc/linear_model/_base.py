"""The averaged model: scoring rows with it, adding a run to it, and giving it more classes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from skautkc._state import Classifier
from skautkc._validation import as_array
from skautkc.linear_model._bound import Geometry
from skautkc.linear_model._rows import Kernel, Matrix, Rows, tiles
from skautkc.linear_model._settings import Settings

if TYPE_CHECKING:
    from skautkc.linear_model._solvers import Problem

Features: TypeAlias = ArrayLike | sparse.sparray | sparse.spmatrix


class AveragedModel(Classifier):
    """The mean of the iterates, and the dual rows of the last one, from which training goes on.

    `coef_` and `intercept_` apply to X as it is given, and all else to the standardised columns.
    """

    classes_: np.ndarray
    coef_: np.ndarray
    intercept_: np.ndarray
    dual_coef_: np.ndarray
    support_vectors_: Matrix
    mean_: np.ndarray | None
    scale_: np.ndarray | None
    gamma_: float | None
    intercept_scaling_: float
    _settings: Settings
    _revision: int = 0

    def decision_function(self, X: Features) -> np.ndarray:
        """Score each class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        scores : ndarray of shape (n_samples, n_classes)
            With two classes the shape is (n_samples,), and the second is predicted above 0.
        """
        model = self._snapshot()
        X = model._validate(X, reset=False)
        scores = np.empty((X.shape[0], len(model.intercept_)))
        for rows, block_scores in model._score_blocks(X):
            scores[rows] = block_scores
        return scores[:, 0] if len(model.classes_) == 2 else scores

    def predict(self, X: Features) -> np.ndarray:
        """Predict the class with the best score.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        model = self._snapshot()
        X = model._validate(X, reset=False)
        best = np.empty(X.shape[0], np.intp)
        for rows, scores in model._score_blocks(X):
            best[rows] = scores[:, 0] > 0 if len(model.classes_) == 2 else scores.argmax(axis=1)
        return model.classes_[best]

    def _validate(self, X: Features, *, reset: bool) -> Matrix:
        if not reset:
            check_is_fitted(self)
        if hasattr(type(X), "detach"):  # a tensor, which may be on a GPU
            X = as_array(X)
        is_chi2 = self._settings.kernel == "chi2"
        if is_chi2 and sparse.issparse(X):
            raise ValueError("kernel='chi2' cannot take sparse input. Pass X.toarray().")
        # "numeric" keeps the type of X, so that only blocks of it are ever converted.
        rows = validate_data(self, X, accept_sparse="csr", dtype="numeric", reset=reset)
        if rows.dtype == object:  # "numeric" lets a list with a None through.
            rows = check_array(rows, dtype=np.float64, estimator=self, input_name="X")
        if is_chi2:
            check_non_negative(rows, "kernel='chi2'")
        return rows

    def _kernel(self) -> Kernel | None:
        if (metric := self._settings.kernel) is None:
            return None
        return Kernel(metric, self.gamma_, self._settings.degree, self._settings.coef0)

    def _score_blocks(self, X: Matrix) -> Iterator[tuple[slice, np.ndarray]]:
        kernel = None if hasattr(self, "coef_") else self._kernel()
        rows = Rows(X) if kernel is None else Rows(X, None, self.mean_, self.scale_)
        for part in tiles(len(rows), max(rows.width, len(self.intercept_))):
            block = rows[part]
            with np.errstate(over="ignore", invalid="ignore"):
                if kernel is None:
                    scores = block.read() @ self.coef_.T
                else:
                    scores = np.zeros((len(block), len(self.intercept_)))
                    kernel.add_scores(scores.T, self.dual_coef_, Rows(self.support_vectors_), block)
            if not np.isfinite(scores).all():
                raise ValueError(
                    "X has values so large that the scores overflow. Scale it like the training "
                    "rows."
                )
            yield part, scores + self.intercept_

    def _clear_weights(self, rows: Rows) -> None:
        for name in ("coef_", "dual_coef_", "support_vectors_", "_squared_norms"):
            self.__dict__.pop(name, None)
        self._dual = np.zeros((len(self.classes_), 0))
        if self._settings.kernel is not None:
            self.support_vectors_, self._squared_norms = rows[:0].read(), np.zeros(len(self._dual))

    def _add_run(self, problem: "Problem", old_share: float, step_share: float) -> None:
        """In the new average, the model so far and each new iterate have these shares."""
        from skautkc.linear_model import _solvers  # late, since a prediction needs no numba

        if (kernel := self._kernel()) is None:
            added, self._dual, _ = _solvers.solve_linear(problem, self._dual)
        else:
            (added, self._dual, self._squared_norms), self.support_vectors_ = _solvers.solve_kernel(
                problem, kernel, self.support_vectors_, self._dual, self._squared_norms
            )
        added *= step_share
        if len(added) == 2:  # Two classes keep only their difference.
            added = added[1:] - added[:1]
        if kernel is None:
            coef, intercept = self._unscaled(added[:, :-1], added[:, -1] * problem.constant)
            if old_share:
                coef += old_share * self.coef_
                intercept += old_share * self.intercept_
            self.coef_, self.intercept_ = coef, intercept
        else:
            if old_share:
                added[:, : self.dual_coef_.shape[1]] += old_share * self.dual_coef_
            self.dual_coef_, self.intercept_ = added, problem.constant**2 * added.sum(axis=1)
            if kernel.metric == "linear":
                coef = added @ self.support_vectors_
                self.coef_, self.intercept_ = self._unscaled(coef, self.intercept_)
        self._revision += 1

    def _unscaled(self, coef: np.ndarray, intercept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights that score X as these score the standardised columns."""
        # In Fortran order, a sparse matrix multiplies coef_.T without copying it.
        coef = np.asfortranarray(coef)
        if self.scale_ is None:
            return coef, intercept
        coef = coef / self.scale_
        return coef, intercept - coef @ self.mean_

    def _widen_weights(self, places: np.ndarray, geometry: Geometry) -> None:
        """The old classes go to `places` among those of `geometry`. The new ones start at zero."""

        def spread(rows: np.ndarray) -> np.ndarray:
            wide = np.zeros((len(geometry.radii), *rows.shape[1:]), order="F")
            wide[places] = np.concatenate([-rows, rows]) / 2 if len(rows) == 1 else rows
            return wide

        for name in {"coef_", "intercept_", "dual_coef_"} & vars(self).keys():
            setattr(self, name, spread(getattr(self, name)))
        if (kernel := self._kernel()) is None:
            coef, intercept = self.coef_, self.intercept_
            if self.scale_ is not None:
                coef, intercept = coef * self.scale_, intercept + coef @ self.mean_
            average = inner = np.column_stack([coef, intercept / (self.intercept_scaling_ or 1)])
        else:
            average, vectors = self.dual_coef_, Rows(self.support_vectors_)
            inner = np.outer(average.sum(axis=1), np.full(len(vectors), self.intercept_scaling_**2))
            kernel.add_scores(inner, average, vectors, vectors)
        # Training goes on from the average, because the last iterate is much noisier.
        norms = np.sqrt(np.einsum("ij,ij->i", average, inner).clip(min=0))
        dual_norms = (norms / geometry.radii) ** (1 / geometry.q) if geometry.is_shared else norms
        self._dual = average * (dual_norms / np.where(norms > 0, norms, 1))[:, None]
        if kernel is not None:
            self._squared_norms = dual_norms**2
        self._revision += 1


@dataclass(frozen=True)
class Added:
    """The latest new classes, and the rows of either kind that came after them."""

    labels: np.ndarray
    harmless_rows: float  # For each new class, with no old row beside them.
    n_new_rows: float = 0.0
    n_old_rows: float = 0.0

    def with_rows(self, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> Self:
        """Count a batch, or refuse it if the new classes would take over the old ones' rows."""
        is_new = np.isin(classes, self.labels)
        rows = np.bincount(is_new[codes], weights / weights.mean(), minlength=2)
        n_old, n_new = self.n_old_rows + float(rows[0]), self.n_new_rows + float(rows[1])
        per_old_row = max(2, 10 * is_new.sum() / (~is_new).sum())  # A new class may be frequent.
        if n_new > self.harmless_rows * is_new.sum() + per_old_row * n_old:
            raise ValueError(
                f"Since add_classes, that would make {n_new:.0f} rows of the new classes and only "
                f"{n_old:.0f} of the old ones, which the model would forget. Mix the new rows with "
                "old ones, in about the shares that you expect later, or fit again."
            )
        return replace(self, n_new_rows=n_new, n_old_rows=n_old)
