"""Accepts the tickets that are safe to route unseen, and lists five candidates for the others.

python examples/banking77_tickets.py train train.csv tickets.safetensors
python examples/banking77_tickets.py route test.csv tickets.safetensors
"""

import argparse

from skautkc import AUTKCClassifier, AutoAcceptClassifier, predict_top_k
from skautkc.datasets import load_features
from skautkc.persistence import load_model, save_model

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("step", choices=["train", "route"])
parser.add_argument("csv", help="has the column text and, to train on, category")
parser.add_argument("model", help="the file that train writes and route reads")
args = parser.parse_args()

if args.step == "train":
    X, y = load_features(args.csv, target="category", as_frame=True, return_X_y=True)
    model = AutoAcceptClassifier(AUTKCClassifier(random_state=0), target_accuracy=0.98).fit(X, y)
    save_model(model, args.model)
    print(f"Expect {model.accepted_share_:.0%} of new tickets to be accepted.")
else:
    model = load_model(args.model)
    X = load_features(args.csv, columns="text", header=True, as_frame=True).data
    labels, chances = predict_top_k(model, X, k=5, response_method="predict_proba")
    for text, accepted, names, ps in zip(X["text"], model.accept(X), labels, chances, strict=True):
        candidates = ", ".join(f"{name} {p:.0%}" for name, p in zip(names, ps, strict=True))
        print(repr(text), f"accept: {names[0]}" if accepted else f"ask: {candidates}", sep="\n  ")
