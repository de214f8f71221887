"""How often 95% intervals hold the true value, and what they cost on a million rows.

    python -m benchmarks.interval_coverage [--trials 2000] [--scores SCORES.npy LABELS.npy]

Each case is a large population of rows whose AUTKC is known exactly. Test sets are drawn from it.
A second table has macro averages over classes whose few groups or weights are very uneven.
"""

import argparse
import tracemalloc
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy import linalg, stats

from benchmarks.timing import best_times, print_hardware
from skautkc.metrics import autkc_interval, autkc_score, compare_autkc, true_label_rank

N_CLASSES, N_POPULATION, SIZES = 20, 200_000, (200, 2000)
N_UNEVEN, RANK_CHANCES = 50, (0.6, 0.15, 0.08, 0.04, 0.03, 0.1)


@dataclass
class Case:
    name: str
    y: np.ndarray
    scores: tuple[np.ndarray, ...]
    """One model's scores for an interval, or two models' for a comparison."""
    options: dict = field(default_factory=dict)
    weights: np.ndarray | None = None
    group_size: int = 1

    def value(self, rows: np.ndarray | slice) -> float:
        first, *second = (
            autkc_score(self.y[rows], s[rows], **self._options(rows)) for s in self.scores
        )
        return first - sum(second)

    def interval(self, rows: np.ndarray):
        function = autkc_interval if len(self.scores) == 1 else compare_autkc
        groups = np.arange(len(rows)) // self.group_size if self.group_size > 1 else None
        scores = (s[rows] for s in self.scores)
        return function(self.y[rows], *scores, groups=groups, **self._options(rows))

    def draw(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        groups = rng.integers(len(self.y) // self.group_size, size=n_rows // self.group_size)
        return (groups[:, None] * self.group_size + np.arange(self.group_size)).ravel()

    def _options(self, rows: np.ndarray | slice) -> dict:
        weights = None if self.weights is None else self.weights[rows]
        return {"labels": range(self.scores[0].shape[1]), "sample_weight": weights, **self.options}


def simulated_cases(rng: np.random.Generator) -> Iterator[Case]:
    shape = (N_POPULATION, N_CLASSES)
    y = rng.integers(N_CLASSES, size=N_POPULATION)
    frequencies = 1 / np.arange(1, N_CLASSES + 1)
    long_tail = rng.choice(N_CLASSES, N_POPULATION, p=frequencies / frequencies.sum())
    noise, other_noise = rng.standard_normal((2, *shape), np.float32)
    ease = rng.normal(size=N_POPULATION)
    weights = rng.lognormal(size=N_POPULATION)

    def model(lead, labels=y, change=0.0):
        """Noise, with the true class ahead by `lead`. `change` makes it another model's noise."""
        scores = (noise + np.float32(change) * other_noise) / np.float32(np.hypot(1, change))
        scores[np.arange(N_POPULATION), labels] += lead
        return scores

    good = model(4 + ease)
    uneven = 4.5 - long_tail / 10 + ease
    group_ease = np.repeat(rng.normal(size=N_POPULATION // 10), 10)
    partly_shared = np.sqrt(0.3) * group_ease + np.sqrt(0.7) * ease
    macro = {"average": "macro"}
    yield Case("weak model", y, (model(1.5 + ease),))
    yield Case("good model", y, (good,))
    yield Case("very good model", y, (model(4.6 + ease),))
    yield Case("nearly perfect model", y, (model(5.3 + ease),))
    yield Case("top-1 accuracy", y, (good,), {"k": 1})
    yield Case("whole area", y, (good,), {"k": None})
    yield Case("ties, expected", y, (good.round(),), {"ties": "expected"})
    yield Case("log-normal weights", y, (good,), weights=weights)
    yield Case("macro, even classes", y, (good,), macro)
    yield Case("macro, long tail", long_tail, (model(uneven, long_tail),), macro)
    groupings = {"loose groups": partly_shared, "tight groups": group_ease}
    for name, shared in groupings.items():
        yield Case(name, y, (model(4 + shared),), group_size=10)

    rival = model(3.8 + ease, change=0.5)
    yield Case("a - b, equally good", y, (good, model(4 + ease, change=0.5)))
    yield Case("a - b, a better", y, (good, rival))
    yield Case("a - b, nearly the same", y, (good, model(3.98 + ease, change=0.15)))
    yield Case("a - b, top-1 accuracy", y, (good, rival), {"k": 1})
    yield Case("a - b, log-normal weights", y, (good, rival), weights=weights)
    pair = model(uneven, long_tail), model(uneven - 0.2, long_tail, 0.5)
    yield Case("a - b, macro, long tail", long_tail, pair, macro)
    for name, shared in groupings.items():
        pair = model(4 + shared), model(3.8 + shared, change=0.5)
        yield Case(f"a - b, {name}", y, pair, group_size=10)
    pair = model(4 + group_ease), model(3.8 + group_ease / 2, change=0.5)
    yield Case("a - b, in a few groups only", y, pair, group_size=10)


def coverage(case: Case, truth: float, n_rows: int, trials: int) -> float:
    rng = np.random.default_rng(n_rows)
    intervals = (case.interval(case.draw(n_rows, rng)) for _ in range(trials))
    return float(np.mean([interval.low <= truth <= interval.high for interval in intervals]))


def textbook_coverage(case: Case, truth: float, n_rows: int, trials: int) -> float:
    """The same for the mean plus or minus t standard errors, on plain AUTKC@5."""
    ranks = true_label_rank(case.y, case.scores[0], labels=range(case.scores[0].shape[1]))
    rng = np.random.default_rng(n_rows)
    credit = (6 - ranks).clip(min=0) / 5
    samples = np.array([credit[case.draw(n_rows, rng)] for _ in range(trials)])
    margin = stats.t.ppf(0.975, n_rows - 1) * stats.sem(samples, axis=1)
    return float(np.mean(np.abs(samples.mean(axis=1) - truth) <= margin))


def print_coverage(case: Case, trials: int) -> None:
    truth = case.value(slice(None))
    line = f"{case.name:28}{truth:8.4f}"
    line += "".join(f"{coverage(case, truth, n, trials):12.1%}" for n in SIZES)
    if len(case.scores) == case.group_size == 1 and not case.options and case.weights is None:
        line += f"{textbook_coverage(case, truth, SIZES[0], trials):16.1%}"
    print(line, flush=True)


@dataclass
class Design:
    """Test rows of 50 classes. Only the ranks of their true labels differ between test sets."""

    name: str
    y: np.ndarray
    groups: np.ndarray | None = None
    weights: np.ndarray | None = None
    shared: float = 0.0
    """The chance that a row takes the rank of its group."""

    def draw_scores(self, rng: np.random.Generator) -> np.ndarray:
        ranks = rng.choice(len(RANK_CHANCES), len(self.y), p=RANK_CHANCES)
        if self.groups is not None:
            of_group = rng.choice(len(RANK_CHANCES), self.groups.max() + 1, p=RANK_CHANCES)
            ranks = np.where(rng.random(len(ranks)) < self.shared, of_group[self.groups], ranks)
        steps = np.arange(N_UNEVEN, dtype=np.float32)
        return -linalg.circulant(steps).T[(self.y - ranks) % N_UNEVEN]


def uneven_designs(rng: np.random.Generator) -> Iterator[Design]:
    pairs, fours = np.arange(2 * N_UNEVEN), np.arange(4 * N_UNEVEN)
    lopsided = pairs.repeat([20, 1] * N_UNEVEN)
    varied = fours.repeat(np.ceil(rng.lognormal(1, 1, len(fours))).astype(int))
    for name, shared in {"copies": 1.0, "dependent": 0.5, "independent": 0.0}.items():
        yield Design(f"groups of 20 and 1, {name}", lopsided // 2, lopsided, shared=shared)
    yield Design("4 log-normal groups, dependent", varied // 4, varied, shared=0.5)
    yield Design("rows weighted 10 and 1", pairs // 2, weights=np.tile([10, 1], N_UNEVEN))
    yield Design("4 log-normal weights", fours // 4, weights=rng.lognormal(size=len(fours)))


def print_uneven_coverage(design: Design, trials: int) -> None:
    rng, truth = np.random.default_rng(0), np.cumsum(RANK_CHANCES)[:5].mean()
    options = {"average": "macro", "groups": design.groups, "sample_weight": design.weights}
    outcomes = []
    for _ in range(trials):
        a, b = design.draw_scores(rng), design.draw_scores(rng)
        interval = autkc_interval(design.y, a, **options)
        pvalue = compare_autkc(design.y, a, b, **options).pvalue
        outcomes.append((interval.low <= truth <= interval.high, pvalue < 0.05))
    covered, different = np.mean(outcomes, axis=0)
    print(f"{design.name:36}{covered:10.1%}{different:24.1%}", flush=True)


def print_cost(rng: np.random.Generator, n_rows: int = 1_000_000) -> None:
    y = rng.integers(N_CLASSES, size=n_rows)
    a, b = rng.standard_normal((2, n_rows, N_CLASSES), np.float32)
    hardest = {"average": "macro", "groups": rng.integers(n_rows // 10, size=n_rows)}
    runs = {
        "autkc_score": partial(autkc_score, y, a),
        "autkc_interval": partial(autkc_interval, y, a),
        "compare_autkc": partial(compare_autkc, y, a, b),
        "compare_autkc, macro, groups": partial(compare_autkc, y, a, b, **hardest),
    }
    print(f"\n{n_rows:,} rows of {N_CLASSES} classes")
    for name, seconds in best_times(runs, repeats=3).items():
        tracemalloc.start()
        runs[name]()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{name:30}{seconds:6.2f} s{peak / 1e6:6.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=2000, help="test sets for each figure")
    parser.add_argument("--scores", nargs=2, metavar="NPY", help="real scores, and column indices")
    args = parser.parse_args()
    print_hardware()
    print(f"{'case':28}{'truth':>8}{'200 rows':>12}{'2,000 rows':>12}{'textbook, 200':>16}")
    if args.scores:
        scores, y = map(np.load, args.scores)
        print_coverage(Case("real scores", y, (scores,)), args.trials)
    rng = np.random.default_rng(0)
    for case in simulated_cases(rng):
        print_coverage(case, args.trials)
    print(f"\n{'macro average, in each class':36}{'covered':>10}{'equal models, p < 0.05':>24}")
    for design in uneven_designs(rng):
        print_uneven_coverage(design, args.trials)
    print_cost(rng)


if __name__ == "__main__":
    main()
