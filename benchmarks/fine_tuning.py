"""Fine-tunes the default ResNet-18 on CIFAR-100, and prints its test scores. It resumes."""

import argparse
import time
from pathlib import Path

from benchmarks.data import load_images
from benchmarks.timing import print_hardware
from skautkc import AUTKCImageClassifier
from skautkc.metrics import make_multi_scorer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--image-size", type=int, default=None)
    parser.add_argument("--epochs", type=int, default=None)
    parser.add_argument("--loss", default=AUTKCImageClassifier().loss)
    args = parser.parse_args()

    print_hardware()
    data = load_images("cifar100", args.data)
    model = AUTKCImageClassifier(
        loss=args.loss,
        image_size=args.image_size or "auto",
        max_epochs=args.epochs or "auto",
        checkpoint_dir=args.data / "checkpoints",
        random_state=0,
        verbose=True,
    )
    start = time.process_time()
    model.fit(data.X_train, data.y_train)
    minutes = (time.process_time() - start) / 60
    print(f"{model.max_epochs_} epochs at {model.image_size_} pixels, {minutes:.0f} CPU minutes")
    scores = make_multi_scorer(autkc=(3, 5, 10), top_k=(1, 5))(model, data.X_test, data.y_test)
    print(", ".join(f"{name} {score:.4f}" for name, score in scores.items()))


if __name__ == "__main__":
    main()
