"""Exports a fitted network with torch.export and ONNX, and ranks with onnxruntime alone.

It needs: pip install onnx onnxscript onnxruntime
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from sklearn.datasets import load_digits

from skautkc import AUTKCClassifier, predict_top_k

X, y = load_digits(return_X_y=True)
X = X.astype(np.float32)
model = AUTKCClassifier(max_epochs=10, random_state=0).fit(X[:1500], y[:1500])

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    # module_ holds the standardisation too, so it takes the features as they come.
    rows = {0: torch.export.Dim("rows")}
    program = torch.export.export(
        model.module_.cpu(), (torch.tensor(X[:2]),), dynamic_shapes=[rows]
    )
    torch.export.save(program, folder / "model.pt2")
    torch.onnx.export(program, f=folder / "model.onnx", input_names=["X"], verbose=False)
    (folder / "classes.json").write_text(json.dumps(model.classes_.tolist()))

    # The server needs nothing but these files, NumPy and onnxruntime.
    classes = np.array(json.loads((folder / "classes.json").read_text()))
    [scores] = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"X": X[1500:]})
    served = classes[np.argsort(-scores, axis=1, kind="stable")[:, :5]]

expected, _ = predict_top_k(model, X[1500:], k=5)
print(f"The same top five labels for {(served == expected).all(1).sum()} of {len(served)} rows")
