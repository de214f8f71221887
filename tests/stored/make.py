"""Writes the files of the current format version, which every later release must open."""

from pathlib import Path

from skautkc._state import FORMAT_VERSION
from tests.stored import basics, checkpoints, codebooks, models, resumed, tables

if __name__ == "__main__":
    folder = Path(__file__).parent / f"v{FORMAT_VERSION}"
    basics.write(folder)
    models.write(folder / "models")
    checkpoints.write(folder / "checkpoints")
    tables.write(folder / "tables")
    resumed.write(folder / "resumed")
    codebooks.write(folder / "codebooks")
    for lock in folder.rglob("*.lock"):
        lock.unlink()
