"""A progress bar over the steps of training."""

from skorch.callbacks import Callback
from tqdm.auto import tqdm

from skautkc._training.net import Net
from skautkc._training.rows import batch_sizes


class Progress(Callback):
    def __init__(self, n_rows: int, title: str = "") -> None:
        self.n_rows, self.title = n_rows, title

    def on_train_begin(self, net: Net, **kwargs: object) -> None:
        steps = len(batch_sizes(self.n_rows, net.batch_size))
        self.bar_ = tqdm(
            total=steps * net.max_epochs, initial=steps * len(net.history), unit="step"
        )
        net.after_step = self.bar_.update

    def on_epoch_begin(self, net: Net, **kwargs: object) -> None:
        epoch = f"epoch {len(net.history)}/{net.max_epochs}"
        self.bar_.set_description(f"{self.title}, {epoch}" if self.title else epoch, refresh=False)

    def on_epoch_end(self, net: Net, **kwargs: object) -> None:
        row = net.history[-1]
        shown = {name: row[name] for name in ("phase", "train_loss", "valid_autkc") if name in row}
        self.bar_.set_postfix(shown, refresh=False)

    def on_train_end(self, net: Net, **kwargs: object) -> None:
        net.after_step = None
        self.bar_.close()
        del self.bar_
