"""Downloading and unpacking archives, so that a file under `data_home` is whole or absent."""

import hashlib
import os
import tarfile
import zipfile
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from sklearn.datasets import get_data_home

from skautkc._optional import needs_extra
from skautkc._validation import check_flag


class Archive(NamedTuple):
    site: str
    filename: str
    md5: str


class DataHome:
    def __init__(self, path: str | os.PathLike[str] | None, download_if_missing: bool) -> None:
        self.may_download = check_flag(download_if_missing, "download_if_missing")
        self.path = Path(get_data_home() if path is None else path).expanduser().resolve()

    def unpacked(self, archive: Archive, name: str) -> Path:
        """The file or folder `name` from the top of `archive`, which is fetched if need be."""
        wanted, file = self.path / name, self.path / archive.filename
        if wanted.exists():
            return wanted
        must_download = not (file.is_file() and _md5(file) == archive.md5)
        if must_download and not self.may_download:
            damage = f" {file} is there, but fails its checksum." if file.exists() else ""
            raise FileNotFoundError(
                f"{wanted} does not exist.{damage} Pass download_if_missing=True, or the "
                f"data_home that holds {name!r}."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        # Inside the home, because a rename is atomic only within one file system.
        with TemporaryDirectory(prefix=".partial-", dir=self.path) as staging:
            if must_download:
                _download(archive, staging, self.path).replace(file)
            _unpack(file, staging)
            for entry in Path(staging).iterdir():
                _move_unless_present(entry, self.path / entry.name)
        if not wanted.exists():
            raise OSError(f"{file} does not hold {name!r}.")
        return wanted


def _md5(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _download(archive: Archive, staging: str, home: Path) -> Path:
    with needs_extra("vision"):
        from torchvision.datasets.utils import download_url

    url = f"{archive.site}/{archive.filename}"
    try:
        download_url(url, staging, archive.filename, archive.md5)
    except (OSError, HTTPException, RuntimeError) as error:  # the last is a wrong checksum
        raise OSError(
            f"Could not download an intact {url} ({error}). Try again, or put a copy with the MD5 "
            f"sum {archive.md5} in {home}."
        ) from error
    return Path(staging, archive.filename)


def _unpack(file: Path, folder: str) -> None:
    try:
        if file.suffix == ".zip":
            # zipfile needs no filter: it strips ".." and roots from names, and makes no links.
            with zipfile.ZipFile(file) as zip_archive:
                zip_archive.extractall(folder)
        else:
            with tarfile.open(file) as tar_archive:
                tar_archive.extractall(folder, filter="data")
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise OSError(f"Could not unpack {file}: {error}") from error


def _move_unless_present(source: Path, destination: Path) -> None:
    try:
        if not destination.exists():
            source.rename(destination)
    except OSError:
        if not destination.exists():  # otherwise another process finished first
            raise
