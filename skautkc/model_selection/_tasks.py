"""Cuts a search into tasks, each of which fits and scores some candidates on one fold.

The candidates of a task train together, each as it would train alone.
"""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import repeat

from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from torch import nn

from skautkc._cached import cached
from skautkc._columns import Encoder
from skautkc._devices import explain_out_of_memory, plain_torch_modes
from skautkc._state.fingerprint import fingerprint
from skautkc._validation import check_flag
from skautkc.model_selection._scoring import Fold, Report, Result, Subset, Task
from skautkc.neural_network import AUTKCClassifier
from skautkc.neural_network._architecture import Network
from skautkc.neural_network._batches import Rows
from skautkc.neural_network._callbacks import check_loss, check_weights
from skautkc.neural_network._settings import users_code
from skautkc.neural_network._stacking import group_by, train_in_stages
from skautkc.neural_network._trainer import RunState
from skautkc.neural_network._trial import Trial

# Candidates that differ in nothing else can train together.
_BATCHED = {"k", "loss", "loss_params", "cross_entropy_epochs", "cross_entropy_weight"}
_BATCHED |= {"lr", "weight_decay"}
# These decide how the rows are encoded. A class's weight of 0 leaves its rows out.
_ENCODING = ("categorical_features", "text_features", "text_encoder", "class_weight", "codebook")


class Candidate:
    """A point of the grid, with its place there and its unfitted estimator."""

    def __init__(self, place: int, base: BaseEstimator, params: Mapping[str, object]) -> None:
        self.place, self.params = place, params
        self.estimator = self.classifier = clone(base).set_params(**clone(params, safe=False))
        self.prefix = ""  # of the names of the classifier's parameters
        if isinstance(self.estimator, Pipeline):
            name, self.classifier = self.estimator.steps[-1]
            self.prefix = f"{name}__"

    def obstacle(self, fit_params: Mapping[str, object]) -> str | None:
        """What keeps it from training together with others, if anything does."""
        if others := [name for name in fit_params if name != f"{self.prefix}sample_weight"]:
            return f"the argument {others[0]}"
        if type(model := self.classifier) is not AUTKCClassifier:
            return f"the estimator {type(model).__name__}"
        obstacles = dict.fromkeys(users_code(model), True) | {
            "early_stopping": bool(model.early_stopping),
            "checkpoint_dir": model.checkpoint_dir is not None,
            "an optimizer class": not isinstance(model.optimizer, str),
            "precision='float16'": model.precision == "float16",
            "compile": bool(model.compile),
        }
        return next((name for name, is_set in obstacles.items() if is_set), None)

    def steps_key(self) -> str:
        """Equal where the steps of a Pipeline before the classifier are."""
        return fingerprint({n: v for n, v in self.params.items() if not n.startswith(self.prefix)})

    def group_key(self) -> str:
        """Equal for those that can train together."""
        own = {name.removeprefix(self.prefix): value for name, value in self.params.items()}
        return fingerprint({n: v for n, v in own.items() if n.partition("__")[0] not in _BATCHED})

    def rates_key(self) -> str:
        """Equal for those of a group that share their trial and their first epochs."""
        return fingerprint([self.classifier.lr, self.classifier.weight_decay])


class _TrainingRows:
    """A fold's, for candidates with the same first steps. They are encoded once for all."""

    def __init__(self, candidate: Candidate, train: Subset) -> None:
        self._train, self._weights = train, train.params.get(f"{candidate.prefix}sample_weight")
        has_steps = candidate.prefix and len(candidate.estimator) > 1
        self.first_steps = clone(candidate.estimator[:-1]) if has_steps else None
        self._encoded: dict[str, tuple[Encoder | None, Rows]] = {}

    @cached
    def _X(self) -> object:
        X, y = self._train.X, self._train.y
        return X if self.first_steps is None else self.first_steps.fit_transform(X, y)

    def trial_of(self, classifier: AUTKCClassifier) -> Trial:
        """It holds all that the classifier's group has in common."""
        check_flag(classifier.warm_start, "warm_start")  # a candidate always starts afresh
        model, X = clone(classifier).set_params(verbose=False), self._X
        rows, seed = model._labelled(X, self._train.y, self._weights, None), model._draw_seed()
        key = fingerprint([[getattr(model, n) for n in _ENCODING], rows.copies is None])
        with plain_torch_modes():
            if key not in self._encoded:
                rows = model._encode(rows.take(rows.positions))
                self._encoded[key] = model._encoder, rows
            encoder, rows = self._encoded[key]
            model._use_encoder(encoder)
            return Trial(model, model._choose_architecture(rows, rows.n_distinct, seed), rows, seed)


