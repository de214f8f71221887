"""Which parts of a row raise each of its best labels."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain, groupby, islice

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags

from skautkc._ranking.estimators import Inputs, Ranker, as_table, count_fields, rereadable, steps_of
from skautkc._validation import as_array, check_count, find_columns, is_auto, plain_labels
from skautkc._warn import warn_user
from skautkc.decision import _parts
from skautkc.decision._parts import Change, Parts
from skautkc.metrics import predict_top_k

Explanation = dict[Hashable, dict[Hashable, float]]

_FEW_ROWS, _FEW_WORDS, _BATCH_VALUES, _BATCH_ROWS = 10, 100, 2**21, 2**14


def explain_ranking(
    estimator: BaseEstimator,
    X: Inputs,
    k: int = 5,
    *,
    n_reasons: int = 5,
    background: Inputs = None,
    text_features: Sequence[Hashable] | str = "auto",
    feature_names: ArrayLike | None = None,
) -> list[Explanation]:
    """For each of a row's `k` best labels, the columns or words that raise it most over the others.

    Each part of the row is left out in turn, and its effect is how much of the label's lead over
    the other labels goes with it. A word is deleted wherever it occurs, a sparse value becomes 0,
    and a column takes the values of `background` or goes missing.

    This shows what the model relies on, not what causes the label, and a changed row may be unlike
    any that it has seen. In a text of over 100 distinct words, only those that matter most within
    short passages are tried in the whole text.

    Parameters
    ----------
    estimator : classifier
        Any fitted scikit-learn classifier, Pipeline or search.
    X : list of str or of dict, frame, array or sparse matrix
        The rows to explain. Each costs a prediction for every word, and up to 32 for every other
        column. A text may have 2,000 distinct words and 100,000 characters.
    k : int, default=5
        How many labels to explain for each row, as from :func:`~skautkc.metrics.predict_top_k`.
    n_reasons : int, default=5
        The most parts to list for a label. Only parts that raise it are listed.
    background : frame or array, default=None
        Typical rows, such as the training rows. A column is left out by giving it the values of up
        to 32 of them in turn. Without them it goes missing, if the estimator takes missing values;
        otherwise the rows of `X` serve. Texts and sparse input need none.
    text_features : list of names or positions, or "auto", default="auto"
        Columns to explain word by word, as ``"column: word"``. "auto" is those that one of our
        classifiers reads as text.
    feature_names : array-like of shape (n_features,), default=None
        Names for the columns of an array or a sparse matrix, in place of their positions.

    Returns
    -------
    list of dict
        For each row, ``{label: {part: effect}}``, with the best label and the largest effect first.
        With a `decision_function`, the lead is the label's score minus the log-sum-exp of the
        others, which for a softmax is its log-odds. Without one, it is the label's probability.

    Examples
    --------
    >>> from sklearn.feature_extraction.text import CountVectorizer
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.pipeline import make_pipeline
    >>> from skautkc.decision import explain_ranking
    >>> texts = ["my card is lost", "my card is late", "my refund is late"]
    >>> model = make_pipeline(CountVectorizer(), LogisticRegression())
    >>> model = model.fit(texts, ["lost", "delivery", "refund"])
    >>> [reasons] = explain_ranking(model, ["Where is my refund?"], k=1, n_reasons=1)
    >>> {label: list(parts) for label, parts in reasons.items()}
    {'refund': ['refund']}
    """
    check_count(n_reasons, "n_reasons")
    X, ranker = rereadable(X), Ranker.usable(estimator)
    labels, _ = predict_top_k(ranker.estimator, X, k, response_method=ranker.method)
    if not len(labels):
        return []
    columns = find_columns(labels.ravel(), ranker.classes).reshape(labels.shape)
    parts = _find_parts(ranker.estimator, X, rereadable(background), text_features, feature_names)
    leads = np.vstack([_leads(ranker, own, columns[rows]) for rows, _, own in ranker.blocks(X)])
    batch_size = int(np.clip(_BATCH_VALUES // (parts.width + len(ranker.classes)), 1, _BATCH_ROWS))

    def try_out(changes: Iterator[Change]) -> Iterator[tuple[list[Change], np.ndarray]]:
        while batch := list(islice(changes, batch_size)):
            yield batch, ranker.scores(parts.apply(batch))

    def changes_of(row: int) -> Iterator[Change]:
        for _, group in groupby(parts.changes(row), lambda change: change.column):
            own = list(group)
            if len(own) > _FEW_WORDS:
                [scores] = ranker.scores(parts.apply([own[0]._replace(word="")]))
                slopes = _slopes(ranker, scores, columns[row])
                own = _promising(own, try_out(own[0].passages()), slopes, 3 * n_reasons)
            yield from own

    def losses() -> Iterator[tuple[Change, np.ndarray]]:
        for batch, scores in try_out(chain.from_iterable(map(changes_of, range(len(labels))))):
            rows = [change.row for change in batch]
            with np.errstate(invalid="ignore"):  # An infinite lead that stays so has no effect.
                lost = leads[rows] - _leads(ranker, scores, columns[rows])
            yield from zip(batch, lost, strict=True)

    explanations: list[Explanation] = [{label: {} for label in plain_labels(own)} for own in labels]
    for row, results in groupby(losses(), lambda pair: pair[0].row):
        explanations[row] = _strongest(labels[row], results, leads[row], n_reasons)
    return explanations


def _promising(
    words: list[Change],
    passages: Iterable[tuple[list[Change], np.ndarray]],
    slopes: np.ndarray,
    count: int,
) -> list[Change]:
    """For each label, the `count` words that do most for it in the scored passages of a text.

    To try every word in the whole text would take time in the square of its length.
    """
    losses: dict[str, list[np.ndarray]] = defaultdict(list)
    for batch, scores in passages:
        for change, lead in zip(batch, scores.clip(-1e30, 1e30) @ slopes, strict=True):
            if not change.word:
                whole = lead
                continue
            losses[change.word.casefold()].append(whole - lead)
    # A word's weight in the whole text seldom grows as fast as its count.
    found = (losses[str(change.word).casefold()] for change in words)
    promise = np.array([sum(loss) / np.sqrt(len(loss)) for loss in found])
    return [words[at] for at in np.unique(np.argsort(-promise, axis=0)[:count])]


def _slopes(ranker: Ranker, scores: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """How the lead of each of the given columns follows each of one row's scores."""
    is_own = np.arange(len(scores))[:, None] == columns
    if not ranker.is_raw:
        return is_own.astype(float)
    return is_own - special.softmax(np.where(is_own, -np.inf, scores.clip(-1e30, 1e30)[:, None]), 0)


