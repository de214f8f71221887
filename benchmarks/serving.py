"""What it costs to load a saved BANKING77 model in a new process, and to predict with it.

With --library, another checkout fits, saves and serves its own model, in turns with this one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import print_hardware

FIT = """
import sys
import pandas as pd
from skautkc import AUTKCClassifier
from skautkc.persistence import save_model
rows = pd.read_csv(sys.argv[1])
save_model(AUTKCClassifier(max_epochs=2).fit(rows["text"], rows["category"]), sys.argv[2])
"""
REPORT = """
import re, time
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
found = {"new process, s": time.process_time(), "peak, MB": int(peak) / 1024}
"""
IMPORTS = f"import pandas, sklearn.linear_model{REPORT}import json; print(json.dumps(found))"
SERVE = f"""
import csv, json, sys
from skautkc import predict_top_k
from skautkc.persistence import load_model
model = load_model(sys.argv[2])
predict_top_k(model, ["Where is my new card?"], k=5){REPORT}
texts = [row["text"] for row in csv.DictReader(open(sys.argv[1], encoding="utf-8", newline=""))]
start = time.process_time()
for text in texts[::50]:
    predict_top_k(model, [text], k=5)
found["one more text, ms"] = 1000 * (time.process_time() - start) / len(texts[::50])
start = time.process_time()
predict_top_k(model, texts[:10_000], k=5)
found["10,000 texts, s"] = time.process_time() - start
print(json.dumps(found))
"""


def run(program: str, library: Path, folder: str, *arguments: Path | str) -> str:
    environment = os.environ | {"PYTHONPATH": str(library.resolve()), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.check_output(command, env=environment, cwd=folder, text=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds banking77")
    parser.add_argument("--library", type=Path, help="another checkout")
    args = parser.parse_args()
    texts, here = args.data.resolve() / "banking77/train.csv", Path(__file__).parents[1]
    libraries = {"this checkout": here} | ({"the other": args.library} if args.library else {})
    rivals = {"importing linear_model and pandas": (IMPORTS, here)}
    rivals |= {name: (SERVE, library) for name, library in libraries.items()}
    found: dict[str, list[dict[str, float]]] = {name: [] for name in rivals}
    with tempfile.TemporaryDirectory() as folder:
        for name, library in libraries.items():
            run(FIT, library, folder, texts, name)
        for _ in range(3):
            for name, (program, library) in rivals.items():
                found[name].append(json.loads(run(program, library, folder, texts, name)))
    print_hardware()
    for name, runs in found.items():
        print(f"{name}:", "; ".join(f"{key} {min(r[key] for r in runs):.3g}" for key in runs[0]))


if __name__ == "__main__":
    main()