def make_tasks(
    batched: list[Candidate], single: Iterable[Candidate], fold: Fold, train: Subset, n_jobs: int
) -> Iterator[Task]:
    """A fold's tasks: enough for this many jobs, if the grid allows."""
    yield from (partial(_fit_alone, candidate, fold, train) for candidate in single)
    n_groups = len({(one.steps_key(), one.group_key()) for one in batched})
    for alike in group_by(batched, Candidate.steps_key):
        rows = _TrainingRows(alike[0], train)
        for group in group_by(alike, Candidate.group_key):
            try:
                trial = rows.trial_of(group[0].classifier)
            except Exception:  # each fails again alone, and is then reported
                yield from (partial(_fit_alone, candidate, fold, train) for candidate in group)
                continue
            by_rates = group_by(group, Candidate.rates_key)
            n_tasks = min(math.ceil(n_jobs / n_groups), len(by_rates))
            for first in range(n_tasks):
                share = [one for same in by_rates[first::n_tasks] for one in same]
                yield partial(_fit_together, share, fold, trial, rows.first_steps)


def _fit_alone(candidate: Candidate, fold: Fold, train: Subset) -> list[Result]:
    report, estimator = Report(fold), clone(candidate.estimator)
    with report.catching(candidate.place):
        estimator.fit(train.X, train.y, **train.params)
        report.score(candidate.place, estimator)
    return report.results()


def _fit_together(
    candidates: list[Candidate], fold: Fold, trial: Trial, first_steps: Pipeline | None
) -> list[Result]:
    """`first_steps` are fitted already."""
    report, steps = Report(fold), [] if first_steps is None else first_steps.steps
    test_folds = dict.fromkeys(id(part.X) for part in fold.parts.values())
    runs = []
    for candidate in candidates:
        with report.catching(candidate.place):
            runs.append(_Run(candidate, trial))
    with (
        report.catching(*(run.candidate.place for run in runs)),
        plain_torch_modes(),
        explain_out_of_memory(trial.model._size_settings),
    ):
        for run, module, end in _train(runs, trial):
            with report.catching(place := run.candidate.place):
                model, name = run.fitted(module, end), run.candidate.prefix.removesuffix("__")
                model._read_before = test_folds
                report.score(place, Pipeline([*steps, (name, model)]) if name else model)
    return report.results()


class _Run:
    """A candidate's fit on one fold. A bad value raises at once, for this candidate alone."""

    def __init__(self, candidate: Candidate, trial: Trial) -> None:
        self.candidate, self._rows, self.model = candidate, trial.rows, trial.model._snapshot()
        for name in _BATCHED:
            setattr(self.model, name, getattr(candidate.classifier, name))
        self.architecture, self.settings = trial.settle(self.model)

    def fitted(self, module: nn.Module, end: RunState) -> AUTKCClassifier:
        model, settings, module = self.model._snapshot(), self.settings, copy.deepcopy(module)
        settings.warn_if_all_warmup()
        module.load_state_dict(end.weights)
        for epoch, row in enumerate(end.history, 1):
            check_loss(float(row["train_loss"] or 0), epoch, settings.lr)
        check_weights(module, len(end.history), settings.lr)
        model._adopt(Network(self.architecture, module.eval()), settings, end)
        model._show(settings)
        model._calibrate(settings, self._rows)
        return model


def _train(runs: list[_Run], trial: Trial) -> Iterator[tuple[_Run, nn.Module, RunState]]:
    """Yield each run once it has ended, with the module that it started from."""
    if runs and trial.folds:
        by_rates = group_by(runs, lambda run: run.candidate.rates_key())
        found = trial.run([same[0].settings for same in by_rates])
        for same, findings in zip(by_rates, found, strict=True):
            for run in same:
                run.architecture, run.settings = trial.settle(run.model, findings)
    for alike in group_by(runs, lambda run: run.architecture.hidden_layer_sizes):
        architecture, settings = alike[0].architecture, [run.settings for run in alike]
        rows = trial.rows.opened(settings[0].make_source)
        module = trial.model._starting_module(architecture, settings[0], rows)
        yield from zip(alike, repeat(module), train_in_stages(module, architecture, settings, rows))
