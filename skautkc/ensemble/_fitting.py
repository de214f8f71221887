"""Fits the members and their folds through joblib, and gathers their held-out scores."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

from skautkc.ensemble._features import Features
from skautkc.ensemble._folds import Fold, Folds
from skautkc.ensemble._member import Device, Member, Model, ShortcutMember, Task


@dataclass(frozen=True)
class HeldOut:
    """Each member's scores for the training rows that some fold held out."""

    rows: np.ndarray
    scores: dict[str, np.ndarray]


@dataclass(frozen=True)
class _Job:
    name: str
    member: Member
    seed: int
    fold: Fold | None
    """None trains on all the rows."""
    leaves_out: bool = False


def fit_members(
    members: dict[str, Member],
    task: Task,
    folds: Folds,
    *,
    seed: int,
    n_jobs: int | None,
    verbose: bool,
) -> tuple[dict[str, Model], HeldOut]:
    """Each member's model of all the rows, and its held-out scores."""
    rngs = {name: _generator(name, seed) for name in members}
    models: dict[str, Model] = {}
    sums = {name: np.zeros((len(task), task.n_classes), np.float32) for name in members}
    counts = {name: np.zeros(len(task), np.float32) for name in members}
    parallel = Parallel(n_jobs, return_as="generator", batch_size=1)
    progress = partial(tqdm, disable=not verbose, unit="job")

    jobs: list[_Job] = []
    begun = parallel(
        delayed(_begin)(name, member, task, folds, _draw(rngs[name]))
        for name, member in members.items()
    )
    for name, (member, whole) in zip(members, progress(begun, "Tuning", len(members)), strict=True):
        if whole is not None:
            models[name] = whole
        jobs += _plan(name, member, task, folds, rngs[name], has_whole=whole is not None)

    results = parallel(delayed(_run)(job, task) for job in jobs)
    for job, (model, scores) in zip(jobs, progress(results, "Fitting", len(jobs)), strict=True):
        if model is not None:
            models[job.name] = model
        if scores is not None:
            rows = slice(None) if job.fold is None else job.fold[1]
            sums[job.name][rows] += scores
            counts[job.name][rows] += 1

    held_out = np.flatnonzero(np.all(list(counts.values()), axis=0))
    means = {name: sums.pop(name)[held_out] / counts[name][held_out, None] for name in members}
    return {name: models[name] for name in members}, HeldOut(held_out, means)


def member_scores(name: str, model: Model, features: Features, device: Device) -> np.ndarray:
    with _naming(name):
        return model.scores(features, device)


def _generator(name: str, seed: int) -> np.random.Generator:
    """It comes from the member's name, so that the other members do not change it."""
    return np.random.default_rng([seed, zlib.crc32(ascii(name).encode())])


def _draw(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


def _plan(
    name: str, member: Member, task: Task, folds: Folds, rng: np.random.Generator, has_whole: bool
) -> Iterator[_Job]:
    if isinstance(member, ShortcutMember) and folds.rows_are_independent:
        yield _Job(name, member, _draw(rng), None, leaves_out=True)
        return
    if not has_whole:
        yield _Job(name, member, _draw(rng), None)
    for fold in folds.splits:
        yield _Job(name, member, _draw(rng), fold)


def _begin(
    name: str, member: Member, task: Task, folds: Folds, seed: int
) -> tuple[Member, Model | None]:
    with one_thread(), _naming(name):
        return member.begin(task, folds.splits, seed)


def _run(job: _Job, task: Task) -> tuple[Model | None, np.ndarray | None]:
    with one_thread(), _naming(job.name):
        if job.leaves_out and isinstance(job.member, ShortcutMember):
            return job.member.fit_leaving_out(task, job.seed)
        if job.fold is None:
            return job.member.fit(task, job.seed), None
        train, test = task.take(job.fold[0]), task.features.take(job.fold[1])
        if np.ptp(train.codes) == 0:  # nothing can be fitted to one class
            return None, train.indicators()[[0]].toarray().repeat(len(test), axis=0)
        # Averaging the folds' networks gained nothing on held-out rows, so none is kept.
        return None, job.member.fit(train, job.seed).scores(test, task.device)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, Warning):
        raise
    except Exception as error:
        raise ValueError(f"The member {name!r} failed. {type(error).__name__}: {error}") from error


@contextmanager
def one_thread() -> Iterator[None]:
    """The number of threads changes the low bits of a sum, and joblib sets it by `n_jobs`."""
    n_threads = torch.get_num_threads()
    with _thread_pools().limit(limits=1):
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(n_threads)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
