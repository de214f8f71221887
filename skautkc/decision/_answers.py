"""What each row could be answered with, and the rules that choose an answer or refuse one."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline

from skautkc._codebook import Codebook
from skautkc._ranking import Inputs, final_estimator
from skautkc._validation import find_columns

# Below this probability, an answer is more likely wrong than right.
EVEN_ODDS = 0.5
# A class that is impossible counts as this far below the best, in calibrated logits.
_LONGEST_LEAD = 50.0
# How far a number may lie outside the range of the labelled rows, in widths of that range.
_FAMILIAR_WIDTHS = 10


@dataclass(frozen=True)
class Candidates:
    """For each row, its likeliest code at each level, and how familiar the row is."""

    codes: np.ndarray
    """Positions in `Tree.labels`, of shape (n_rows, n_levels), broadest first; -1 for none."""
    chances: np.ndarray
    """Their probabilities, each summed over the classes under the code; 0 for none."""
    predicted: np.ndarray
    """The position of the label from `predict`, or -1."""
    confidence: np.ndarray
    """That label's own probability."""
    familiarity: np.ndarray
    """Of shape (n_rows, 2): the best logit's lead, less for unknown terms, and the logit itself."""
    is_unread: np.ndarray
    """Whether the row's texts are all empty or unknown."""

    @classmethod
    def join(cls, blocks: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(b, f.name) for b in blocks]) for f in fields(cls)))

    def is_unfamiliar(
        self, least_familiarity: np.ndarray, is_sure: np.ndarray | bool
    ) -> np.ndarray:
        """A row that is sure enough for an answer must also have the lead of such rows."""
        (lead, best), (least_lead, least_if_sure, least_best) = (
            self.familiarity.T,
            least_familiarity,
        )
        return (lead < np.where(is_sure, least_if_sure, least_lead)) | (best < least_best)

    def without_refused(self, least_familiarity: np.ndarray) -> Self:
        """With no chance left for the rows that are never answered."""
        is_kept = ~(self.is_unread | self.is_unfamiliar(least_familiarity, True))
        chances, confidence = self.chances * is_kept[:, None], self.confidence * is_kept
        return replace(self, chances=chances, confidence=confidence)

    def without_codes(self, is_barred: np.ndarray) -> Self:
        return replace(self, chances=self.chances * ~is_barred[self.codes])

    def without_leaves(self, tree: "Tree") -> Self:
        return replace(self.without_codes(tree.is_leaf), confidence=0 * self.confidence)

    def answers(self, threshold: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's level, code and probability. The level is 0 where there is no answer."""
        levels = deepest_level(self.chances, threshold)
        cells = np.arange(len(levels)), levels - 1
        return levels, self.codes[cells], self.chances[cells]


class Tree:
    """The codes that can be answers: those of a codebook, or without one just the classes."""

    def __init__(self, classes: np.ndarray, codebook: Codebook | None) -> None:
        self.codebook, self.labels = codebook, classes if codebook is None else codebook.labels
        n_codes = len(self.labels)
        if codebook is None:
            self.positions, self.is_leaf = np.arange(n_codes), np.ones(n_codes, bool)
            self.paths = self.positions[:, None]
        else:
            self.positions, self.is_leaf = codebook._positions(classes), codebook._is_leaf()
            self.paths = codebook._paths(np.arange(n_codes))
            self._ancestry = codebook._ancestry(classes, own=True).T.tocsr().astype(np.float64)
        self.depth = self.paths.shape[1]
        self._levels = (self.paths >= 0).sum(axis=1)

    def candidates(
        self,
        probabilities: np.ndarray,
        predicted: np.ndarray,
        familiarity: np.ndarray,
        is_unread: np.ndarray,
    ) -> Candidates:
        """`probabilities` has a column for each class, and `predicted` holds such columns."""
        is_known = predicted >= 0
        confidence = probabilities[np.arange(len(predicted)), predicted] * is_known
        predicted = np.where(is_known, self.positions[predicted], -1)
        codes, chances = predicted[:, None], confidence[:, None]
        if self.depth > 1:
            sums = self._ancestry @ probabilities.T
            found, rows = np.nonzero(sums >= EVEN_ODDS)
            # `predict` can depart from the scores, and a leaf is only ever its label.
            is_kept = ~self.is_leaf[found] | (found == predicted[rows])
            found, rows = found[is_kept], rows[is_kept]
            codes = np.full((len(predicted), self.depth), -1)
            chances = np.zeros(codes.shape)
            cells = rows, self._levels[found] - 1
            codes[cells], chances[cells] = found, sums[found, rows].clip(max=1)
        return Candidates(codes, chances, predicted, confidence, familiarity, is_unread)

    def is_right(self, candidates: Candidates, truth: np.ndarray) -> np.ndarray:
        """Whether each candidate is the true code or above it. `truth` is -1 for no known code."""
        return (candidates.codes == self.paths[truth]) & (truth >= 0)[:, None]

    def outcomes(
        self, candidates: Candidates, truth: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Chances, and whether each answer is right: of `accept`, and of `decide` if it differs."""
        is_exact = (candidates.predicted == truth) & (truth >= 0)
        detailed = candidates.confidence[:, None], is_exact[:, None]
        return [detailed, (candidates.chances, self.is_right(candidates, truth))][: self.depth]

    def left_out_by(self, listed: np.ndarray) -> np.ndarray:
        """A mask of the inner codes that a list leaves out, if it names any that is no class."""
        is_broader = ~self.is_leaf
        is_broader[self.positions] = False
        is_listed = np.isin(np.arange(len(self.labels)), find_columns(listed, self.labels))
        return ~self.is_leaf & ~is_listed & (is_listed & is_broader).any()


def deepest_level(chances: np.ndarray, threshold: float) -> np.ndarray:
    """For each row, the last column that reaches the threshold, counted from 1; or 0."""
    return ((chances >= threshold) * np.arange(1, chances.shape[1] + 1)).max(axis=1)


def measure_familiarity(logits: np.ndarray, known: np.ndarray, weighs_terms: bool) -> np.ndarray:
    """An off-topic row may favour one class over its rivals, but rules out little.

    An off-topic text also has more unknown terms, and the two signs catch more than either.
    """
    best = logits.max(axis=1, keepdims=True)
    lead = (best - logits).clip(max=_LONGEST_LEAD).mean(axis=1)
    return np.column_stack([lead * known**2 if weighs_terms else lead, best])


def least_familiarity(held_out: Candidates, target: float, weighs_terms: bool) -> np.ndarray:
    """The least lead of any row and of a sure one, and the least best logit, that are familiar.

    No label is read, so the same rows can still test the promise.
    """
    lead, best = held_out.familiarity.T
    chances = held_out.chances.max(axis=1)
    order = np.argsort(-chances)
    n_sure = np.sum(chances[order].cumsum() >= target * np.arange(1, len(order) + 1))
    # The most that this refuses of the rows that the target should let pass. Off-topic texts that
    # get a sure label look much like the oddest real ones, so texts take the stricter value.
    most_refused = 0.08 if weighs_terms else 0.05
    of_sure_rows = np.quantile(lead[order[: n_sure or None]], most_refused)
    least_if_sure = min(0.625 * np.median(lead), of_sure_rows)
    low, typical = np.quantile(best, [0.01, 0.5])
    return np.array(
        [min(least_if_sure, np.quantile(lead, 0.05)), least_if_sure, low - max(typical - low, 2)]
    )


def familiar_ranges(model: BaseEstimator, X: Inputs) -> dict[str, np.ndarray]:
    """For each column of numbers in X, the values beyond which a row is unfamiliar.

    Scores cannot tell: a number in the wrong unit makes most models surer.
    """
    names, numbers = _numbers(X)
    low, high = (end.reduce(numbers).astype(float) for end in (np.fmin, np.fmax))
    is_used = np.isfinite(low) & np.isfinite(high) & (low < high)
    if kinds := getattr(model, "column_kinds_", None):
        used = [str(name) for name, kind in kinds.items() if kind == "number"]
        is_used &= np.isin(names, used)
    for column in np.flatnonzero(is_used & (low == low.round()) & (high - low >= len(numbers) - 1)):
        values = numbers[:, column]  # Serial numbers go on growing.
        is_used[column] = (values % 1).any() or len(np.unique(values)) < len(values)
    reach = _FAMILIAR_WIDTHS * (high - low)
    return {"names": names[is_used], "low": (low - reach)[is_used], "high": (high + reach)[is_used]}


def is_out_of_range(ranges: dict[str, np.ndarray], X: Inputs) -> np.ndarray | bool:
    if not len(ranges["names"]):
        return False
    names, numbers = _numbers(X)
    columns = find_columns(ranges["names"], names)
    values, is_there = numbers[:, columns[columns >= 0]], columns >= 0
    is_outside = (values < ranges["low"][is_there]) | (values > ranges["high"][is_there])
    return np.asarray(is_outside.any(axis=1))


def _numbers(X: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """The names, or else positions, of the dense columns of numbers in X, and their values."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        names = [name for name, dtype in frame.schema.items() if dtype.is_numeric()]
        columns = [frame.get_column(name).cast(nw.Float64).to_numpy() for name in names]
        return np.array(names, dtype=str), np.reshape(columns, (len(names), len(frame))).T
    if (
        isinstance(X, list | tuple)
        and isinstance(X[0], list | tuple)
        and set(map(type, X[0])) <= {int, float}
    ):
        X = np.array(X, dtype=object)
        X = X.astype(float) if set(map(type, X.flat)) <= {int, float} else None
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "fiu":
        return np.arange(X.shape[1]).astype(str), X
    return np.empty(0, str), np.empty((1, 0))


def known_shares(model: BaseEstimator, X: Inputs, n_rows: int) -> np.ndarray:
    """How much of each row's text the model knows: 0 if it is all empty or unknown.

    It is 1 for a model that reads no text, and scikit-learn's vectorizers tell only 0 from 1.
    """
    shares = list(_known_to_each_reader(model, X))
    return np.max(shares, axis=0) if shares else np.ones(n_rows)


def _known_to_each_reader(part: BaseEstimator, X: Inputs) -> Iterator[np.ndarray]:
    if isinstance(part, FrozenEstimator):
        yield from _known_to_each_reader(part.estimator, X)
    elif hasattr(part, "best_estimator_"):
        yield from _known_to_each_reader(part.best_estimator_, X)
    elif isinstance(part, Pipeline):
        steps = [step for _, step in part.steps if isinstance(step, BaseEstimator)]
        for position, step in enumerate(steps):
            if any(map(_reads_text, [final_estimator(step), *step.get_params().values()])):
                for earlier in steps[:position]:
                    X = earlier.transform(X) if hasattr(earlier, "transform") else X
                yield from _known_to_each_reader(step, X)
                break
    elif isinstance(part, FeatureUnion):
        for _, branch in part.transformer_list:
            yield from _known_to_each_reader(branch, X)
    elif isinstance(part, ColumnTransformer):
        for _, branch, key in part.transformers_:
            if isinstance(key, str | int):  # as a vectorizer needs it
                yield from _known_to_each_reader(branch, _column(X, key))
    elif hasattr(part, "build_analyzer"):  # scikit-learn's vectorizers
        yield np.sign(np.diff(part.transform(X).indptr))
    elif _reads_text(part):
        yield part._encoder.known_shares(X)


def _reads_text(part: object) -> bool:
    return hasattr(part, "build_analyzer") or "text" in getattr(part, "column_kinds_", {}).values()


def _column(X: Inputs, key: str | int) -> Inputs:
    if isinstance(key, str):
        return X[key]
    return X.iloc[:, key] if hasattr(X, "iloc") else np.asarray(X, dtype=object)[:, key]
