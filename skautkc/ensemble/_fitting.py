"""Fits the members and their folds through joblib, and gathers their held-out scores."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

from skautkc.ensemble._features import Features
from skautkc.ensemble._folds import Fold, Folds
from skautkc.ensemble._member import Device, Member, Model, ShortcutMember, Task

# More would slow every prediction down for no gain.
_MAX_AVERAGED_FOLDS = 10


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
    keeps_model: bool = True
    leaves_out: bool = False


def fit_members(
    members: dict[str, Member],
    task: Task,
    folds: Folds,
    *,
    seed: int,
    n_jobs: int | None,
    verbose: bool,
) -> tuple[dict[str, list[Model]], HeldOut]:
    """Each member's models, whose scores are to be averaged, and its held-out scores."""
    # A member's seeds come from its name, so that the company it keeps does not change it.
    seeds = {
        name: np.random.default_rng([seed, zlib.crc32(ascii(name).encode())]) for name in members
    }
    models: dict[str, list[Model]] = {name: [] for name in members}
    sums = {name: np.zeros((len(task), task.n_classes), np.float32) for name in members}
    counts = {name: np.zeros(len(task), np.float32) for name in members}
    with Parallel(n_jobs, return_as="generator", batch_size=1) as parallel:
        tuning = parallel(
            delayed(_tune)(name, member, task, folds, int(seeds[name].integers(2**31)))
            for name, member in members.items()
        )
        tuned = list(
            tqdm(tuning, "Tuning members", len(members), disable=not verbose, unit="member")
        )
        jobs = [
            job
            for name, member in zip(members, tuned, strict=True)
            for job in _plan(name, member, task, folds, seeds[name])
        ]
        results = parallel(delayed(_run)(job, task) for job in jobs)
        with tqdm(jobs, "Fitting members", disable=not verbose, unit="fit") as progress:
            for job, (model, scores) in zip(_announced(progress), results, strict=True):
                if model is not None:
                    models[job.name].append(model)
                if scores is not None:
                    rows = slice(None) if job.fold is None else job.fold[1]
                    sums[job.name][rows] += scores
                    counts[job.name][rows] += 1
    held_out = np.flatnonzero(np.all(list(counts.values()), axis=0))
    means = {name: sums.pop(name)[held_out] / counts[name][held_out, None] for name in members}
    return models, HeldOut(held_out, means)


def mean_scores(name: str, models: list[Model], features: Features, device: Device) -> np.ndarray:
    with _naming(name):
        return np.mean([model.scores(features, device) for model in models], axis=0)


def _announced(progress: tqdm) -> Iterator[_Job]:
    for job in progress:
        progress.set_postfix_str(job.name)
        yield job


def _plan(
    name: str, member: Member, task: Task, folds: Folds, rng: np.random.Generator
) -> Iterator[_Job]:
    if isinstance(member, ShortcutMember) and folds.rows_are_independent:
        yield _Job(name, member, int(rng.integers(2**31)), None, leaves_out=True)
        return
    averages = (
        member.averages_folds
        and 3 <= len(folds.splits) <= _MAX_AVERAGED_FOLDS
        and folds.is_partition(len(task))
        and all(np.ptp(task.codes[train]) > 0 for train, _ in folds.splits)
    )
    for fold in folds.splits:
        yield _Job(name, member, int(rng.integers(2**31)), fold, keeps_model=averages)
    if not averages:
        yield _Job(name, member, int(rng.integers(2**31)), None)


def _tune(name: str, member: Member, task: Task, folds: Folds, seed: int) -> Member:
    with one_thread(), _naming(name):
        return member.tuned(task, folds.splits, seed)


def _run(job: _Job, task: Task) -> tuple[Model | None, np.ndarray | None]:
    with one_thread(), _naming(job.name):
        if job.leaves_out and isinstance(job.member, ShortcutMember):
            return job.member.fit_leaving_out(task, job.seed)
        if job.fold is None:
            return job.member.fit(task, job.seed), None
        train, test = task.take(job.fold[0]), task.features.take(job.fold[1])
        if np.ptp(train.codes) == 0:  # nothing can be fitted to one class
            return None, train.indicators()[[0]].toarray().repeat(len(test), axis=0)
        model = job.member.fit(train, job.seed)
        return model if job.keeps_model else None, model.scores(test, task.device)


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
