import io
import json
import multiprocessing
import pickle
import shutil
import socket
import threading

import numpy as np
import pandas as pd
import pytest
import torch

from skautkc._columns import Encoder, check_rows, sentences
from skautkc._state.archive import read_archive, write_archive
from tests.columns import encoding

TEXTS = ["my card is lost", "where is my refund", "my card is lost", None]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tiny BERT with random weights."""
    from transformers import BertConfig, BertModel, BertTokenizer

    folder = tmp_path_factory.mktemp("bert")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "my", "card", "is", "lost", "refund"]
    (folder / "vocab.txt").write_text("\n".join(words))
    BertTokenizer(str(folder / "vocab.txt")).save_pretrained(folder)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    BertModel(BertConfig(vocab_size=10, num_hidden_layers=1, **sizes)).save_pretrained(folder)
    return folder


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch):
    monkeypatch.setattr(sentences, "_cache", sentences._EmbeddingCache())


@pytest.fixture
def embedded(monkeypatch):
    """The texts that have gone through a network."""
    texts, run = [], sentences.SentenceModel._run

    def recording(self, new, device):
        texts.extend(new)
        return run(self, new, device)

    monkeypatch.setattr(sentences.SentenceModel, "_run", recording)
    return texts


def fit(X, folder, **options):
    return encoding.fit(X, text_encoder=folder, **options)


def test_each_text_column_gets_the_models_unit_vectors(folder):
    from sentence_transformers import SentenceTransformer

    table = fit(pd.DataFrame({"a": TEXTS, "b": TEXTS[::-1]}), folder, text_features=[0, 1])[1]
    expected = SentenceTransformer(str(folder), device="cpu").encode(
        [text or "" for text in TEXTS], normalize_embeddings=True
    )
    np.testing.assert_allclose(table.embeddings, np.hstack([expected, expected[::-1]]), atol=1e-5)
    assert table.embeddings.dtype == np.float32


def test_many_encoders_share_one_model_and_embed_each_text_once(folder, embedded):
    first, second = fit(TEXTS, folder)[0], fit([*TEXTS, "new"], folder)[0]
    third = Encoder.from_state(pickle.loads(pickle.dumps(first.to_state())))
    third.transform(check_rows(TEXTS))
    assert first.sentence_model is second.sentence_model is third.sentence_model
    assert embedded == ["my card is lost", "where is my refund", "", "new"]


def test_the_cache_drops_what_was_used_longest_ago(folder, embedded, monkeypatch):
    monkeypatch.setattr(sentences, "CACHE_BYTES", 2 * 8 * 4)
    encoder = fit(["a", "b", "c"], folder)[0]
    for text in "badc":
        encoder.transform(check_rows([text]))
    assert "".join(embedded) == "abcadc"


def test_a_stored_encoder_needs_neither_the_folder_nor_a_network(folder, tmp_path, monkeypatch):
    encoder, table = fit(TEXTS, shutil.copytree(folder, tmp_path / "copy"))
    write_archive(tmp_path / "file", "test", encoder.to_state())
    shutil.rmtree(tmp_path / "copy")
    monkeypatch.setattr(sentences, "_models", {})
    monkeypatch.setattr(sentences, "_cache", sentences._EmbeddingCache())
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))
    loaded = Encoder.from_state(read_archive(tmp_path / "file", "test"))
    assert loaded.sentence_model is not encoder.sentence_model
    np.testing.assert_array_equal(loaded.transform(check_rows(TEXTS)).embeddings, table.embeddings)


def as_file(content):
    return np.frombuffer(content if type(content) is bytes else json.dumps(content).encode(), "u1")


def modules(**entry):
    return [{"path": "", "type": "sentence_transformers.models.Pooling"} | entry]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("../config.json", {}),
        ("pytorch_model.bin", {}),
        ("Modules.json", modules()),
        ("adapter_config.json", {}),
        ("modules.json", modules(type="my_package.Module")),
        ("modules.json", modules(type="sentence_transformers.util.http_get")),
        ("modules.json", modules(path="../other")),
        ("model.safetensors.index.json", {"weight_map": {"weight": "shard.txt"}}),
        ("sentence_bert_config.json", {"model_args": {"weights_only": False}}),
        ("sentence_bert_config.json", {"tokenizer_name_or_path": "other"}),
        ("sentence_bert_config.json", {"modality_config": {"text": {"method": "push_to_hub"}}}),
        ("1_Router/query_0_Dense/config.json", {"activation_function": "torch.seed"}),
        ("2_Dense/config.json", {"model_type": "bert", "activation_function": "os.getpid"}),
        ("router_config.json", {"types": {"pad_token": "my_package.Module"}}),
        ("router_config.json", {"types": {"../other": "sentence_transformers.models.Dense"}}),
        ("wordembedding_config.json", {"tokenizer_class": "my_package.Tokenizer"}),
        ("config.json", {"model_type": "bert", "text": {"_attn_implementation_internal": "a"}}),
        ("tokenizer_config.json", {"vocab_file": "/other/vocab.txt"}),
    ],
)
def test_stored_files_cannot_leave_their_folder_or_name_other_code(name, content):
    with pytest.raises(ValueError, match="Only weights, settings, vocabularies"):
        sentences.SentenceModel.from_files({name: as_file(content)})


def test_a_pickle_among_edited_files_is_never_opened(folder, tmp_path):
    class LeavesAMarker:
        def __reduce__(self):
            return (tmp_path / "marker").touch, ()

    shard = io.BytesIO()
    torch.save(LeavesAMarker(), shard)
    state = fit(TEXTS, folder)[0].to_state()
    files = state["sentence_model"] = dict(state["sentence_model"])
    del files["model.safetensors"]
    files["shard.txt"] = as_file(shard.getvalue())
    index = {"metadata": {}, "weight_map": {"pooler.dense.bias": "shard.txt"}}
    files["model.safetensors.index.json"] = as_file(index)
    files["sentence_bert_config.json"] = as_file({"model_args": {"weights_only": False}})
    with pytest.raises(ValueError, match="Only weights, settings, vocabularies"):
        Encoder.from_state(state).transform(check_rows(["a new text"]))
    assert not (tmp_path / "marker").exists()


@pytest.mark.filterwarnings("ignore:Importing from")
def test_a_router_and_a_dense_layer_can_be_stored(folder, tmp_path):
    from sentence_transformers import SentenceTransformer, models

    routes = models.Router.for_query_document([models.Dense(8, 4)], [models.Dense(8, 4)])
    network = SentenceTransformer(modules=[*SentenceTransformer(str(folder)), routes])
    network.save(str(tmp_path), create_model_card=False)
    expected = network.encode(TEXTS[:2], normalize_embeddings=True)
    np.testing.assert_allclose(fit(TEXTS[:2], tmp_path)[1].embeddings, expected, atol=1e-5)


def test_every_file_of_a_tokenizer_is_kept_and_half_precision_is_not(folder, tmp_path, capfd):
    from transformers import BertModel, PhobertTokenizer

    BertModel.from_pretrained(folder).half().save_pretrained(tmp_path / "model")
    (tmp_path / "vocab.txt").write_text("my 1\nis 1\n")
    (tmp_path / "bpe.codes").write_text("m y</w> 1\ni s</w> 1\n")
    tokenizer = PhobertTokenizer(str(tmp_path / "vocab.txt"), str(tmp_path / "bpe.codes"))
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    tokenizer.save_pretrained(tmp_path / "model")
    capfd.readouterr()
    encoder, table = fit(["my", "is"], tmp_path / "model")
    assert {"bpe.codes", "chat_template.jinja"} <= encoder.sentence_model.files.keys()
    assert not np.allclose(*table.embeddings)
    assert encoder.sentence_model._network.dtype == torch.float32
    assert "%|" not in capfd.readouterr().err


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_child_that_is_forked_while_a_thread_embeds_answers(folder):
    encoder = fit(TEXTS, folder)[0]
    has_started, may_end = threading.Event(), threading.Event()

    def pause(*_):
        if not has_started.is_set():
            has_started.set()
            may_end.wait()

    def embed(text):
        encoder.transform(check_rows([text]), device="cpu")

    with encoder.sentence_model._network[0].register_forward_pre_hook(pause):
        thread = threading.Thread(target=embed, args=["card"])
        thread.start()
        has_started.wait(30)
        child = multiprocessing.get_context("fork").Process(target=embed, args=["refund"])
        child.start()
        child.join(30)
        child.kill()
        may_end.set()
        thread.join()
    assert child.exitcode == 0


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"text_encoder=.* could not be loaded"):
        fit(TEXTS, tmp_path)


def test_an_encoder_without_text_warns():
    with pytest.warns(UserWarning, match="no column is text"):
        assert fit(np.eye(2), "any name")[0].sentence_model is None
