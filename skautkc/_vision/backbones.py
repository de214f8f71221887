"""Builds image backbones. The one place that imports timm."""

import copy
import os
import pickle
import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from skautkc._devices import cpu_copy
from skautkc._optional import needs_extra
from skautkc._validation import check_count, check_flag, is_auto
from skautkc._vision.encoder import ImageEncoder

_IMAGENET_PREPROCESSING: dict[str, Any] = {
    "input_size": (3, 224, 224),
    "crop_pct": 0.875,
    "crop_mode": "center",
    "interpolation": "bicubic",
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}


def _timm() -> Any:
    # Imported late: it is optional, and takes seconds.
    with needs_extra("vision"):
        import timm
    return timm


def describe_backbone(backbone: Any, image_size: Any, auto_limit: int | None) -> dict[str, Any]:
    """Plain data from which `build_encoder` makes the backbone with no network.

    An `image_size` of "auto" is the backbone's own, or `auto_limit` if that is smaller and the
    backbone takes any size. "module" is the user's own module, or None for a timm name.
    """
    options: dict[str, Any]
    if isinstance(backbone, nn.Module):
        name, options, config = None, {}, getattr(backbone, "pretrained_cfg", {})
    else:
        name, options, config = _look_up(backbone)
    given = {key: value for key, value in config.items() if value is not None}
    config = _IMAGENET_PREPROCESSING | given
    size, is_fixed = config["input_size"][-1], config.get("fixed_input_size")
    if not is_auto(image_size):
        size = check_count(image_size, "image_size")
    elif auto_limit is not None and not is_fixed:
        size = min(size, auto_limit)
    if name is not None and is_fixed:
        options["img_size"] = size
    framing = {key: config[key] for key in ("crop_pct", "crop_mode", "interpolation")}
    return {
        "module": None if name else cpu_copy(backbone),
        "timm_name": name,
        "timm_options": options,
        "mean": list(config["mean"]),
        "std": list(config["std"]),
        "framing": {"size": size, **framing},
    }


def _look_up(name: Any) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The architecture's registered name, its constructor's arguments and its preprocessing."""
    timm = _timm()
    if isinstance(name, str) and name.startswith(("hf-hub:", "hf_hub:")):
        config, architecture, options = timm.models.load_model_config_from_hf(name[7:])
        return architecture, dict(options), config
    _check_name(name)
    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        tags = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise ValueError(f"timm has no weights {name!r}; it has {', '.join(tags)}.") from error
    if config is None:
        return name, {}, {}
    return ".".join(filter(None, [config.architecture, config.tag])), {}, config.to_dict()


def _check_name(name: Any) -> None:
    if not (isinstance(name, str) and _timm().is_model(name)):
        raise ValueError(
            "backbone must be a torch module or the name of a timm model, such as "
            f"'resnet18.a1_in1k' (see timm.list_pretrained()); got {name!r}."
        )


def build_encoder(
    description: dict[str, Any], name: Any = None, pretrained: Any = False
) -> ImageEncoder:
    """With `pretrained`, the weights are those of the timm model `name`, or those in a file."""
    if description["module"] is not None:
        backbone = copy.deepcopy(description["module"])
    elif isinstance(pretrained, str | os.PathLike):
        backbone = _create_from_file(description, Path(pretrained).expanduser())
    elif check_flag(pretrained, "pretrained, if not a file,"):
        backbone = _create(name, description, pretrained=True)
    else:
        # The description may come from a file, which must not make timm fetch or open anything.
        _check_name(description["timm_name"])
        backbone = _create(
            description["timm_name"], description, pretrained=False, checkpoint_path=None
        )
    encoder = ImageEncoder(backbone, description["mean"], description["std"])
    return encoder.to(memory_format=torch.channels_last)


def _create(name: str, description: dict[str, Any], **options: Any) -> nn.Module:
    options = description["timm_options"] | options | {"num_classes": 0}
    return _timm().create_model(name, **options)


def _create_from_file(description: dict[str, Any], path: Path) -> nn.Module:
    name = description["timm_name"]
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


def check_backbone(backbone: Any, pretrained: Any) -> None:
    n_outputs = getattr(backbone, "num_classes", 0)
    if n_outputs and hasattr(backbone, "pretrained_cfg"):
        warnings.warn(
            f"The backbone still has its head, so its {n_outputs} class scores would be "
            "the features. Create it with num_classes=0.",
            stacklevel=2,
        )
    if isinstance(backbone, nn.Module) and pretrained is not True:
        raise ValueError(
            "pretrained applies to timm names only. A backbone that is a module keeps the "
            "weights that it has, so leave pretrained out."
        )


def count_features(encoder: ImageEncoder, size: int) -> int:
    """The width of the backbone's output, found by trying it. Leaves it in evaluation mode."""
    blank = torch.zeros(2, 3, size, size, device=encoder.mean.device)
    try:
        with torch.no_grad():
            features = encoder.eval()(blank)
    except (RuntimeError, AssertionError) as error:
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
