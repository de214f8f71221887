"""One error for every missing optional dependency."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This feature needs the package {error.name!r}, which comes with skautkc's "
            f"{extra!r} extra. In a clone of skautkc, run: pip install '.[{extra}]'"
        ) from error
