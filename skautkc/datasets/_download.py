"""Downloading and unpacking archives, so that a file under `data_home` is whole or absent."""

import hashlib
import os
import tarfile
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory

from sklearn.datasets import get_data_home

from skautkc._optional import needs_extra
from skautkc._validation import check_flag


@dataclass(frozen=True)
class Archive:
    url: str
    md5: str

    @property
    def filename(self) -> str:
        return self.url.rpartition("/")[2]


def resolve_data_home(data_home: str | os.PathLike[str] | None) -> Path:
    return Path(get_data_home() if data_home is None else data_home).expanduser().resolve()


def ensure_unpacked(archive: Archive, name: str, home: Path, download_if_missing: bool) -> Path:
    """The file or folder `name` from the top of `archive`, which is fetched if `home` lacks it."""
    check_flag(download_if_missing, "download_if_missing")
    wanted = home / name
    if wanted.exists():
        return wanted

    file = home / archive.filename
    must_download = not (file.is_file() and _md5(file) == archive.md5)
    if must_download and not download_if_missing:
        damage = f" {file} is there, but fails its checksum." if file.exists() else ""
        raise FileNotFoundError(
            f"{wanted} does not exist.{damage} Pass download_if_missing=True, or the data_home "
            f"that holds {name!r}."
        )
    home.mkdir(parents=True, exist_ok=True)
    if must_download:
        _download(archive, file)
    _unpack(file, home)
    if not wanted.exists():
        raise OSError(f"{file} does not hold {name!r}.")
    return wanted


def check_listed_images(listed: Sequence[str], present: Collection[str], folder: Path) -> None:
    """Refuse a copy that another program left half unpacked."""
    missing = [path for path in listed if path not in present]
    if missing:
        raise incomplete_copy(
            folder, f"{len(missing)} of {len(listed)} images are missing, such as {missing[0]}"
        )


def incomplete_copy(folder: Path, problem: str) -> OSError:
    return OSError(
        f"The copy in {folder} is incomplete or damaged: {problem}. "
        "Remove it to have it unpacked or fetched again."
    )


def _md5(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _staging_folder(home: Path) -> TemporaryDirectory[str]:
    # Inside `home`, because a rename is atomic only within one file system.
    return TemporaryDirectory(prefix=".partial-", dir=home)


def _download(archive: Archive, file: Path) -> None:
    with needs_extra("vision"):
        from torchvision.datasets.utils import download_url

    with _staging_folder(file.parent) as staging:
        try:
            download_url(archive.url, staging, file.name, archive.md5)
        except (OSError, HTTPException, RuntimeError) as error:  # the last is a wrong checksum
            raise OSError(
                f"Could not download an intact {archive.url} ({error}). Try again, or put a copy "
                f"with the MD5 sum {archive.md5} in {file.parent}."
            ) from error
        Path(staging, file.name).replace(file)


def _unpack(file: Path, home: Path) -> None:
    with _staging_folder(home) as staging:
        try:
            if file.suffix == ".zip":
                # zipfile needs no filter: it strips ".." and roots from names, and makes no links.
                with zipfile.ZipFile(file) as zip_archive:
                    zip_archive.extractall(staging)
            else:
                with tarfile.open(file) as tar_archive:
                    tar_archive.extractall(staging, filter="data")
        except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
            raise OSError(f"Could not unpack {file}: {error}") from error

        for entry in Path(staging).iterdir():
            _move_unless_present(entry, home / entry.name)


def _move_unless_present(source: Path, destination: Path) -> None:
    try:
        if not destination.exists():
            source.rename(destination)
    except OSError:
        if not destination.exists():  # otherwise another process finished first
            raise
