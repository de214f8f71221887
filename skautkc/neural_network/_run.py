"""The steps that `fit` and `partial_fit` share, before and after a run of the net."""

from typing import Any

from skorch.history import History
from torch import nn

from skautkc._training.checkpoint import scalar_history
from skautkc._training.net import Net
from skautkc._training.plan import Plan
from skautkc._training.progress import Progress
from skautkc._training.rows import Rows
from skautkc._training.skorch_callbacks import Context, adapt_callbacks
from skautkc.neural_network._planning import (
    AUTO_SETTINGS,
    make_plan,
    resolve_settings,
)


def rebuild_net(model: Any) -> Net:
    """A net for a model that was stored without one."""
    fitted = {name: getattr(model, f"{name}_") for name in AUTO_SETTINGS}
    plan = plan_run(model, resolve_settings(model, fitted), seed=0)
    net = Net(model.module_, plan, model._source_factory(plan.device), []).initialize()
    net.history = History({"batches": [], **row} for row in model.history_)
    return net


def describe_network(model: Any, X: Any, n_rows: int, goes_on: bool, seed: int) -> None:
    previous = model._architecture if goes_on else None
    first_seed = previous["seed"] if previous else seed
    model._architecture = model._describe_network(X, n_rows, previous) | {"seed": first_seed}


def plan_run(model: Any, settings: dict[str, Any], seed: int) -> Plan:
    return make_plan(
        model,
        settings,
        n_classes=len(model.classes_),
        epochs_before=len(model.history_),
        seed=seed,
        augment=model._make_augment(),
    )


def make_callbacks(
    model: Any,
    module: nn.Module,
    plan: Plan,
    train: Rows,
    valid: Rows | None,
    is_stream: bool = False,
) -> list[Any]:
    callbacks = adapt_callbacks(
        [] if model.callbacks is None else model.callbacks,
        Context(
            parameter_names=[name for name, _ in module.named_parameters()],
            has_validation=valid is not None,
            has_schedule=plan.schedule is not None,
            has_checkpoints=model.checkpoint_dir is not None,
            is_stream=is_stream,
        ),
    )
    return [*callbacks, Progress(len(train))] if model.verbose else callbacks


def record_run(model: Any, net: Net, settings: dict[str, Any]) -> None:
    before = len(model.history_)
    rows = [
        {"epoch": 0, "phase": "", "train_loss": 0.0, "lr": 0.0, "valid_autkc": None}
        | row
        | {"epoch": before + row["epoch"]}
        for row in scalar_history(net)
    ]
    model.history_ = [*model.history_, *rows]
    model.n_iter_ = len(rows)
    vars(model).update({f"{name}_": value for name, value in settings.items()})
    if model.k_ is not None:
        model.k_ = min(model.k_, len(model.classes_) - 1)
    model.optimizer_params_ = {
        name: value
        for name, value in net.plan.make_optimizer.keywords.items()
        if name not in settings
    }
    net.optimizer_.state.clear()  # twice the size of the weights, and on their device
    model.module_, model._net = net.module_.eval(), net
