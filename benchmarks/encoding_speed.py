"""The time and memory of all that a fit on text does before training, beside scikit-learn.

    python -m benchmarks.encoding_speed DATA/coding/esco_26_languages

The rival is a pair of TF-IDF vectorisers, for the same word and character n-grams. Each run is a
new process. Memory is the rise of the process's peak, after its imports and the loading of texts.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from skorch.callbacks import Callback

from benchmarks.timing import print_hardware
from skautkc import AUTKCClassifier


class TrainingBeganError(Exception):
    pass


class StopAtTraining(Callback):
    def on_train_begin(self, net: object, **_: object) -> None:
        raise TrainingBeganError


def prepare_ours(texts: list[str], labels: np.ndarray) -> None:
    with suppress(TrainingBeganError):
        AUTKCClassifier(callbacks=[StopAtTraining()], max_epochs=5).fit(texts, labels)


def vectorise(texts: list[str], labels: np.ndarray) -> list[object]:
    options = {"sublinear_tf": True, "dtype": np.float32}
    words = TfidfVectorizer(ngram_range=(1, 2), **options)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), min_df=2, **options)
    return [words.fit_transform(texts), characters.fit_transform(texts)]


RIVALS = {"scikit-learn": vectorise, "skautkc": prepare_ours}


def measure(rival: str, folder: Path, column: str, share: float) -> np.ndarray:
    """Millions of characters, CPU seconds and megabytes (on Linux)."""

    def now() -> np.ndarray:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        return np.array([time.process_time(), peak])

    rows = pd.read_csv(folder / "train.csv.gz", dtype=str, keep_default_na=False)
    rows = rows.sample(frac=share, random_state=0)
    texts, labels = rows[column].tolist(), rows["label"].to_numpy()
    RIVALS[rival](texts[:50], np.arange(50) % 2)  # for imports that wait until the first call
    start = now()
    RIVALS[rival](texts, labels)
    return np.append(sum(map(len, texts)) / 1e6, now() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds train.csv.gz, with a column 'label'")
    parser.add_argument("--column", default="text", help="the column of text")
    parser.add_argument("--shares", type=float, nargs="+", default=[0.25, 1], help="of the rows")
    args = parser.parse_args()

    print_hardware()
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for share in args.shares:
            costs = [
                pool.submit(measure, r, args.folder, args.column, share).result() for r in RIVALS
            ]
            for rival, (size, seconds, megabytes) in zip(RIVALS, costs, strict=True):
                spent = f"{seconds:.1f} s ({seconds / costs[0][1]:.2f}), {megabytes:.0f} MB"
                print(f"{size:.1f} million characters, {rival}: {spent}")


if __name__ == "__main__":
    main()
