"""The matcher, and codes that have no rows. The data is made up."""

import subprocess
import sys

import numpy as np
import pytest

from skautkc import AUTKCEnsembleClassifier, Codebook
from skautkc.persistence import load_model, save_model

CODES = [f"{group}{leaf}" for group in "abcdef" for leaf in range(8)]
UNSEEN = CODES[::8]


@pytest.fixture(scope="module")
def coding():
    """Rows name their code's group and one of its two words. Some codes have one row, or none."""
    rng = np.random.default_rng(0)

    def word():
        return "".join(rng.choice(list("bcdfghklmnprstaeiou"), 6))

    words, fillers = (
        {code: [word(), word()] for code in [*"abcdef", *CODES]},
        [word() for _ in CODES],
    )
    book = Codebook(
        list(words), descriptions=[" ".join(two) for two in words.values()], parents="prefix"
    )

    def texts(codes):
        return [
            " ".join(map(rng.choice, (words[code[0]], words[code], fillers, fillers)))
            for code in codes
        ]

    y = [code for code in CODES for _ in range(int(code[1]))]
    return book, texts(y), y, texts(CODES)


@pytest.mark.parametrize("members", [["matcher"], ["matcher", "forest", "linear"], "auto"])
def test_codes_without_rows_are_found(coding, members, tmp_path):
    book, X, y, X_new = coding
    model = AUTKCEnsembleClassifier(members=members, codebook=book, cv=2, random_state=0).fit(X, y)
    assert model.classes_.tolist() == CODES
    assert model.predict(X_new)[::8].tolist() == UNSEEN
    assert model.score(X_new, CODES) > 0.9
    np.testing.assert_allclose(model.predict_proba(X_new).sum(axis=1), 1, rtol=1e-5)
    save_model(model, tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(X_new), model.predict_proba(X_new))


def test_the_tree_alone_sends_an_unknown_row_to_its_group(coding):
    book, X, y, X_new = coding
    tree = Codebook(book.labels, parents="prefix")
    model = AUTKCEnsembleClassifier(members=["matcher"], codebook=tree, cv=2, random_state=0)
    model.fit(X, ["a", *y[1:]])
    assert model.classes_.tolist() == ["a", *CODES]
    assert [label[0] for label in model.predict(X_new[::8])] == list("abcdef")


def test_a_table_without_text_takes_a_codebook(blobs):
    book = Codebook(range(8), descriptions=list("abcdefgh"))
    model = AUTKCEnsembleClassifier(codebook=book, cv=2, random_state=0).fit(*blobs)
    assert model.classes_.tolist() == list(range(8))
    assert model.score(*blobs) > 0.85
    with pytest.raises(ValueError, match=r"'matcher' failed.*reads text"):
        model.set_params(members=["matcher"]).fit(*blobs)
    with pytest.raises(ValueError, match="codebook lacks"):
        model.fit(blobs[0], blobs[1] + 5)


def test_the_matcher_scores_random_labels_as_chance(coding):
    y = np.random.default_rng(0).integers(6, size=len(coding[1]))
    model = AUTKCEnsembleClassifier(members=["matcher"], k=1, random_state=0).fit(coding[1], y)
    assert model.cv_scores_["matcher"] < 0.3


WITHOUT_TORCH = """
import sys

class Missing:
    def find_spec(self, name, path, target=None):
        if name in ("torch", "skorch"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Missing())
from skautkc.persistence import load_model
model = load_model(sys.argv[1])
texts = sys.argv[2:]
labels = model.predict(texts)
assert "numba" not in sys.modules
model.set_params(members=["matcher"]).fit(texts, labels)
print(*labels)
"""


def test_serving_needs_no_torch_or_numba_and_the_matcher_fits_without_torch(coding, tmp_path):
    book, X, y, X_new = coding
    members = ["network", "matcher", "forest", "kernel", "linear"]
    model = AUTKCEnsembleClassifier(members=members, codebook=book, cv=2, random_state=0).fit(X, y)
    save_model(model, tmp_path / "model")
    assert not hasattr(load_model(tmp_path / "model"), "cv_proba_")
    command = [sys.executable, "-c", WITHOUT_TORCH, tmp_path / "model", *X_new]
    answer = subprocess.run(command, capture_output=True, text=True)
    assert answer.stdout.split() == model.predict(X_new).tolist(), answer.stderr
