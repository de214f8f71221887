"""One run of training, from a starting state to an end state."""

from collections.abc import Sequence
from contextlib import nullcontext

from torch import nn

from skautkc._training.checkpoint import Checkpoint
from skautkc._training.net import NamedCallback, Net
from skautkc._training.plan import Plan
from skautkc._training.rows import Rows
from skautkc._training.run_state import RunState
from skautkc._training.sources import SourceFactory


def train(
    module: nn.Module,
    plan: Plan,
    rows: Rows,
    valid: Rows | None,
    start: RunState | None,
    *,
    make_source: SourceFactory,
    callbacks: Sequence[NamedCallback] = (),
    checkpoint: Checkpoint | None = None,
) -> tuple[RunState, Net]:
    """Train the module in place. What a checkpoint holds goes before `start`."""
    if checkpoint is not None:
        callbacks = [*callbacks, checkpoint]  # last, so that it stores what the others did
    net = Net(module, plan, make_source, list(callbacks)).initialize()
    with checkpoint.resumed(plan.n_warmup_epochs) if checkpoint else nullcontext() as stored:
        start = stored or start
        if start is not None:
            net.restore(start)
        if start is not None and start.finished:
            return start, net
        net.train(rows, valid)
    state = net.run_state()
    if checkpoint is not None:
        checkpoint.finish(state)
    net.optimizer_.state.clear()  # twice the size of the weights, and on their device
    return state, net
