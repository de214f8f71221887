"""Trains jobs that differ only in their rates, decays and losses, as each would train alone.

Jobs with one rate, decay and length are one run until their warm-up ends, and branch there. The
epochs are cut into stages, in which no run branches or ends, and a stage's runs are stacked.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from torch import nn

from skautkc._training.collapse import check_loss, check_weights
from skautkc._training.fingerprint import fingerprint
from skautkc._training.net import NamedCallback
from skautkc._training.plan import Plan
from skautkc._training.rows import Rows
from skautkc._training.run_state import RunState
from skautkc._training.sources import SourceFactory
from skautkc._training.stacking import stack_plans, stack_states, unstack_state
from skautkc._training.tensors import weights_of
from skautkc._training.train import train
from skautkc.neural_network import _pilot
from skautkc.neural_network._batch.capacity import Capacity
from skautkc.neural_network._batch.grouping import cut, group_by, trunk_of
from skautkc.neural_network._batch.layers import stack_network
from skautkc.neural_network._job import Job
from skautkc.neural_network._running import Outcome, gather_outcome, plan_job
from skautkc.neural_network._settings import warn_if_all_warmup
from skautkc.neural_network._starting_module import starting_module


def train_together(jobs: Sequence[Job]) -> Iterator[tuple[int, Outcome | ValueError]]:
    """Yield each job's position with its outcome, or with the error if it diverged."""
    plan = plan_job(jobs[0])
    rows, _ = jobs[0].rows(plan.device)
    network = starting_module(jobs[0], plan, rows)
    capacity = Capacity.estimate(jobs[0].spec, network, plan.batch_size, plan.device)
    make_source = jobs[0].design.source_factory(jobs[0].spec, plan.device, reused=False)
    trainer = _Trainer(network, make_source, capacity.n_stacked if all(map(_stacks, jobs)) else 1)
    if _pilot.needs_pilot(jobs[0]):
        jobs = trainer.with_chosen_lengths(jobs, rows)
    for wave in _waves(jobs, capacity.n_kept):
        plans = [plan_job(jobs[at]) for at in wave]
        for at, plan, end in zip(wave, plans, trainer.train_in_stages(plans, rows), strict=True):
            yield at, trainer.outcome(jobs[at], plan, end)


def _stacks(job: Job) -> bool:
    """An instance may take a mean over its rows, and noise would be drawn in another order."""
    return isinstance(job.params.loss, str) and job.params.loss != "noised_top_k_hinge"


def _waves(jobs: Sequence[Job], size: int) -> list[list[int]]:
    order = [
        at for trunk in group_by(range(len(jobs)), lambda at: trunk_of(jobs[at])) for at in trunk
    ]
    return cut(order, max(1, size))


def _run_of(plan: Plan, epoch: int, stacks: bool) -> tuple[str, int, float, float, int]:
    """Equal for plans that are the same up to the end of this epoch. It sorts by the loss."""
    options = plan.make_optimizer.keywords
    since = plan.n_warmup_epochs if epoch >= plan.n_warmup_epochs else -1
    # A loss that stacks has only numbers and names for options, so its repr is whole, and quicker.
    loss = (repr if stacks else fingerprint)(plan.criterion_in(epoch))
    return loss, since, options["lr"], options["weight_decay"], plan.n_epochs


@dataclass(frozen=True)
class _Trainer:
    network: nn.Module
    """As every job starts. It never trains."""
    make_source: SourceFactory
    n_stacked: int

    def with_chosen_lengths(self, jobs: Sequence[Job], rows: Rows) -> list[Job]:
        kept, held_out = _pilot.split_for_pilot(jobs[0], rows)
        lengths: dict[tuple[float, float], int] = {}
        for stack in cut([trunk[0] for trunk in group_by(jobs, trunk_of)], self.n_stacked):
            watch = _pilot.LengthWatch(held_out, len(stack))
            plans = [_pilot.plan_pilot(job) for job in stack]
            self._train(plans, [self._start()] * len(stack), kept, plans[0].n_epochs, [watch])
            lengths |= zip(map(trunk_of, stack), watch.lengths, strict=True)
        return [job.lasting(lengths[trunk_of(job)]) for job in jobs]

    def train_in_stages(self, plans: Sequence[Plan], rows: Rows) -> list[RunState]:
        states = [self._start()] * len(plans)
        changes = {min(plan.n_warmup_epochs, plan.n_epochs) for plan in plans}
        for first, last in pairwise(sorted({0, *changes, *(plan.n_epochs for plan in plans)})):
            keys = {
                at: _run_of(plan, first, self.n_stacked > 1)
                for at, plan in enumerate(plans)
                if plan.n_epochs > first
            }
            runs = group_by(sorted(keys, key=keys.__getitem__), keys.__getitem__)
            for stack in cut(runs, self.n_stacked):
                leaders = [run[0] for run in stack]
                starts = [states[at] for at in leaders]
                ends = self._train([plans[at] for at in leaders], starts, rows, last)
                for run, end in zip(stack, ends, strict=True):
                    for at in run:
                        states[at] = end
        return states

    def outcome(self, job: Job, plan: Plan, end: RunState) -> Outcome | ValueError:
        warn_if_all_warmup(job.settings)
        network = copy.deepcopy(self.network)
        network.load_state_dict(end.weights)
        try:
            for epoch, row in enumerate(end.history, 1):
                check_loss(float(row["train_loss"] or 0), epoch, job.settings.lr)
            check_weights(network, len(end.history), job.settings.lr)
        except ValueError as error:
            return error
        return gather_outcome(job, plan, network, end)

    def _start(self) -> RunState:
        return RunState(weights_of(self.network))

    def _train(
        self,
        plans: Sequence[Plan],
        starts: Sequence[RunState],
        rows: Rows,
        until: int,
        callbacks: Sequence[NamedCallback] = (),
    ) -> list[RunState]:
        network, first = copy.deepcopy(self.network), len(starts[0].history)
        parameters = [name for name, _ in network.named_parameters()]
        plan, start = plans[0], starts[0]
        if len(plans) > 1:
            network = stack_network(network, len(plans))
            plan, start = stack_plans(plans, first), stack_states(starts, parameters)
        plan = replace(plan, pauses_after=until, may_diverge=True)
        end, net = train(
            network, plan, rows, None, start, make_source=self.make_source, callbacks=callbacks
        )
        if len(plans) == 1:
            return [end]
        ends = []
        for place, (plan, start) in enumerate(zip(plans, starts, strict=True)):
            phase = "warmup" if first < plan.n_warmup_epochs else "main"
            epochs = [
                {"epoch": row["epoch"], "phase": phase}
                | {name: float(row[name][place]) for name in ("lr", "train_loss")}
                for row in net.history[first:]
            ]
            one = unstack_state(end, parameters, place)
            ends.append(replace(one, history=[*start.history, *epochs]))
        return ends
