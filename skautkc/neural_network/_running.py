"""Runs a `Job`: plans it, builds its module, trains it, and gathers the result."""

from dataclasses import dataclass, replace
from typing import Generic

from torch import nn

from skautkc._training.checkpoint import Checkpoint
from skautkc._training.early_stopping import best_epoch
from skautkc._training.net import NamedCallback, Net
from skautkc._training.plan import Plan
from skautkc._training.progress import Progress
from skautkc._training.run_state import HistoryRow, RunState
from skautkc._training.skorch_callbacks import Context, adapt_callbacks
from skautkc._training.train import train
from skautkc.neural_network._design import Inputs, Raw, Spec
from skautkc.neural_network._job import Job, Model
from skautkc.neural_network._planning import make_plan
from skautkc.neural_network._settings import Settings, warn_if_all_warmup
from skautkc.neural_network._starting_module import starting_module

_BLANK_EPOCH: HistoryRow = {
    "epoch": 0,
    "phase": "",
    "train_loss": 0.0,
    "lr": 0.0,
    "valid_autkc": None,
}


@dataclass(frozen=True, kw_only=True)
class Outcome(Generic[Inputs, Spec]):
    model: Model[Inputs, Spec]
    settings: Settings
    plan: Plan
    n_epochs: int
    best_epoch: int | None
    net: Net | None = None


def plan_job(job: Job[Raw, Inputs, Spec]) -> Plan:
    before = job.earlier_epochs
    plan = make_plan(
        job.design,
        job.params,
        job.spec,
        job.settings,
        job.classes,
        epochs_before=len(before),
        seed=job.seed,
    )
    if job.stream is None:
        return plan
    # A call is one epoch, and a warm-up that has ended never starts again.
    has_ended = bool(before) and before[-1]["phase"] == "main"
    warms_up = not has_ended and len(before) < job.settings.cross_entropy_epochs
    return replace(plan, n_epochs=1, n_warmup_epochs=int(warms_up), schedule=None)


def run_job(
    job: Job[Raw, Inputs, Spec], checkpoint: Checkpoint | None = None
) -> Outcome[Inputs, Spec]:
    if job.stream is None:
        warn_if_all_warmup(job.settings)
    plan = plan_job(job)
    rows, valid = job.rows(plan.device)
    module = starting_module(job, plan, rows)
    end, net = train(
        module,
        plan,
        rows,
        valid,
        job.start,
        make_source=job.design.source_factory(job.spec, plan.device, reused=False),
        callbacks=_make_callbacks(job, plan, module),
        checkpoint=checkpoint,
    )
    return replace(gather_outcome(job, plan, net.module_, end), net=net)


def gather_outcome(
    job: Job[Raw, Inputs, Spec], plan: Plan, module: nn.Module, end: RunState
) -> Outcome[Inputs, Spec]:
    before = len(job.earlier_epochs)
    epochs = [_BLANK_EPOCH | row | {"epoch": n} for n, row in enumerate(end.history, before + 1)]
    best = None if plan.patience is None else best_epoch(end.history)
    model = Model(
        reader=job.reader,
        classes=job.classes,
        spec=job.spec,
        module=module.eval(),
        history=[*job.earlier_epochs, *epochs],
        hold_out_seed=job.hold_out_seed,
        stream=job.stream and job.stream.after(end, plan.make_optimizer.func.__name__),
    )
    return Outcome(
        model=model,
        settings=job.settings,
        plan=plan,
        n_epochs=len(epochs),
        best_epoch=best and before + best,
    )


def _make_callbacks(
    job: Job[Raw, Inputs, Spec], plan: Plan, module: nn.Module
) -> list[NamedCallback]:
    callbacks = adapt_callbacks(
        [] if job.params.callbacks is None else job.params.callbacks,
        Context(
            parameter_names=[name for name, _ in module.named_parameters()],
            has_validation=job.valid is not None,
            has_schedule=plan.schedule is not None,
            has_checkpoints=job.params.checkpoint_dir is not None,
            is_stream=job.stream is not None,
        ),
    )
    return [*callbacks, Progress(len(job.train.positions))] if job.params.verbose else callbacks
