"""The same training job, as a bare torch loop, in stock skorch and in skautkc."""

import itertools

import torch
from skorch import NeuralNetClassifier
from torch import nn

from skautkc import AUTKCClassifier
from skautkc.losses import AUTKCLoss

OPTIMIZER = {"lr": 1e-3, "weight_decay": 0.01}


def network(sizes):
    layers = [(nn.Linear(a, b), nn.GELU()) for a, b in itertools.pairwise(sizes)]
    return nn.Sequential(*list(itertools.chain(*layers))[:-1])


def bare_loop(X, y, sizes, batch_size, n_epochs, device="cpu"):
    X, y = torch.from_numpy(X).to(device), torch.from_numpy(y).to(device)
    module, criterion = network(sizes).to(device), AUTKCLoss()
    optimizer = torch.optim.AdamW(module.parameters(), fused=True, **OPTIMIZER)
    for _ in range(n_epochs):
        for rows in torch.randperm(len(X), device=device).split(batch_size):
            optimizer.zero_grad()
            loss = criterion(module(X[rows]), y[rows])
            loss.backward()
            optimizer.step()
    loss.item()  # waits for a GPU


def stock_skorch(X, y, sizes, batch_size, n_epochs, device="cpu"):
    NeuralNetClassifier(
        network(sizes),
        criterion=AUTKCLoss,
        optimizer=torch.optim.AdamW,
        optimizer__fused=True,
        optimizer__weight_decay=OPTIMIZER["weight_decay"],
        lr=OPTIMIZER["lr"],
        max_epochs=n_epochs,
        batch_size=batch_size,
        train_split=None,
        iterator_train__shuffle=True,
        device=device,
        verbose=0,
    ).fit(X, y)


def skautkc(X, y, sizes, batch_size, n_epochs, device="cpu", standardize=False):
    AUTKCClassifier(
        hidden_layer_sizes=sizes[1:-1],
        dropout=0,
        input_dropout=0,
        standardize=standardize,
        cross_entropy_epochs=0,
        max_epochs=n_epochs,
        batch_size=batch_size,
        device=device,
        **OPTIMIZER,
    ).fit(X, y)
