"""From the classifiers of a search to their jobs, and from trained jobs back to classifiers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from skautkc._columns import RawRows, Table
from skautkc._devices import explain_out_of_memory, plain_torch_modes
from skautkc._training.fingerprint import fingerprint
from skautkc._training.mixed import Features
from skautkc._validation import check_flag
from skautkc.neural_network._batch.training import train_together
from skautkc.neural_network._features import AUTKCClassifier
from skautkc.neural_network._job import Examples, Job
from skautkc.neural_network._preparing import prepare_fit
from skautkc.neural_network._running import plan_job
from skautkc.neural_network._settings import resolve_settings
from skautkc.neural_network._tables.design import TableDesign
from skautkc.neural_network._tables.reading import TableReader

# Candidates that differ in nothing else can train together.
BATCHED_PARAMS = frozenset(
    {
        "k",
        "loss",
        "loss_params",
        "cross_entropy_epochs",
        "cross_entropy_weight",
        "lr",
        "weight_decay",
    }
)


def obstacle_to_batching(classifier: object) -> str | None:
    """What keeps this from training together with others, if anything does."""
    if type(classifier) is not AUTKCClassifier:
        return f"the estimator {type(classifier).__name__}"
    params = classifier._training_params()
    obstacles = dict.fromkeys(params.users_code, True) | {
        "early_stopping": bool(params.early_stopping),
        "checkpoint_dir": params.checkpoint_dir is not None,
        "an optimizer class": not isinstance(params.optimizer, str),
        "precision='float16'": params.precision == "float16",
        "compile": bool(params.compile),
    }
    return next((name for name, is_set in obstacles.items() if is_set), None)


@dataclass(frozen=True)
class _EncodedDesign(TableDesign):
    encoded: tuple[TableReader, Features]

    def fit_reader(self, X: RawRows | Table, positions: np.ndarray) -> tuple[TableReader, Features]:
        return self.encoded


@dataclass
class TrainingFold:
    """The rows that some groups of candidates train on. They are encoded once for all."""

    X: object
    y: ArrayLike
    sample_weight: ArrayLike | None
    _encoded: dict[str, tuple[TableReader, Features]] = field(default_factory=dict)

    def shared_job(self, classifier: AUTKCClassifier) -> Job:
        """The job of the classifier's group, with every batched parameter at its default."""
        check_flag(classifier.warm_start, "warm_start")  # a candidate always starts afresh
        defaults = {name: getattr(AUTKCClassifier(), name) for name in BATCHED_PARAMS}
        params = replace(classifier._training_params(), **defaults)
        design = classifier._new_design()
        key = fingerprint([design.columns, params.class_weight])  # a weight of 0 leaves rows out
        if key in self._encoded:
            design = _EncodedDesign(**vars(design), encoded=self._encoded[key])
        examples = Examples(self.X, self.y, self.sample_weight)
        with plain_torch_modes():
            job = prepare_fit(design, params, examples, None, params.draw_seed())
        self._encoded[key] = job.reader, job.train.inputs  # type: ignore[assignment]
        return job


def own_job(shared: Job, classifier: AUTKCClassifier) -> Job:
    """It raises here, for this candidate alone, if one of the batched parameters is bad."""
    params = classifier._training_params()
    job = replace(shared, params=params, settings=resolve_settings(params, shared.suggested))
    plan_job(job)
    return job


def fit_together(
    classifiers: Sequence[AUTKCClassifier], jobs: Sequence[Job]
) -> Iterator[tuple[int, ValueError | None]]:
    """Fit the classifiers in place. Yield each one's position once it has ended, with any error."""
    outcomes = train_together(jobs)
    for _ in jobs:
        with plain_torch_modes(), explain_out_of_memory(AUTKCClassifier._size_settings):
            at, outcome = next(outcomes)
        if not isinstance(outcome, ValueError):
            classifiers[at]._adopt(outcome)
        yield at, outcome if isinstance(outcome, ValueError) else None
