"""The one place that imports timm, and what to say when it cannot find a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from skautkc._optional import needs_extra


def import_timm() -> ModuleType:
    # Imported late: it is optional, and takes seconds.
    with needs_extra("vision"):
        import timm
    return timm


def check_timm_name(name: object) -> str:
    if not (isinstance(name, str) and import_timm().is_model(name)):
        raise ValueError(
            "backbone must be a torch module or the name of a timm model, such as "
            f"'resnet18.a1_in1k' (see timm.list_pretrained()); got {name!r}."
        )
    return name


@contextmanager
def explain_failed_download(name: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            f"Could not fetch {name!r}, and it is not in timm's cache. Check the name and the "
            "network. To work offline, pass timm's own name for the model as backbone, and a "
            f"file of its weights as pretrained. The cause: {error!s:.300}"
        ) from error