def _leads(ranker: Ranker, scores: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """How far each of the given columns is ahead of all the others in its row."""
    leads = np.take_along_axis(scores, columns, axis=1).astype(float)
    if ranker.is_raw:
        for place in range(columns.shape[1]):
            is_own = np.arange(scores.shape[1]) == columns[:, [place]]
            leads[:, place] -= special.logsumexp(np.where(is_own, -np.inf, scores), axis=1)
    return leads


def _strongest(
    labels: np.ndarray, losses: Iterable[tuple[Change, np.ndarray]], leads: np.ndarray, count: int
) -> Explanation:
    by_part: dict[Hashable, list[np.ndarray]] = defaultdict(list)
    for change, loss in losses:
        by_part[change.name].append(loss)
    names, effects = list(by_part), np.array([sum(own) / len(own) for own in by_part.values()])
    # The same row scores a little differently in another batch.
    noise = 1e-5 * np.max(np.abs(leads), where=np.isfinite(leads), initial=0)
    explanation: Explanation = {}
    for label, own in zip(plain_labels(labels), effects.T, strict=True):
        best = np.argsort(-own, kind="stable")[:count]
        explanation[label] = {names[i]: float(own[i]) for i in best if own[i] > noise}
    return explanation


def _find_parts(
    estimator: BaseEstimator,
    X: Inputs,
    background: Inputs,
    text_features: Sequence[Hashable] | str,
    feature_names: ArrayLike | None,
) -> Parts:
    if sparse.issparse(X):
        return _parts.SparseParts(X, _column_names(feature_names, X.shape[1]))
    others = X if background is None else background
    kind: Callable[..., Parts]
    names: Sequence[Hashable]
    if nw.dependencies.is_into_dataframe(X):
        kind, table = _parts.FrameParts, nw.from_native(X, eager_only=True)
        names = table.columns
    elif count_fields(X):
        names = list(count_fields([*X, *others]))  # Either may leave out a field.
        kind, table = _parts.RecordParts, as_table(X, names)
    else:
        kind, table = _parts.ArrayParts, as_table(X)
        if table.ndim == 1 and any(isinstance(text, str) for text in table):
            return _parts.TextParts(X)
        if table.ndim != 2:
            raise ValueError(
                f"explain_ranking takes texts or a table with a column for each feature, but X has "
                f"shape {table.shape}. It cannot explain images."
            )
        names = _column_names(feature_names, table.shape[1])
    texts = _text_columns(estimator, text_features, names)
    is_compared = len(texts) < len(names) and _needs_donors(estimator, background, len(table))
    return kind(table, names, texts, others if is_compared else None)


def _needs_donors(estimator: BaseEstimator, background: Inputs, n_rows: int) -> bool:
    """Whether columns are left out by taking other rows' values, as opposed to going missing."""
    if background is not None:
        return True
    if get_tags(getattr(estimator, "best_estimator_", estimator)).input_tags.allow_nan:
        return False
    advice = "Pass typical rows, such as the training rows, as background=."
    if n_rows == 1:
        raise ValueError(f"A column is explained by comparing it with other rows. {advice}")
    if n_rows < _FEW_ROWS:
        warn_user(
            f"Columns are compared with only the {n_rows} rows of X, so one in which they are "
            f"alike shows no effect. {advice}"
        )
    return True


def _column_names(feature_names: ArrayLike | None, n_columns: int) -> Sequence[Hashable]:
    if feature_names is None:
        return range(n_columns)
    names = as_array(feature_names)
    if names.shape != (n_columns,) or len(set(names.tolist())) < n_columns:
        raise ValueError(
            f"feature_names must hold {n_columns} distinct names, one for each column."
        )
    return names.tolist()


def _text_columns(
    estimator: BaseEstimator, text_features: Sequence[Hashable] | str, names: Sequence[Hashable]
) -> list[int]:
    if is_auto(text_features):
        steps = steps_of(estimator)
        while hasattr(steps[-1], "estimator_"):  # a wrapper, such as AutoAcceptClassifier
            steps[-1:] = steps_of(steps[-1].estimator_)
        kinds = getattr(steps[-1], "column_kinds_", {})
        # A model that was fitted on an array knows its columns by position, but earlier steps of
        # a Pipeline may have moved them.
        by_position = kinds if len(steps) == 1 else {}
        by_name: dict[Hashable, str] = {n: kind for n, kind in kinds.items() if isinstance(n, str)}
        return [at for at, n in enumerate(names) if by_name.get(n, by_position.get(at)) == "text"]
    wanted = [text_features] if isinstance(text_features, str) else list(text_features)
    known = {key: at for keys in (range(len(names)), names) for at, key in enumerate(keys)}
    if unknown := [name for name in wanted if name not in known]:
        raise ValueError(f"text_features has {unknown[0]!r}, which is not a column of X.")
    return sorted({known[name] for name in wanted})
