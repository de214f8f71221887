"""Embeddings of text from a sentence-transformers model, which travels as its files."""

import hashlib
import json
import os
import re
import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from skautkc._optional import needs_extra

if TYPE_CHECKING:
    import torch
    from sentence_transformers import SentenceTransformer

Device: TypeAlias = "str | torch.device"

CACHE_BYTES = 2**29

# What a stored model may hold: weights as safetensors, vocabularies and known settings.
_FOLDER = r"([\w-]+/)*"
_VOCABULARY = r"(tokenizer|added_tokens|\w*vocab[\w-]*)\.json"
_TOKENIZER_SETTINGS = r"(tokenizer_config|special_tokens_map|\w*processor_config)\.json"
_SETTINGS = (
    r"(modules|config|config_sentence_transformers|model\.safetensors\.index|(sentence_bert|router"
    r"|cnn|lstm|wordembedding|whitespacetokenizer)_config)\.json"
)
_FILE = re.compile(
    rf"{_FOLDER}({_VOCABULARY}|{_TOKENIZER_SETTINGS}|{_SETTINGS}"
    r"|\w[\w.-]*\.(safetensors|txt|model|codes|spm|tokenizer|jinja))"  # Jinja runs in a sandbox
)
_KNOWN_KEYS = frozenset(
    """
    idx name path type kwargs __version__ model_type prompts default_prompt_name similarity_fn_name
    truncate_dim max_seq_length do_lower_case transformer_task modality_config module_input_name
    module_output_name processing_kwargs unpad_inputs query_length document_length
    embedding_dimension word_embedding_dimension include_prompt pooling_mode pooling_mode_cls_token
    pooling_mode_mean_tokens pooling_mode_max_tokens pooling_mode_mean_sqrt_len_tokens
    pooling_mode_weightedmean_tokens pooling_mode_lasttoken in_features out_features bias
    activation_function use_residual dimension dropout layer_start num_hidden_layers types structure
    parameters tokenizer_class update_embeddings vocab stop_words word_weights unknown_word_weight
    cumulative_term_frequency hidden_dim num_layers bidirectional in_embedding_dimension
    in_word_embedding_dimension out_channels kernel_sizes stride_sizes
    """.split()  # noqa: SIM905
)
_OWN = r"sentence_transformers\.([a-z_]+\.)*([A-Z]\w*\.)?"  # in 5.0, Dense is in the module Dense
_KNOWN_VALUES = {
    "path": rf"{_FOLDER}[\w-]*",
    "type": rf"[\w-]*|{_OWN}(Transformer|StaticEmbedding|WordEmbeddings|BoW|CLIPModel|Pooling|Dense"
    r"|Normalize|LayerNorm|Dropout|WeightedLayerPooling|WordWeights|CNN|LSTM|Router|Asym)",
    "activation_function": r"\w*|torch\.nn\.(modules\.(activation|linear)\.)?"
    r"(Identity|Tanh|Sigmoid|ReLU|LeakyReLU|ELU|GELU|SiLU|Mish|Softplus)",
    "tokenizer_class": rf"\w*(Tokenizer|TokenizerFast|Backend)|{_OWN}WhitespaceTokenizer",
    "processor_class": r"\w*Processor",
    "method": r"forward|get_[a-z]+_features",
}
_PLAIN = r"[^./\\]*"  # neither a dotted name, a file nor a repository
_FREE_TEXT = re.compile(
    r"\w*_(tokens?|regex|version)|added_tokens_decoder|chat_template|prompts|__version__|id2label"
    r"|_?name_or_path|task_specific_params|vocab|stop_words|word_weights|never_split"
)
_LOADING_OPTION = re.compile(
    r"\w*_implementation(_internal)?|quantization_config|trust_remote_code|weights_only"
    r"|transformers_weights|(model|config|tokenizer|processor)_(kw)?args"
)

