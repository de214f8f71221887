"""Scores an untuned classifier on DINOv2's frozen features of CIFAR-100. It resumes."""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks.data import load_images
from benchmarks.timing import print_hardware
from skautkc import AUTKCClassifier, BackboneFeatures
from skautkc.metrics import make_multi_scorer

BACKBONE = "vit_small_patch14_dinov2.lvd142m"
PART_SIZE = 1000


def extract(
    extractor: BackboneFeatures, images: np.ndarray, folder: Path
) -> tuple[np.ndarray, float]:
    """The features, and the CPU seconds that they took. Finished parts are kept in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    features, seconds = [], 0.0
    for first in range(0, len(images), PART_SIZE):
        file = folder / f"{first}.npz"
        if not file.exists():
            start, unfinished = time.process_time(), folder / "unfinished.npz"
            X = extractor.transform(images[first : first + PART_SIZE])
            np.savez(unfinished, X=X, seconds=time.process_time() - start)
            unfinished.replace(file)
        with np.load(file) as part:
            features.append(part["X"])
            seconds += float(part["seconds"])
    return np.concatenate(features), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--image-size", type=int, default=None)
    parser.add_argument("--train-images", type=int, default=50_000)
    args = parser.parse_args()
    if args.train_images % PART_SIZE:
        parser.error("--train-images must be a multiple of 1,000")

    print_hardware()
    data = load_images("cifar100", args.data)
    extractor = BackboneFeatures(BACKBONE, image_size=args.image_size or "auto").fit(data.X_train)
    size = extractor.image_size_
    folder = args.data / "features" / f"cifar100-dinov2-{size}"
    X_test, test_seconds = extract(extractor, data.X_test, folder / "test")
    rows = np.random.default_rng(0).permutation(len(data.X_train))[: args.train_images]
    X_train, train_seconds = extract(extractor, data.X_train[rows], folder / "train")
    print(f"Features at {size} pixels: {(train_seconds + test_seconds) / 60:.0f} CPU minutes")

    start = time.process_time()
    model = AUTKCClassifier(random_state=0).fit(X_train, data.y_train[rows])
    print(f"Fit: {(time.process_time() - start) / 60:.1f} CPU minutes")
    scores = make_multi_scorer(autkc=(3, 5, 10), top_k=(1, 5))(model, X_test, data.y_test)
    print(", ".join(f"{name} {score:.4f}" for name, score in scores.items()))


if __name__ == "__main__":
    main()
