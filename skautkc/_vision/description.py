"""What is known of a backbone before it is built: its name, its sizes and its preprocessing."""

import math
import re
from dataclasses import dataclass, fields
from typing import Self, TypedDict

import torch
from torch import nn

from skautkc._devices import cpu_copy
from skautkc._vision.framing import FramingState
from skautkc._vision.images import check_images, typical_side
from skautkc._vision.timm_library import check_timm_name, explain_failed_download, import_timm
from skautkc._warn import warn_user

_DINOV2_PATCH, _DINOV2_MIN_PATCHES = 14, 10
_QUERY_WEIGHTS = re.compile(r"\b((to_)?(q|qk|qkv|query)(_proj)?\.|in_proj_weight)")


class Description(TypedDict):
    """Plain data from which a backbone is built with no network. It is stored as it is."""

    module: nn.Module | None  # the user's own, or None for a timm name
    timm_name: str | None
    timm_options: dict[str, object]
    mean: list[float]
    std: list[float]
    framing: FramingState


@dataclass(frozen=True)
class Preprocessing:
    """The entries of timm's `pretrained_cfg` that we use. The defaults are ImageNet's."""

    input_size: tuple[int, int, int] = (3, 224, 224)
    fixed_input_size: bool = False
    crop_pct: float = 0.875
    crop_mode: str = "center"
    interpolation: str = "bicubic"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    @classmethod
    def from_config(cls, config: dict) -> Self:
        names = (field.name for field in fields(cls))
        return cls(**{name: config[name] for name in names if config.get(name) is not None})

    @classmethod
    def of_module(cls, module: nn.Module) -> Self:
        return cls.from_config(getattr(module, "pretrained_cfg", {}))


@dataclass(frozen=True)
class BackboneFacts:
    preprocessing: Preprocessing
    timm_name: str | None
    timm_options: dict[str, object]
    module: nn.Module | None = None

    def natural_size(self, X: object) -> int:
        """The size that the backbone was trained at, but for DINOv2 on small images.

        DINOv2 learnt from crops of many sizes, so it does not need its slow 518 pixels.
        """
        own_size = self.preprocessing.input_size[-1]
        if X is None or "dinov2" not in (self.timm_name or ""):
            return own_size
        n_patches = math.ceil(typical_side(check_images(X)) / _DINOV2_PATCH)
        return min(own_size, max(_DINOV2_MIN_PATCHES, n_patches) * _DINOV2_PATCH)

    def check_size(self, size: int) -> None:
        """A transformer sees whole patches only, and timm drops the rest without a word."""
        found = re.search(r"_patch(\d+)", self.timm_name or "")
        if found is None or size % (patch := int(found[1])) == 0:
            return
        below = max(patch, size - size % patch)
        problem = (
            f"{self.timm_name} cuts images into patches of {patch} pixels, so image_size should "
            f"be a multiple of {patch}, such as {below} or {below + patch}; got {size}."
        )
        if size < patch:
            raise ValueError(problem)
        warn_user(f"{problem} It may ignore the last {size % patch} rows and columns of pixels.")

    def describe(self, size: int) -> Description:
        own, options = self.preprocessing, self.timm_options
        if self.timm_name is not None and own.fixed_input_size:
            options = options | {"img_size": size}
        return {
            "module": cpu_copy(self.module),
            "timm_name": self.timm_name,
            "timm_options": options,
            "mean": list(own.mean),
            "std": list(own.std),
            "framing": {
                "size": size,
                "crop_pct": own.crop_pct,
                "crop_mode": own.crop_mode,
                "interpolation": own.interpolation,
            },
        }


def look_up(backbone: str | nn.Module, *, follow_renames: bool = True) -> BackboneFacts:
    """Without `follow_renames`, a deprecated name gets ImageNet's preprocessing, as in format 1."""
    if isinstance(backbone, nn.Module):
        return BackboneFacts(Preprocessing.of_module(backbone), None, {}, backbone)
    if isinstance(backbone, str) and backbone.startswith(("hf-hub:", "hf_hub:")):
        return _look_up_on_hub(backbone)
    timm, name = import_timm(), check_timm_name(backbone)
    if follow_renames:
        name = timm.models.get_deprecated_models().get(name) or name
    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        tags = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise ValueError(f"timm has no weights {name!r}; it has {', '.join(tags)}.") from error
    if config is None:
        return BackboneFacts(Preprocessing(), name, {})
    full_name = ".".join(filter(None, [config.architecture, config.tag]))
    return BackboneFacts(Preprocessing.from_config(config.to_dict()), full_name, {})


def _look_up_on_hub(name: str) -> BackboneFacts:
    load_config = import_timm().models.load_model_config_from_hf
    try:
        with explain_failed_download(name):
            config, architecture, options = load_config(name[len("hf-hub:") :])
    except KeyError as error:
        raise ValueError(
            f"{name!r} is not in timm's format. As backbone, pass timm's own name for the model, "
            "such as 'vit_small_patch14_dinov2.lvd142m' for facebook/dinov2-small (see "
            "timm.list_pretrained()), or a torch module from (N, 3, H, W) to (N, d)."
        ) from error
    return BackboneFacts(Preprocessing.from_config(config), architecture, dict(options))


def is_transformer(description: Description) -> bool:
    """Whether the backbone trains like a transformer, and not like a ResNet.

    Most of timm's are built for one size. The others have attention between layer norms.
    """
    backbone, options = description["module"], description["timm_options"]
    if "img_size" in options or (
        backbone is not None and Preprocessing.of_module(backbone).fixed_input_size
    ):
        return True
    if backbone is None:
        with torch.device("meta"):  # only the layers' names, with no weights
            name = check_timm_name(description["timm_name"])
            options = options | {"pretrained": False, "checkpoint_path": None}
            backbone = import_timm().create_model(name, **options)
    has_attention = any(_QUERY_WEIGHTS.search(name) for name, _ in backbone.named_parameters())
    kinds = {type(layer).__name__.lower() for layer in backbone.modules()}
    return has_attention and any("layernorm" in kind or "rmsnorm" in kind for kind in kinds)
