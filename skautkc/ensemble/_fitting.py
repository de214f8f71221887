"""Chooses the rows to hold out, fits the members through joblib, and gathers their scores."""

import sys
import time
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController

from skautkc._held_out import Split, make_folds
from skautkc._optional import require_torch
from skautkc._progress import progress_bar
from skautkc._validation import is_auto
from skautkc.ensemble._members import Member, Model, Network, Start, spread
from skautkc.ensemble._task import Device, Features, Folds, Task

# The most held-out scores that a member gives. A larger task gives a sample of its rows.
MAX_SCORES = 2**25
# From this many texts on, a fifth of them is enough for the blend, and saves four networks.
_MANY_TEXTS = 2_500

_Result = TypeVar("_Result")


def merge_copies(
    is_used: np.ndarray, units: np.ndarray | None, *traits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of copies, and each row's place among those, or -1 if it is unused.

    Copies share a unit and all `traits`. With one row for all of them, no out-of-bag or
    leave-one-out score has seen its own row.
    """
    used = np.flatnonzero(is_used)
    keys = used if units is None else np.column_stack([units, *traits])[used]
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True, axis=0)
    places = np.full(len(is_used), -1)
    places[used] = np.argsort(np.argsort(firsts))[numbers.ravel()]
    return used[np.sort(firsts)], places


def plan_folds(
    cv: object,
    X: object,
    y: np.ndarray,
    groups: ArrayLike | None,
    units: np.ndarray | None,
    places: np.ndarray,
    task: Task,
    seed: int,
) -> Folds:
    """Folds of the task's rows. `places` has the task's row for each of the user's."""
    max_rows = max(1, MAX_SCORES // task.n_classes)
    is_dealt = is_auto(cv) or isinstance(cv, Integral)
    if is_dealt:
        values, firsts = np.unique(places, return_index=True)
        own = None if units is None else units[firsts[values >= 0]]
        splits = make_folds(5 if is_auto(cv) else cv, None, task.codes, seed=seed, units=own)
        if is_auto(cv) and (len(task) > max_rows or (task.is_text and len(task) >= _MANY_TEXTS)):
            splits = [min(splits, key=lambda split: abs(len(split[1]) - len(task) / 5))]
    else:
        splits = []
        for split in make_folds(cv, X, y, seed=seed, units=units, groups=groups):
            train, test = (np.setdiff1d(places[rows], -1) for rows in split)
            splits += [(train, test)] if len(train) and len(test) else []
        if not splits:
            raise ValueError("cv has no split with both training rows and held-out rows.")
    held_out = np.unique(np.concatenate([test for _, test in splits]))
    scored_rows = np.sort(np.random.default_rng(seed).permutation(held_out)[:max_rows])
    return Folds(splits, scored_rows, rows_are_independent=is_dealt and task.groups is None)


def fit_members(
    members: dict[str, Member], task: Task, folds: Folds, *, seed: int, n_jobs: int | None
) -> tuple[dict[str, Model], dict[str, np.ndarray]]:
    """Each member's model of all the rows, and its scores for `folds.scored_rows`."""
    # A member's seeds come from its name, so that the other members do not change them.
    rngs = {
        name: np.random.default_rng([seed, zlib.crc32(ascii(name).encode())]) for name in members
    }
    run = partial(_run_all, n_jobs=n_jobs, verbose=task.verbose, began=time.monotonic())

    def job(function: Callable[..., _Result], name: str, *args: object) -> Callable[[], _Result]:
        return partial(function, name, members[name], task, int(rngs[name].integers(2**31)), *args)

    starts = dict(zip(members, run([job(_begin, name, folds) for name in members]), strict=True))
    members = {name: member for name, (member, _, _) in starts.items()}
    models = {name: model for name, (_, model, _) in starts.items() if model is not None}
    scores = {name: own for name, (_, _, own) in starts.items() if own is not None}
    splits = [(train, np.intersect1d(test, folds.scored_rows)) for train, test in folds.splits]
    wholes = [name for name in members if name not in models]
    parts = [(n, split) for n in members if n not in scores for split in splits if len(split[1])]
    jobs: list[Callable[[], Any]] = [job(_fit, name) for name in wholes]
    results = run(jobs + [job(_score_split, *part) for part in parts])
    models |= zip(wholes, results, strict=False)
    times_held_out = np.bincount(np.concatenate([test for _, test in splits])).astype(np.float32)
    for (name, (_, test)), own in zip(parts, results[len(wholes) :], strict=True):
        if name not in scores:
            scores[name] = np.zeros((len(folds.scored_rows), task.n_classes), np.float32)
        own /= times_held_out[test, None]
        scores[name][np.searchsorted(folds.scored_rows, test)] += own
    return {name: models[name] for name in members}, {name: scores[name] for name in members}


def member_scores(
    name: str, model: Model, features: Features, n_classes: int, device: Device
) -> np.ndarray:
    with _naming(name):
        return spread(model.scores(features, device), model.known_classes, n_classes)


def _run_all(
    jobs: list[Callable[[], _Result]], n_jobs: int | None, verbose: bool | str, began: float
) -> list[_Result]:
    """Not every backend can hand results over as they come, so the bar counts what has left."""
    if not jobs:
        return []
    with progress_bar(verbose, len(jobs), unit="job", began=began) as bar:

        def counted() -> Iterator[object]:
            for job in jobs:
                yield delayed(job)()
                bar.update()

        return Parallel(n_jobs, batch_size=1, pre_dispatch="n_jobs")(counted())


def _begin(name: str, member: Member, task: Task, seed: int, folds: Folds) -> Start:
    known = member.known_classes(task)
    with working([member]), _naming(name):
        member, model, scores = member.begin(task.among(known), folds, seed)
    if scores is not None:
        scores, codes = spread(scores, known, task.n_classes), task.codes[folds.scored_rows]
        if not member.reads_codebook:  # without its only row, a class is unknown
            alone = np.flatnonzero(task.class_sizes[codes] == 1)
            scores[alone, codes[alone]] = np.nan
    return member, None if model is None else replace(model, known_classes=known), scores


def _fit(name: str, member: Member, task: Task, seed: int) -> Model:
    with working([member]), _naming(name):
        return member.fit_known(task, seed)


def _score_split(name: str, member: Member, task: Task, seed: int, split: Split) -> np.ndarray:
    train, test = task.take(split[0]), task.features.take(split[1])
    if np.ptp(train.codes) == 0:  # nothing can be fitted to one class
        return spread(np.ones((len(test), 1)), train.codes[:1], task.n_classes)
    # Averaging the folds' networks gained nothing on held-out rows, so none is kept.
    model = _fit(name, member, train, seed)
    with working([member]):
        return member_scores(name, model, test, task.n_classes, task.device)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, MemoryError, Warning):
        raise
    except Exception as error:
        raise ValueError(f"The member {name!r} failed. {type(error).__name__}: {error}") from error


@contextmanager
def working(members: Iterable[Member]) -> Iterator[None]:
    """On one thread, since their number changes the low bits of a sum and joblib sets it."""
    if any(isinstance(member, Network) for member in members):
        require_torch("Training")
    torch = sys.modules.get("torch")
    n_threads = torch and torch.get_num_threads()
    with _thread_pools().limit(limits=1), warnings.catch_warnings():
        # scikit-learn takes many small classes for a regression, and says so for every tree.
        warnings.filterwarnings("ignore", "The number of unique classes")
        try:
            if torch:
                torch.set_num_threads(1)
            yield
        finally:
            if torch:
                torch.set_num_threads(n_threads)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
