"""Uses an AUTKC loss in a stock skorch net, with a warm-up, real probabilities and our scorer."""

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split
from skorch import NeuralNetClassifier
from torch import nn

from skautkc import make_autkc_scorer
from skautkc.losses import AUTKCLoss


class WarmedUpNet(NeuralNetClassifier):
    def __init__(self, *args, cross_entropy_epochs=0, **kwargs):
        super().__init__(*args, **kwargs)
        self.cross_entropy_epochs = cross_entropy_epochs

    # Switching with set_params(criterion=...) would reset the optimizer.
    def get_loss(self, y_pred, y_true, *args, **kwargs):
        if len(self.history) <= self.cross_entropy_epochs:
            return nn.functional.cross_entropy(y_pred, y_true.to(y_pred.device))
        return super().get_loss(y_pred, y_true, *args, **kwargs)

    # The scorer prefers raw scores: small probabilities underflow into ties.
    def decision_function(self, X):
        return self.forward(X).numpy()


def make_net():
    return WarmedUpNet(
        nn.Linear,
        module__in_features=64,
        module__out_features=10,
        criterion=AUTKCLoss,
        cross_entropy_epochs=10,
        max_epochs=15,
        optimizer=torch.optim.AdamW,
        lr=0.05,
        # With a criterion that it does not know, skorch returns logits as probabilities.
        predict_nonlinearity=nn.Softmax(dim=1),
        # skorch's defaults hold out a fifth of the rows, and do not shuffle.
        train_split=None,
        iterator_train__shuffle=True,
        verbose=0,
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    X, y = load_digits(return_X_y=True)
    # skorch needs float32 features, and the labels 0 to C - 1 as int64.
    X, y = (X / 16).astype(np.float32), y.astype(np.int64)
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    search = GridSearchCV(make_net(), {"criterion__k": [1, 3]}, scoring=make_autkc_scorer(5), cv=2)
    search.fit(X_train, y_train)
    print(f"{search.best_params_}: test AUTKC@5 {search.score(X_test, y_test):.4f}")
