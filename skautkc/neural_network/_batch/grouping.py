"""Sorts candidates into groups, and cuts groups to size."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from skautkc.neural_network._job import Job

Item = TypeVar("Item")


def trunk_of(job: Job) -> tuple[float, float]:
    """Jobs with the same one can share their first epochs."""
    return job.settings.lr, job.settings.weight_decay


def group_by(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def cut(items: list[Item], size: int) -> list[list[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
