"""Embeddings of text from a sentence-transformers model, which travels as its files."""

import hashlib
import json
import tempfile
import threading
import weakref
from collections import OrderedDict
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np

from skautkc._optional import needs_extra

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

CACHE_BYTES = 2**29
# Weights, settings and vocabularies: nothing that is unpickled or run.
_SUFFIXES = {".safetensors", ".json", ".txt", ".model"}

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


class SentenceModel:
    """A model's files. A process has one instance for each model, however many encoders use it."""

    def __init__(self, files: dict[str, np.ndarray], digest: bytes) -> None:
        self.files, self._digest = files, digest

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

    @cached_property
    def _network(self) -> "SentenceTransformer":
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            for name, content in self.files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content.data)
            return _load(folder, local_files_only=True)

    def embed(self, texts: list[str], device: str | None) -> np.ndarray:
        """A float32 row of length 1 for each text. `device=None` takes a GPU if there is one."""
        encoded = {text: text.encode(errors="replace") for text in texts}
        keys = {text: hashlib.sha256(self._digest + raw).digest() for text, raw in encoded.items()}
        with _lock:
            known = {text: _cache.get(key) for text, key in keys.items()}
            vectors = {text: vector for text, vector in known.items() if vector is not None}
            new = [text for text in known if text not in vectors]
            if new:
                fresh = self._run([encoded[text].decode() for text in new], device)
                for text, vector in zip(new, fresh, strict=True):
                    vectors[text] = vector
                    _cache.add(keys[text], vector)
        return np.stack([vectors[text] for text in texts])

    def _run(self, texts: list[str], device: str | None) -> np.ndarray:
        network = self._network
        import torch

        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        # A caller's autocast must not reach vectors that other calls will get from the cache.
        with torch.autocast(torch.device(device).type, enabled=False):
            vectors = network.encode(
                texts, device=device, normalize_embeddings=True, show_progress_bar=False
            )
        return np.asarray(vectors, dtype=np.float32)


def _load(source: str, *, local_files_only: bool) -> "SentenceTransformer":
    with needs_extra("text"):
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
    with tempfile.TemporaryDirectory() as folder:
        network.save(folder, create_model_card=False, safe_serialization=True)
        files = {
            path.relative_to(folder).as_posix(): np.fromfile(path, dtype=np.uint8)
            for path in sorted(Path(folder).rglob("*"))
            if path.suffix in _SUFFIXES and path.is_file()
        }
    return SentenceModel.from_files(files)


def _check_files(files: dict[str, np.ndarray]) -> None:
    """A stored model may come from anyone, so it must not write elsewhere or name other code."""
    modules = json.loads(files["modules.json"].tobytes()) if "modules.json" in files else []
    strange = [
        *(name for name in files if not _stays_inside(name) or Path(name).suffix not in _SUFFIXES),
        *(module["path"] for module in modules if not _stays_inside(module["path"])),
        *(m["type"] for m in modules if not m["type"].startswith("sentence_transformers.")),
    ]
    if strange:
        raise ValueError(
            f"The text encoder needs {strange[0]!r}. Only weights, settings, vocabularies and the "
            "modules of sentence-transformers itself can be stored or loaded."
        )


def _stays_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return not (path.is_absolute() or ".." in path.parts or "\\" in name or ":" in name)
