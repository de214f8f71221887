"""Finds a checkpoint by its old name, which covers what each "auto" came to."""

import warnings
from dataclasses import replace

from skautkc._training.checkpoint import Checkpoint, read_checkpoint
from skautkc._training.fingerprint import fingerprint
from skautkc._training.run_state import RunState
from skautkc.neural_network._checkpointing import Identity, checkpoint_folder, choices_of
from skautkc.neural_network._design import Design, Inputs, Raw, Spec
from skautkc.neural_network._job import Examples, Job, Model
from skautkc.neural_network._params import TrainingParams
from skautkc.neural_network._preparing import prepare_fit
from skautkc.neural_network._running import plan_job
from skautkc.neural_network._settings import resolve_settings
from skautkc.neural_network._starting_module import starting_module

# The parameters that were added later, with the values that behave as format 1 did.
ADDED_PARAMS: dict[str, object] = {
    "cross_entropy_weight": 0.0,
    "categorical_features": (),
    "text_features": (),
    "text_encoder": None,
    "head_scale": 1.0,
}
_ANY_NAME = "[0-9a-f]" * 32 + ".checkpoint"


def find_checkpoint(
    identity: Identity,
    design: Design[Raw, Inputs, Spec],
    params: TrainingParams,
    examples: Examples,
    previous: Model[Inputs, Spec] | None,
    seed: int,
) -> tuple[Job[Raw, Inputs, Spec], Checkpoint] | None:
    """The job as it began and its checkpoint, or None if this fit was not begun in format 1."""
    folder, changed = checkpoint_folder(params), identity.changed()
    for name, old_value in ADDED_PARAMS.items():
        value = changed.pop(name, old_value)
        if not (isinstance(value, int | float | tuple | None) and value == old_value):
            return None
    if not any(folder.glob(_ANY_NAME)):
        return None
    params = replace(params, cross_entropy_weight=0.0)
    try:
        with warnings.catch_warnings(action="ignore"):
            job = prepare_fit(design, params, examples, previous, seed)
            if params.early_stopping:  # it did not change what "auto" meant
                plain, is_warm = replace(params, early_stopping=False), previous is not None
                job = replace(job, settings=resolve_settings(plain, job.suggested, is_warm=is_warm))
            path = folder / f"{_name(job, identity.kind, changed)}.checkpoint"
    except (TypeError, ValueError):
        return None  # that release refused this input, such as a frame with strings
    stored = read_checkpoint(path)
    if stored is None:
        return None
    return job, Checkpoint(path, choices_of(job), RunState.from_state(stored))


def _name(job: Job[Raw, Inputs, Spec], kind: type, changed: dict[str, object]) -> str:
    plan = plan_job(job)
    # The seed and the data stand for the weights that they decide, whose last bits may vary.
    weights = {}
    if job.start is not None:
        weights = job.start.weights
    elif plan.uses_global_generator:
        weights = starting_module(job, plan, job.rows(plan.device)[0]).state_dict()
    weights = {n: w for n, w in weights.items() if not n.startswith(("standardize.", "buffer:"))}
    settings = {n: v for n, v in job.settings.to_state().items() if n not in ADDED_PARAMS}
    start = [job.spec.to_state(), weights, job.seed, plan.epochs_before]
    return fingerprint([kind, changed, settings, start, job.classes, job.contents()])
