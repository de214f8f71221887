"""Builds image backbones."""

import copy
import os
import pickle
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from skautkc._validation import check_flag
from skautkc._vision.description import Description
from skautkc._vision.encoder import ImageEncoder
from skautkc._vision.timm_library import check_timm_name, explain_failed_download, import_timm

Pretrained = bool | str | os.PathLike[str]

_IMAGENET_CLASSES = 1000


def build_encoder(
    description: Description, name: str | nn.Module | None = None, pretrained: Pretrained = False
) -> ImageEncoder:
    """With `pretrained`, the weights are those of the timm model `name`, or those in a file."""
    if description["module"] is not None:
        backbone = copy.deepcopy(description["module"])
    elif isinstance(pretrained, str | os.PathLike):
        backbone = _create_from_file(description, Path(pretrained).expanduser())
    elif check_flag(pretrained, "pretrained, if not a file,"):
        with explain_failed_download(name):
            backbone = _create(str(name), description, pretrained=True)
    else:
        # The description may come from a file, which must not make timm fetch or open anything.
        name = check_timm_name(description["timm_name"])
        backbone = _create(name, description, pretrained=False, checkpoint_path=None)
    encoder = ImageEncoder(backbone, description["mean"], description["std"])
    return encoder.to(memory_format=torch.channels_last)


def _create(name: str, description: Description, **options: object) -> nn.Module:
    options = description["timm_options"] | options | {"num_classes": 0}
    try:
        return import_timm().create_model(name, **options)
    except (AssertionError, ZeroDivisionError) as error:
        raise ValueError(
            f"timm cannot build {name} for image_size={description['framing']['size']}. Leave it "
            f"at 'auto', or try a multiple of 32. The cause: {error!r}"
        ) from error


def _create_from_file(description: Description, path: Path) -> nn.Module:
    name = str(description["timm_name"])
    if not path.is_file():
        raise FileNotFoundError(f"pretrained is not True, False or a file: there is no {path}.")
    try:
        overlay = {"file": str(path), "custom_load": path.suffix == ".npz"}
        backbone, twin = (
            _create(name, description, pretrained=True, pretrained_cfg_overlay=overlay)
            for _ in range(2)
        )
    except (RuntimeError, SafetensorError, pickle.UnpicklingError, EOFError) as error:
        raise ValueError(f"{path} does not hold weights for {name}: {error!s:.300}") from error
    # timm only logs the layers that a file lacks. They stay random, so two loads differ in them.
    missing = [n for n, p in backbone.named_parameters() if not p.equal(twin.get_parameter(n))]
    if missing:
        raise ValueError(
            f"{path} lacks {len(missing)} of the weights of {name}, such as {missing[0]!r}. Save "
            "the timm model's own state_dict(), with no prefix and not nested in another dict."
        )
    return backbone


def check_backbone(backbone: str | nn.Module, pretrained: Pretrained) -> None:
    if isinstance(backbone, nn.Module) and (n_scores := _count_class_scores(backbone)):
        raise ValueError(
            f"The backbone still has its head, so its {n_scores} class scores would be the "
            "features. Create it with timm's num_classes=0, or replace its last layer with "
            "torch.nn.Identity()."
        )
    if isinstance(backbone, nn.Module) and pretrained is not True:
        raise ValueError(
            "pretrained applies to timm names only. A backbone that is a module keeps the "
            "weights that it has, so leave pretrained out."
        )


def _count_class_scores(backbone: nn.Module) -> int:
    """The width of the head that timm or torchvision gave a model, or 0 if that is gone."""
    config = getattr(backbone, "pretrained_cfg", None)
    if config is not None:
        name = f"{config.get('architecture')}.{config.get('tag')}"
        is_embedding = "clip" in name and "_ft_" not in name  # CLIP's head scores no classes
        n_classes = 0 if is_embedding else getattr(backbone, "num_classes", 0)
    elif type(backbone).__module__.startswith("torchvision.models"):
        n_classes = _IMAGENET_CLASSES
    else:
        return 0
    layers = [layer for layer in backbone.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    return n_classes if layers and len(layers[-1].weight) == n_classes else 0


def count_features(encoder: ImageEncoder, size: int) -> int:
    """The width of the backbone's output, found by trying it. Leaves it in evaluation mode."""
    blank = torch.zeros(2, 3, size, size, device=encoder.mean.device)
    try:
        with torch.no_grad():
            features = encoder.eval()(blank)
    except (RuntimeError, AssertionError, ZeroDivisionError) as error:
        raise ValueError(
            f"The backbone fails on images of shape (n_images, 3, {size}, {size}), so it may "
            f"need another image_size: {error}"
        ) from error
    if not isinstance(features, Tensor) or features.ndim != 2:
        found = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise ValueError(
            f"The backbone must return shape (n_images, n_features), but 2 images gave {found}. "
            "End it with pooling and torch.nn.Flatten()."
        )
    return features.shape[1]
