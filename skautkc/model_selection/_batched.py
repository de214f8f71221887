"""A grid search whose candidates train together."""

import copy
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags, indexable
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from skautkc._warn import warn_user
from skautkc.model_selection._scoring import Fold, Result, Subset, Task, report_failures, tabulate


class BatchedGridSearchCV(GridSearchCV):
    """`GridSearchCV` for an `AUTKCClassifier`, or a Pipeline that ends in one, at a lower cost.

    It has the same parameters and fitted attributes, and with a fixed `random_state` it gives the
    same scores, up to rounding. Candidates that differ only in `k`, `loss`, `loss_params`,
    `cross_entropy_epochs`, `cross_entropy_weight`, `lr` and `weight_decay` train together, as one
    more axis of the weights, and those with the same rate and decay share their warm-up. Other
    parameters split the grid into groups. Each fold is encoded once.

    Candidates with your own module or loss, callbacks, early stopping, `checkpoint_dir`, an
    optimizer class, float16 or `compile` are fitted one by one, with one warning. So are all, if
    `fit` gets an argument other than `groups` and the classifier's `sample_weight`, and with a
    subclass of Pipeline, a precomputed kernel or `set_callbacks`.

    A candidate that diverges gets `error_score`, and leaves the others untouched. Groups are cut
    to fit the device's memory, and run through joblib. ``verbose=1`` shows a progress bar. In
    `cv_results_`, a candidate's fit time is its share of its group's.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skautkc import AUTKCClassifier, make_autkc_scorer
    >>> from skautkc.model_selection import BatchedGridSearchCV
    >>> model = AUTKCClassifier(hidden_layer_sizes=(), max_epochs=3, random_state=0)
    >>> grid = {"k": [3, 5], "lr": [1e-4, 0.03]}
    >>> search = BatchedGridSearchCV(model, grid, scoring=make_autkc_scorer(k=3), cv=2)
    >>> search.fit(*load_digits(return_X_y=True)).best_params_["lr"]
    0.03
    """

    __module__ = "skautkc.model_selection"

    def fit(self, X: object, y: ArrayLike | None = None, **params: object) -> Self:
        """Fit and score every candidate on every fold, then refit the best on all the rows.

        Parameters
        ----------
        X : array-like
            Whatever the estimator takes.
        y : array-like of shape (n_samples,)
        **params
            As in `GridSearchCV`: `groups` goes to the splitter, and `sample_weight` to the
            estimator and the scorer.

        Returns
        -------
        self
        """
        # Not at the top: a worker of `gpu_workers` must choose its GPU before torch looks for one.
        from skautkc.model_selection._tasks import Candidate, make_tasks

        fit_params, score_params, split_params = self._route(params)
        grid = list(ParameterGrid(self.param_grid))
        candidates = [Candidate(place, self.estimator, one) for place, one in enumerate(grid)]
        common = self._obstacle_to_any_batch([one.estimator for one in candidates])
        single = {one: why for one in candidates if (why := common or one.obstacle(fit_params))}
        if single:
            warn_user(
                f"{len(single)} of {len(grid)} candidates cannot be batched, because of "
                f"{' and '.join(dict.fromkeys(single.values()))}, so they are fitted one by one."
            )
        batched = [one for one in candidates if one not in single]
        if not batched or y is None:
            return super().fit(X, y, **params)

        if not (self.error_score == "raise" or isinstance(self.error_score, Real)):
            raise ValueError(f"error_score must be 'raise' or a number, got {self.error_score!r}.")
        self._check_refit(self._scorer_names())
        X, labels = indexable(X, y)
        splits = list(check_cv(self.cv, labels, classifier=True).split(X, labels, **split_params))
        if not splits:
            raise ValueError("cv gave no split. An iterator of splits can be used only once.")
        scorer = check_scoring(self.estimator, self.scoring, raise_exc=self.error_score == "raise")
        parts = ["test", "train"] if self.return_train_score else ["test"]
        n_workers = math.ceil(effective_n_jobs(self.n_jobs) / len(splits))

        def tasks() -> Iterator[Task]:  # lazily, so that few folds are in memory at once
            to_fit, to_score = Subset(X, labels, fit_params), Subset(X, labels, score_params)
            for number, (train, test) in enumerate(splits):
                scored = dict(zip(parts, map(to_score.take, (test, train)), strict=False))
                fold = Fold(number, scorer, scored, self.error_score)
                yield from make_tasks(batched, single, fold, to_fit.take(train), n_workers)

        results = self._run(tasks(), n_fits=len(grid) * len(splits))
        report_failures(results, self.error_score)

        scored = [result.scores["test"] for result in results if "test" in result.scores]
        names = self._scorer_names() or next((list(s) for s in scored if isinstance(s, dict)), [])
        self._check_refit(names)
        self.cv_results_ = tabulate(grid, results, names or ["score"], parts, self.error_score)
        self.n_splits_, self.multimetric_, self.scorer_ = len(splits), bool(names), self._scorers()
        if self.refit or not names:
            self._choose_best(self.refit if names else "score")
        if self.refit:
            start = time.perf_counter()
            best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
            self.best_estimator_ = best.fit(X, labels, **fit_params)
            self.refit_time_ = time.perf_counter() - start
            self.__dict__.pop("feature_names_in_", None)
            if hasattr(best, "feature_names_in_"):
                self.feature_names_in_ = best.feature_names_in_
        return self

    def _obstacle_to_any_batch(self, estimators: Sequence[BaseEstimator]) -> str | None:
        """What needs scikit-learn's own way to split the rows or to call `fit`."""
        if any(isinstance(one, Pipeline) and type(one) is not Pipeline for one in estimators):
            return "a subclass of Pipeline"
        if any(get_tags(one).input_tags.pairwise for one in estimators):
            return "a precomputed kernel"
        if any(map(_has_callbacks, [self, *estimators])):
            return "set_callbacks"
        return None

    def _route(self, params: Mapping[str, object]) -> list[Mapping[str, object]]:
        """The arguments for the estimator, for the scorer and for the splitter."""
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **params)
            return [routed.estimator.fit, routed.scorer.score, routed.splitter.split]
        weights = params.get("sample_weight")
        return [
            {name: value for name, value in params.items() if name != "groups"},
            {} if weights is None else {"sample_weight": weights},
            {"groups": params.get("groups")},
        ]

    def _run(self, tasks: Iterator[Task], n_fits: int) -> list[Result]:
        try:
            parallel = Parallel(self.n_jobs, pre_dispatch=self.pre_dispatch, return_as="generator")
        except ValueError:  # The multiprocessing backend gives its results only at the end.
            parallel = Parallel(self.n_jobs, pre_dispatch=self.pre_dispatch)
        results: list[Result] = []
        with tqdm(total=n_fits, unit="fit", disable=not self.verbose) as bar:
            for finished in parallel(delayed(task)() for task in tasks):
                results += finished
                bar.update(len(finished))
        return results

    def _scorer_names(self) -> list[str]:
        return list(self.scoring) if isinstance(self.scoring, list | tuple | set | dict) else []

    def _scorers(self) -> object:
        if not (names := self._scorer_names()):
            return check_scoring(self.estimator, self.scoring)
        given = self.scoring if isinstance(self.scoring, dict) else {name: name for name in names}
        return {name: check_scoring(self.estimator, one) for name, one in given.items()}

    def _check_refit(self, names: Sequence[str]) -> None:
        if names and not (self.refit is False or callable(self.refit) or self.refit in names):
            raise ValueError(
                f"With several scores, refit must be False, a function, or one of {names}; got "
                f"{self.refit!r}."
            )

    def _choose_best(self, metric: object) -> None:
        if callable(self.refit):
            best, n_candidates = self.refit(self.cv_results_), len(self.cv_results_["params"])
            if not (isinstance(best, Integral) and 0 <= int(best) < n_candidates):
                raise ValueError(f"refit must return the index of a candidate, got {best!r}.")
        else:
            best = np.argmin(self.cv_results_[f"rank_test_{metric}"])  # type: ignore[arg-type]
            self.best_score_ = self.cv_results_[f"mean_test_{metric}"][best]
        self.best_index_, self.best_params_ = best, self.cv_results_["params"][best]


def _has_callbacks(estimator: BaseEstimator) -> bool:
    """scikit-learn has no public way to read them, so this looks for what clearing them takes."""
    if not hasattr(estimator, "set_callbacks"):
        return False
    return vars(copy.copy(estimator).set_callbacks()).keys() != vars(estimator).keys()