_lock = threading.RLock()
_models: weakref.WeakValueDictionary[bytes, "SentenceModel"] = weakref.WeakValueDictionary()


class _EmbeddingCache:
    """The vectors that were used last, up to `CACHE_BYTES`."""

    def __init__(self) -> None:
        self._vectors: OrderedDict[bytes, np.ndarray] = OrderedDict()
        self._n_bytes = 0

    def get(self, key: bytes) -> np.ndarray | None:
        if key in self._vectors:
            self._vectors.move_to_end(key)
        return self._vectors.get(key)

    def add(self, key: bytes, vector: np.ndarray) -> None:
        self._vectors[key] = vector.copy()  # a view would keep its whole batch alive
        self._n_bytes += vector.nbytes
        while self._n_bytes > CACHE_BYTES:
            self._n_bytes -= self._vectors.popitem(last=False)[1].nbytes


_cache = _EmbeddingCache()
_is_forked = False


def _after_fork() -> None:
    """A child has none of its parent's threads, so it must not wait for them."""
    global _lock, _is_forked
    _lock, _is_forked = threading.RLock(), True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class SentenceModel:
    """A model's files. A process has one instance for each model, however many encoders use it."""

    def __init__(self, files: dict[str, np.ndarray], digest: bytes) -> None:
        self.files, self._digest = files, digest
        self._network: SentenceTransformer | None = None

    @classmethod
    def named(cls, name: str) -> "SentenceModel":
        """The model in a folder, or under this name on the Hugging Face Hub."""
        folder = Path(name).expanduser()
        with _lock:
            if not folder.is_dir():
                return _fetch(name, changed_at=0)
            changed_at = max(path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")])
            return _fetch(str(folder.resolve()), changed_at)

    @classmethod
    def from_files(cls, files: dict[str, np.ndarray]) -> "SentenceModel":
        _check_files(files)
        digest = hashlib.sha256()
        for name in sorted(files):
            digest.update(f"{name}\0{len(files[name])}\0".encode())
            digest.update(files[name].data)
        with _lock:
            return _models.setdefault(digest.digest(), cls(files, digest.digest()))

    def __reduce__(self) -> tuple[object, tuple[dict[str, np.ndarray]]]:
        return SentenceModel.from_files, (self.files,)

    def _unpack(self) -> "SentenceTransformer":
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            for name, content in self.files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                checked = json.dumps(_parse(content)).encode() if _holds_settings(name) else content
                Path(folder, name).write_bytes(bytes(checked))
            return _load(folder, local_files_only=True).float()  # float16 is slow on a CPU

    def embed(self, texts: list[str], device: Device) -> np.ndarray:
        """A float32 row of length 1 for each text. "auto" takes a GPU if there is one."""
        texts = [text.encode(errors="replace").decode() for text in texts]  # no lone surrogates
        keys = {text: hashlib.sha256(self._digest + text.encode()).digest() for text in texts}
        with _lock:
            known = {text: _cache.get(key) for text, key in keys.items()}
            vectors = {text: vector for text, vector in known.items() if vector is not None}
            if new := [text for text in known if text not in vectors]:
                for text, vector in zip(new, self._run(new, device), strict=True):
                    vectors[text] = vector
                    _cache.add(keys[text], vector)
        return np.stack([vectors[text] for text in texts])

    def _run(self, texts: list[str], device: Device) -> np.ndarray:
        if self._network is None:
            self._network = self._unpack()
        import torch

        if device in (None, "auto"):
            device = "cuda" if torch.cuda.is_available() else "cpu"
        # A caller's autocast must not reach vectors that other calls will get from the cache.
        with _library(), torch.autocast(torch.device(device).type, enabled=False):
            vectors = self._network.encode(
                texts, device=str(device), normalize_embeddings=True, show_progress_bar=False
            )
        return np.asarray(vectors, dtype=np.float32)


@contextmanager
def _library() -> Iterator[None]:
    """sentence-transformers, without progress bars."""
    with needs_extra("text"):
        import sentence_transformers  # noqa: F401
        import torch
        from transformers.utils import logging

    if _is_forked:  # OpenMP would wait for the parent's threads
        torch.set_num_threads(1)
    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if had_bars:
            logging.enable_progress_bar()


def _load(source: str, *, local_files_only: bool) -> "SentenceTransformer":
    with _library():
        import torch
        from sentence_transformers import SentenceTransformer

        with torch.random.fork_rng([]), torch.inference_mode(False), torch.device("cpu"):
            return SentenceTransformer(
                source, device="cpu", local_files_only=local_files_only, trust_remote_code=False
            )


@lru_cache(maxsize=4)
def _fetch(source: str, changed_at: int) -> SentenceModel:
    """`changed_at` keeps a folder that has been written again from being taken for the old one."""
    try:
        network = _load(source, local_files_only=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"text_encoder={source!r} could not be loaded. Give the folder of a "
            f"sentence-transformers model, or its name on the Hugging Face Hub. ({error})"
        ) from error
    with _library(), tempfile.TemporaryDirectory() as folder:
        network.save(folder, create_model_card=False, safe_serialization=True)
        files = {
            path.relative_to(folder).as_posix(): np.fromfile(path, dtype=np.uint8)
            for path in sorted(Path(folder).rglob("*"))
            if path.is_file()
        }
    return SentenceModel.from_files(files)


def _check_files(files: dict[str, np.ndarray]) -> None:
    """A stored model may come from anyone, so it must not write elsewhere or name other code."""
    for name, content in files.items():
        if not _FILE.fullmatch(name):
            strange: object = name
        elif _holds_settings(name):
            strange = next(_strange_settings(PurePosixPath(name).name, _parse(content)), None)
        else:
            continue
        if strange is not None:
            raise ValueError(
                f"The text encoder needs {strange!r}, in {name}. Only weights, settings, "
                "vocabularies and the modules of sentence-transformers itself can be stored or "
                "loaded."
            )


def _holds_settings(name: str) -> bool:
    return name.endswith(".json") and not re.fullmatch(_VOCABULARY, PurePosixPath(name).name)


def _parse(content: np.ndarray) -> object:
    """The settings, without `auto_map`, which offers remote code in place of the library's."""
    return json.loads(
        content.tobytes(),
        object_pairs_hook=lambda pairs: {k: v for k, v in pairs if k != "auto_map"},
    )


def _strange_settings(file_name: str, settings: object) -> Iterator[object]:
    if file_name.endswith(".index.json") and isinstance(settings, dict):
        shards = settings.get("weight_map", {}).values()
        yield from (name for name in shards if not re.fullmatch(r"[\w-]+\.safetensors", name))
        return
    for entry in settings if isinstance(settings, list) else [settings]:
        if not isinstance(entry, dict):
            yield str(entry)
            continue
        # Each architecture and tokenizer has keys of its own, so only their values can be judged.
        is_architecture = file_name == "config.json" and "model_type" in entry
        if not (is_architecture or re.fullmatch(_TOKENIZER_SETTINGS, file_name)):
            yield from sorted(entry.keys() - _KNOWN_KEYS)
        for folder, module in entry.get("types", {}).items():  # a router's own modules
            yield from _strange_values("", {"path": folder, "type": module})
        yield from _strange_values("", entry)


def _strange_values(key: str, value: object) -> Iterator[object]:
    """Settings, at any depth, that could make a library import, call, fetch or open something."""
    if _FREE_TEXT.fullmatch(key) or key == "types" or value is None:
        return
    if _LOADING_OPTION.fullmatch(key):
        yield key
    elif isinstance(value, dict):
        for inner_key, inner in value.items():
            yield from _strange_values(inner_key, inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _strange_values(key, inner)
    elif isinstance(value, str) and not re.fullmatch(_KNOWN_VALUES.get(key, _PLAIN), value):
        yield value
