"""Any scikit-learn classifier as a member."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from skautkc._validation import find_columns
from skautkc.ensemble._features import Features, narrow
from skautkc.ensemble._member import Device, Member, Model, Task, spread_over_classes
from skautkc.metrics._response import class_scores, usable_method

_MAX_DENSE_COLUMNS = 1000


@dataclass(frozen=True, repr=False)
class UsersModel(Model):
    """`columns` has the position among the ensemble's classes of each of the classifier's."""

    classifier: BaseEstimator
    columns: np.ndarray
    n_classes: int

    def scores(self, features: Features, device: Device) -> np.ndarray:
        X = _matrix(features, self.classifier)
        if hasattr(self.classifier, "predict_proba"):
            proba = class_scores(self.classifier, X, "predict_proba")
        elif hasattr(self.classifier, "decision_function"):
            margins = class_scores(self.classifier, X, usable_method(self.classifier))
            proba = special.softmax(margins, axis=1)
        else:
            proba = self.classifier.predict(X).reshape(-1, 1) == self.classifier.classes_
        if not np.isfinite(proba).all():
            raise ValueError("Its scores have NaN or infinity.")
        return spread_over_classes(proba, self.columns, self.n_classes)


@dataclass(frozen=True)
class UsersMember(Member):
    model_type = UsersModel
    classifier: BaseEstimator

    def fit(self, task: Task, seed: int) -> UsersModel:
        classifier = clone(self.classifier)
        unseeded = [
            name
            for name, value in classifier.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        ]
        classifier.set_params(**dict.fromkeys(unseeded, seed))
        weights = {} if task.sample_weight is None else {_weight_name(classifier): task.weights}
        classifier.fit(_matrix(task.features, classifier), task.classes[task.codes], **weights)
        return UsersModel(
            classifier, find_columns(np.asarray(classifier.classes_), task.classes), task.n_classes
        )


def _weight_name(classifier: BaseEstimator) -> str:
    if isinstance(classifier, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, last = classifier.steps[-1]
        return f"{name}__{_weight_name(last)}"
    return "sample_weight"


def _matrix(features: Features, classifier: BaseEstimator) -> np.ndarray | sparse.csr_array:
    """Numbers in their own units, flags for their gaps, embeddings, categories and n-grams."""
    table = features.table
    numbers = np.where(np.isnan(table.numbers), features.medians, table.numbers)
    dense = np.hstack([numbers, features.dense[:, numbers.shape[1] :], table.embeddings])
    rest = sparse.hstack([features.one_hot, table.sparse], format="csr")
    if rest.shape[1] > _MAX_DENSE_COLUMNS and get_tags(classifier).input_tags.sparse:
        return narrow(sparse.hstack([sparse.csr_array(dense), rest], format="csr"))
    return np.hstack([dense, rest.toarray()])
