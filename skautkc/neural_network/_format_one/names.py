"""Names the checkpoint of one fit after everything that decides its result."""

from collections.abc import Mapping

from skautkc._training.fingerprint import fingerprint
from skautkc.neural_network._design import Inputs, Raw, Spec
from skautkc.neural_network._job import Job
from skautkc.neural_network._running import plan_job
from skautkc.neural_network._starting_module import starting_module


def checkpoint_name(job: Job[Raw, Inputs, Spec], kind: type, changed: Mapping[str, object]) -> str:
    """`kind` is the estimator's class, and `changed` its parameters that are not the default."""
    plan = plan_job(job)
    data = [
        (job.design.contents_of(rows.source.X), rows.positions, rows.codes, rows.weights)
        for rows in (job.train, job.valid)
        if rows is not None
    ]
    # The seed and the data stand for the weights that they decide, whose last bits may vary.
    weights = {}
    if job.start is not None:
        weights = job.start.weights
    elif plan.uses_global_generator:
        weights = starting_module(job, plan).state_dict()
    weights = {n: w for n, w in weights.items() if not n.startswith(("standardize.", "buffer:"))}
    start = [job.spec.to_state(), weights, job.seed, plan.epochs_before]
    key = fingerprint([kind, dict(changed), job.settings.to_state(), start, job.classes, data])
    return f"{key}.checkpoint"
