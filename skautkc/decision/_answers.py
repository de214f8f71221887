"""What each row could be answered with, and the rules that choose an answer or refuse one."""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion

from skautkc._codebook import Codebook
from skautkc._ranking.estimators import Inputs, as_table, count_fields, input_of_step, steps_of
from skautkc._ranking.labels import match_labels
from skautkc._ranking.ranks import check_same_length
from skautkc._validation import find_columns

# The chances of each row's possible answers, and whether each is right: two arrays of shape
# (n_rows, n_levels). A row gets the last that reaches the threshold.
Outcomes = tuple[np.ndarray, np.ndarray]

# Below this probability, an answer is more likely wrong than right.
EVEN_ODDS = 0.5
# A class that is impossible counts as this far below the best, in calibrated logits.
_LONGEST_LEAD = 50.0
# How far a number may lie outside the range of the labelled rows, in widths of that range.
_FAMILIAR_WIDTHS = 10
_NUMBERS = (int, float, np.number)


class Candidates(NamedTuple):
    """For each row, its likeliest code at each level, and how familiar the row is."""

    codes: np.ndarray
    """Positions in `Tree.labels`, of shape (n_rows, n_levels), broadest first; -1 for none."""
    chances: np.ndarray
    """Their probabilities, each summed over the classes under the code; 0 for none."""
    best_chance: np.ndarray
    """The highest of those, before any rule or `allowed` took one away."""
    predicted: np.ndarray
    """The position of the label from `predict`, or -1."""
    confidence: np.ndarray
    """That label's own probability."""
    familiarity: np.ndarray
    """Of shape (n_rows, 2): the best logit's lead, less for unknown terms, and the logit itself."""
    is_unread: np.ndarray
    """Whether the row's texts are all empty or unknown."""

    @classmethod
    def join(cls, blocks: list["Candidates"]) -> Self:
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))

    def is_unfamiliar(self, least_familiarity: np.ndarray, threshold: float) -> np.ndarray:
        """A row that is sure enough for an answer must also have the lead of such rows."""
        lead, best = self.familiarity.T
        least_lead, least_if_sure, least_best = least_familiarity
        needed_lead = np.where(self.best_chance >= threshold, least_if_sure, least_lead)
        return self.is_unread | (lead < needed_lead) | (best < least_best)

    def without_refused(self, least_familiarity: np.ndarray) -> Self:
        """With no chance left for the rows that are never answered."""
        kept = ~self.is_unfamiliar(least_familiarity, threshold=0)
        chances, confidence = self.chances * kept[:, None], self.confidence * kept
        return self._replace(chances=chances, confidence=confidence)

    def without_codes(self, is_barred: np.ndarray) -> Self:
        return self._replace(chances=self.chances * ~is_barred[self.codes])

    def without_leaves(self, tree: "Tree") -> Self:
        return self.without_codes(tree.is_leaf)._replace(confidence=0 * self.confidence)

    def answers(self, threshold: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's level, code and probability. The level is 0 where there is no answer."""
        levels = _deepest_level(self.chances, threshold)
        cells = np.arange(len(levels)), levels - 1
        return levels, self.codes[cells], self.chances[cells]

    def shares(self, least_familiarity: np.ndarray, threshold: float) -> tuple[float, float]:
        """The share of rows that are answered, and the share that are unfamiliar or unread."""
        is_unfamiliar = self.is_unfamiliar(least_familiarity, threshold)
        return float(np.mean(self.answers(threshold)[0] > 0)), float(is_unfamiliar.mean())


class Tree:
    """The codes that can be answers: those of a codebook, or without one just the classes."""

    def __init__(self, classes: np.ndarray, codebook: Codebook | None) -> None:
        self.codebook, self.labels = codebook, classes if codebook is None else codebook.labels
        codes = np.arange(len(self.labels))
        self.positions, self.is_leaf, self.paths = codes, codes >= 0, codes[:, None]
        if codebook is not None:
            self.positions, self.is_leaf = codebook._positions(classes), codebook._is_leaf()
            self.paths, self._levels = codebook._paths(codes), codebook._levels
            self._ancestry = codebook._ancestry(classes, own=True).T.tocsr().astype(np.float64)
        self.depth = self.paths.shape[1]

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
        best = chances.max(axis=1)
        return Candidates(codes, chances, best, predicted, confidence, familiarity, is_unread)

    def find(self, y: ArrayLike, n_rows: int) -> np.ndarray:
        """The true labels' positions in `labels`, with -1 for one that is none of them."""
        truth = match_labels(y, self.labels, len(self.labels), allow_all_unseen=True).columns
        check_same_length(len(truth), n_rows, "X")
        return truth

    def outcomes(self, found: Candidates, truth: np.ndarray) -> list[Outcomes]:
        """Those of `accept`, and then those of `decide` if there are broader answers."""
        is_known = (truth >= 0)[:, None]
        detailed = found.confidence[:, None], (found.predicted == truth)[:, None] & is_known
        at_any_level = found.chances, (found.codes == self.paths[truth]) & is_known
        return [detailed, at_any_level] if self.depth > 1 else [detailed]

    def left_out_by(self, listed: np.ndarray) -> np.ndarray:
        """A mask of the inner codes that a list leaves out, if it names any that is no class."""
        is_broader = ~self.is_leaf
        is_broader[self.positions] = False
        is_listed = np.isin(np.arange(len(self.labels)), find_columns(listed, self.labels))
        return ~self.is_leaf & ~is_listed & (is_listed & is_broader).any()


def answered(outcomes: Outcomes, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the rows that get an answer, and whether each of those is right."""
    chances, is_right = outcomes
    levels = _deepest_level(chances, threshold)
    rows = np.flatnonzero(levels)
    return rows, is_right[rows, levels[rows] - 1]


def _deepest_level(chances: np.ndarray, threshold: float) -> np.ndarray:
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
    order = np.argsort(-held_out.best_chance)
    n_sure = np.sum(held_out.best_chance[order].cumsum() >= target * np.arange(1, len(order) + 1))
    # The most that this refuses of the rows that the target should let pass. Off-topic texts that
    # get a sure label look much like the oddest real ones, so texts take the stricter value.
    most_refused = 0.08 if weighs_terms else 0.05
    of_sure_rows = np.quantile(lead[order[: n_sure or None]], most_refused)
    least_if_sure = min(0.625 * np.median(lead), of_sure_rows)
    low, typical = np.quantile(best, [0.01, 0.5])
    least_lead = min(least_if_sure, np.quantile(lead, 0.05))
    return np.array([least_lead, least_if_sure, low - max(typical - low, 2)])


def familiar_ranges(model: BaseEstimator, X: Inputs) -> dict[str, np.ndarray]:
    """For each column of numbers in X, the values beyond which a row is unfamiliar.

    Scores cannot tell: a number in the wrong unit makes most models surer.
    """
    # A rare field of dicts, such as the count of a word, is like a sparse column.
    fields = [field for field, count in count_fields(X).items() if 2 * count >= len(X)]
    names, numbers = _numbers(X, fields)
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


def rows_out_of_range(ranges: dict[str, np.ndarray], X: Inputs) -> np.ndarray:
    """The positions of the rows that have a number outside `familiar_ranges`."""
    if not len(ranges["names"]):
        return np.empty(0, np.int64)
    names, numbers = _numbers(X, ranges["names"].tolist())
    columns = find_columns(ranges["names"], names)
    values, is_there = numbers[:, columns[columns >= 0]], columns >= 0
    is_outside = (values < ranges["low"][is_there]) | (values > ranges["high"][is_there])
    return np.flatnonzero(is_outside.any(axis=1))


def _numbers(X: Inputs, fields: list[Hashable]) -> tuple[np.ndarray, np.ndarray]:
    """The names, or else positions, of X's dense columns, and their cells that are numbers."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        names = [name for name, dtype in frame.schema.items() if dtype.is_numeric()]
        columns = [frame.get_column(name).cast(nw.Float64).to_numpy() for name in names]
        return np.array(names, dtype=str), np.reshape(columns, (len(names), len(frame))).T
    table = as_table(X, fields) if isinstance(X, list | tuple | np.ndarray) else None
    if table is None or table.ndim != 2 or table.dtype.kind not in "fiuO":
        return np.empty(0, str), np.empty((1, 0))
    if table.dtype == object:
        is_number = np.vectorize(lambda cell: isinstance(cell, _NUMBERS), otypes=[bool])
        table = np.where(is_number(table), table, np.nan).astype(float)
    has_fields = len(X) > 0 and isinstance(X[0], Mapping)
    return np.array(fields if has_fields else range(table.shape[1])).astype(str), table


def known_shares(model: BaseEstimator, X: Inputs, n_rows: int) -> np.ndarray:
    """How much of each row's text the model knows: 0 if it is all empty or unknown.

    It is 1 for a model that reads no text, and scikit-learn's vectorizers tell only 0 from 1.
    """
    shares = list(_known_to_each_reader(model, X)) if n_rows else []
    return np.max(shares, axis=0) if shares else np.ones(n_rows)


def _known_to_each_reader(model: BaseEstimator, X: Inputs) -> Iterator[np.ndarray]:
    steps = steps_of(model)
    position = next((at for at, step in enumerate(steps) if _reads_text(step)), None)
    if position is None:
        return
    step, X = steps[position], input_of_step(model, X, position)
    if isinstance(step, FeatureUnion):
        for _, branch in step.transformer_list:
            yield from _known_to_each_reader(branch, X)
    elif isinstance(step, ColumnTransformer):
        for _, branch, key in step.transformers_:
            if isinstance(key, str | int):  # as a vectorizer needs it
                yield from _known_to_each_reader(branch, _column(X, key))
    elif hasattr(step, "build_analyzer"):  # scikit-learn's vectorizers
        yield np.sign(np.diff(step.transform(X).indptr))
    else:
        yield step._encoder.known_shares(X)


def _reads_text(step: object) -> bool:
    if isinstance(step, FeatureUnion | ColumnTransformer):
        return any(map(_reads_text, step.get_params().values()))
    return hasattr(step, "build_analyzer") or "text" in getattr(step, "column_kinds_", {}).values()


def _column(X: Inputs, key: str | int) -> Inputs:
    if isinstance(key, str):
        return X[key]
    return X.iloc[:, key] if hasattr(X, "iloc") else np.asarray(X, dtype=object)[:, key]
