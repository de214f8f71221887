"""A network with an official list of codes."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from skorch.callbacks import Callback

from skautkc import AUTKCClassifier, Codebook, make_autkc_scorer, predict_top_k
from skautkc.losses import LOSS_NAMES
from skautkc.model_selection import BatchedGridSearchCV
from skautkc.persistence import load_model, save_model
from tests.stored.checkpoints import fit_until

EXAMPLES = Path(__file__).parents[2] / "examples"
CODES, ANSWERS = (pd.read_csv(EXAMPLES / f"{name}.csv", dtype=str) for name in ("codes", "answers"))
BOOK = Codebook(CODES["code"], descriptions=CODES["title"], parents="prefix")
X, Y = ANSWERS[["answer"]][:300], ANSWERS["code"][:300]
LEAVES = sorted(code for code in CODES["code"] if len(code) == 3)


def coder(**params):
    options = {"hidden_layer_sizes": (32,), "max_epochs": 12, "lr": 0.03, "random_state": 0}
    return AUTKCClassifier(**{"codebook": BOOK, "dropout": 0.2} | options | params)


@pytest.fixture(scope="module")
def fitted():
    return coder().fit(X, Y)


def test_a_code_without_rows_is_found_by_its_title(fitted):
    assert fitted.classes_.tolist() == LEAVES
    labels, _ = predict_top_k(fitted, pd.DataFrame({"answer": ["midwife", "a roofer"]}), k=2)
    assert "113" in labels[0]
    assert "313" in labels[1]


def test_an_inner_code_is_a_class_if_it_is_used_and_an_unlisted_one_is_an_error():
    assert "11" in coder(max_epochs=1).fit(X[:3], ["11", "111", "112"]).classes_
    with pytest.raises(ValueError, match="'999'"):
        coder().fit(X[:3], ["999", "111", "112"])
    with pytest.raises(ValueError, match="'999'"):
        coder(max_epochs=1).fit(X, Y).add_classes(["999"])


@pytest.mark.parametrize("loss", LOSS_NAMES)
def test_every_loss(loss):
    assert coder(loss=loss, max_epochs=5).fit(X, Y).score(X, Y) > 0.5


def test_a_table_without_text(blobs):
    y = np.array(LEAVES)[blobs[1]]
    model = coder().fit(blobs[0], y)
    assert (model.classes_.tolist(), model.score(blobs[0], y) > 0.8) == (LEAVES, True)


def test_it_is_saved_and_pickled(fitted, tmp_path):
    save_model(fitted, tmp_path / "model")
    for copy in (load_model(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        assert copy.codebook == BOOK
        np.testing.assert_array_equal(copy.predict_proba(X), fitted.predict_proba(X))


def test_a_checkpoint_resumes(fitted, tmp_path, epochs):
    fit_until(9, coder(), X, Y, tmp_path)
    epochs.clear()
    resumed = coder(checkpoint_dir=tmp_path).fit(X, Y)
    assert epochs == [10, 11, 12]
    np.testing.assert_allclose(resumed.predict_proba(X), fitted.predict_proba(X), atol=1e-5)


def test_a_stream_takes_its_classes_from_the_codebook():
    model = coder()
    for _ in range(12):
        model.partial_fit(X, Y)
    assert model.classes_.tolist() == LEAVES
    assert "113" in predict_top_k(model, pd.DataFrame({"answer": ["midwife"]}), k=2)[0]


def test_descriptions_are_never_held_out():
    seen = {}

    class Watch(Callback):
        def on_epoch_end(self, net, dataset_train, dataset_valid, **kwargs):
            seen.update(train=dataset_train.positions, valid=dataset_valid.positions)

    model = coder(early_stopping=True, max_epochs=1, validation_fraction=0.5, callbacks=[Watch()])
    model.fit(X, Y, sample_weight=1 + np.arange(len(X)) % 2)
    assert seen["valid"].max() < len(X)
    assert (seen["train"] >= len(X)).sum() == len(LEAVES)


def test_the_batched_search_gives_the_stock_scores():
    options = {
        "scoring": make_autkc_scorer(5),
        "cv": ShuffleSplit(1, random_state=0),
        "refit": False,
    }
    grid = {"k": [1, 3], "lr": [0.003, 0.03]}
    stock, batched = (
        kind(coder(max_epochs=3), grid, **options).fit(X, Y).cv_results_["mean_test_score"]
        for kind in (GridSearchCV, BatchedGridSearchCV)
    )
    np.testing.assert_allclose(batched, stock, atol=0.01)


def test_the_tree_lends_a_code_without_rows_what_its_siblings_have_learnt(blobs):
    labels = np.array(["a1", "b1", "c1", "d1", "e1", "f1"])
    codes = [f"{group}{end}" for group in "abcdef" for end in ("", "1", "2")]
    model = coder(codebook=Codebook(codes, parents="prefix")).fit(blobs[0], labels[blobs[1]])
    without_rows = model.decision_function(blobs[0])[:, 1::2]
    assert (without_rows.argmax(1) == blobs[1]).mean() > 0.8


def test_held_out_rows_tell_how_much_goes_to_codes_without_rows(monkeypatch):
    monkeypatch.setattr("skautkc.neural_network._trial._MAX_EPOCHS", 12)
    monkeypatch.setattr("skautkc.neural_network._trial._MAX_FOLDS", 2)
    random = np.random.default_rng(0)
    words = np.array(["".join(word) for word in random.choice(list("abcdefgh"), (60, 6))])
    titles = np.array([" ".join(random.choice(words, 3)) for _ in range(400)])
    book = Codebook(np.arange(400), descriptions=titles)

    def share_and_truth(n_used):
        y = random.integers(n_used, size=700)
        noisy = [
            f"sale {' '.join(title.split()[:2])} {random.choice(words)}" for title in titles[y]
        ]
        rows = pd.DataFrame({"text": noisy})
        model = coder(codebook=book, max_epochs="auto", batch_size=128, lr=0.05)
        proba = model.fit(rows[:400], y[:400]).predict_proba(rows[400:])
        is_new = ~np.isin(model.classes_, y[:400])
        return proba[:, is_new].sum(1).mean(), is_new[y[400:]].mean()

    share, truth = share_and_truth(400)
    assert truth > 0.3
    assert share == pytest.approx(truth, abs=0.12)
    assert share_and_truth(10)[0] < 0.02


def test_a_stream_that_starts_with_one_text_gets_the_network_for_text():
    stream = AUTKCClassifier(text_features=["answer"]).partial_fit(X[:1], Y[:1], classes=LEAVES)
    assert stream.hidden_layer_sizes_ == (256,)


def test_descriptions_that_no_column_can_take_get_a_warning():
    phrases = pd.DataFrame({"answer": "code " + Y.str[0]})
    for rows in (phrases, TfidfVectorizer().fit_transform(X["answer"])):
        with pytest.warns(UserWarning, match="descriptions go unused"):
            coder(max_epochs=1).fit(rows, Y)
