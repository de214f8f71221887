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


def require_torch(purpose: str) -> None:
    """A server's install may leave torch out. `purpose` is the subject of the error's sentence."""
    try:
        import skorch  # noqa: F401
        import torch  # noqa: F401
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{purpose} needs torch and skorch, and {error.name} is not installed. Without them, "
            "skautkc only predicts with its own models of tables and text, on a CPU. Run: pip "
            "install torch skorch"
        ) from error
