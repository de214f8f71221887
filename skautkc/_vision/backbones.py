"""Image backbones: what is known of one beforehand, and building it. Only this imports timm."""

import copy
import math
import os
import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Self, TypedDict

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from skautkc._devices import cpu_copy
from skautkc._optional import needs_extra
from skautkc._validation import check_flag
from skautkc._vision.images import Framing, check_images, typical_side
from skautkc._warn import warn_user

Pretrained = bool | str | os.PathLike[str]

_IMAGENET_CLASSES = 1000
_DINOV2_PATCH, _DINOV2_MIN_PATCHES = 14, 10
_CONFIG_NAMES = "input_size fixed_input_size crop_pct crop_mode interpolation mean std"
_QUERY_WEIGHTS = re.compile(r"\b((to_)?(q|qk|qkv|query)(_proj)?\.|in_proj_weight)")


class Description(TypedDict):
    """Plain data from which a backbone is built with no network. It is stored as it is."""

    module: nn.Module | None  # the user's own, or None for a timm name
    timm_name: str | None
    timm_options: dict[str, object]
    mean: list[float]
    std: list[float]
    framing: Framing


class ImageEncoder(nn.Module):
    """A backbone that takes pixels from 0 to 255, of shape (N, 3, H, W), and gives features."""

    __module__ = "skautkc.feature_extraction"
    mean: Tensor
    std: Tensor
    output_scale = 1.0

    def __init__(self, backbone: nn.Module, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.backbone = backbone
        self.frozen = False
        self.register_buffer("mean", 255 * torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        features = self.backbone((images.float() - self.mean) / self.std)
        return features if self.output_scale == 1 else self.output_scale * features.float()

    def freeze(self) -> Self:
        self.frozen = True
        return self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        # BatchNorm's statistics would drift in training mode, even without gradients.
        return super().train(mode and not self.frozen)


@dataclass(frozen=True)
class BackboneFacts:
    """A backbone, and what its `pretrained_cfg` in timm says. The defaults are ImageNet's."""

    module: nn.Module | None = None
    timm_name: str | None = None
    timm_options: dict[str, object] = field(default_factory=dict)
    input_size: tuple[int, int, int] = (3, 224, 224)
    fixed_input_size: bool = False
    crop_pct: float = 0.875
    crop_mode: str = "center"
    interpolation: str = "bicubic"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    def with_config(self, config: dict) -> Self:
        given = [name for name in _CONFIG_NAMES.split() if config.get(name) is not None]
        return replace(self, **{name: config[name] for name in given})

    def natural_size(self, X: object) -> int:
        """The size that the backbone was trained at, but for DINOv2 on small images.

        DINOv2 learnt from crops of many sizes, so it does not need its slow 518 pixels.
        """
        own_size = self.input_size[-1]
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
        is_built_for_size = self.timm_name is not None and self.fixed_input_size
        return {
            "module": cpu_copy(self.module),
            "timm_name": self.timm_name,
            "timm_options": self.timm_options | ({"img_size": size} if is_built_for_size else {}),
            "mean": list(self.mean),
            "std": list(self.std),
            "framing": {
                "size": size,
                "crop_pct": self.crop_pct,
                "crop_mode": self.crop_mode,
                "interpolation": self.interpolation,
            },
        }


def look_up(backbone: str | nn.Module, *, follow_renames: bool = True) -> BackboneFacts:
    """Without `follow_renames`, a deprecated name gets ImageNet's preprocessing, as in format 1."""
    if isinstance(backbone, nn.Module):
        return BackboneFacts(backbone).with_config(getattr(backbone, "pretrained_cfg", {}))
    if isinstance(backbone, str) and backbone.startswith(("hf-hub:", "hf_hub:")):
        return _look_up_on_hub(backbone)
    timm, name = _import_timm(), _check_timm_name(backbone)
    if follow_renames:
        name = timm.models.get_deprecated_models().get(name) or name
    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        tags = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise ValueError(f"timm has no weights {name!r}; it has {', '.join(tags)}.") from error
    if config is None:
        return BackboneFacts(timm_name=name)
    full_name = ".".join(filter(None, [config.architecture, config.tag]))
    return BackboneFacts(timm_name=full_name).with_config(config.to_dict())


def _look_up_on_hub(name: str) -> BackboneFacts:
    load_config = _import_timm().models.load_model_config_from_hf
    try:
        with _explain_failed_download(name):
            config, architecture, options = load_config(name[len("hf-hub:") :])
    except KeyError as error:
        raise ValueError(
            f"{name!r} is not in timm's format. As backbone, pass timm's own name for the model, "
            "such as 'vit_small_patch14_dinov2.lvd142m' for facebook/dinov2-small (see "
            "timm.list_pretrained()), or a torch module from (N, 3, H, W) to (N, d)."
        ) from error
    return BackboneFacts(timm_name=architecture, timm_options=dict(options)).with_config(config)


def is_transformer(description: Description) -> bool:
    """Whether the backbone trains like a transformer, and not like a ResNet.

    Most of timm's are built for one size. The others have attention between layer norms.
    """
    backbone, options = description["module"], description["timm_options"]
    if "img_size" in options or getattr(backbone, "pretrained_cfg", {}).get("fixed_input_size"):
        return True
    if backbone is None:
        with torch.device("meta"):  # only the layers' names, with no weights
            name = _check_timm_name(description["timm_name"])
            options = options | {"pretrained": False, "checkpoint_path": None}
            backbone = _import_timm().create_model(name, **options)
    has_attention = any(_QUERY_WEIGHTS.search(name) for name, _ in backbone.named_parameters())
    kinds = {type(layer).__name__.lower() for layer in backbone.modules()}
    return has_attention and any("layernorm" in kind or "rmsnorm" in kind for kind in kinds)


def build_encoder(
    description: Description, name: str | nn.Module | None = None, pretrained: Pretrained = False
) -> ImageEncoder:
    """With `pretrained`, the weights are those of the timm model `name`, or those in a file."""
    if description["module"] is not None:
        backbone = copy.deepcopy(description["module"])
    elif isinstance(pretrained, str | os.PathLike):
        backbone = _create_from_file(description, Path(pretrained).expanduser())
    elif check_flag(pretrained, "pretrained, if not a file,"):
        with _explain_failed_download(name):
            backbone = _create(str(name), description, pretrained=True)
    else:
        # The description may come from a file, which must not make timm fetch or open anything.
        name = _check_timm_name(description["timm_name"])
        backbone = _create(name, description, pretrained=False, checkpoint_path=None)
    encoder = ImageEncoder(backbone, description["mean"], description["std"])
    return encoder.to(memory_format=torch.channels_last)


def _create(name: str, description: Description, **options: object) -> nn.Module:
    options = description["timm_options"] | options | {"num_classes": 0}
    try:
        return _import_timm().create_model(name, **options)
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


def _import_timm() -> ModuleType:
    # Imported late: it is optional, and takes seconds.
    with needs_extra("vision"):
        import timm
    return timm


def _check_timm_name(name: object) -> str:
    if not (isinstance(name, str) and _import_timm().is_model(name)):
        raise ValueError(
            "backbone must be a torch module or the name of a timm model, such as "
            f"'resnet18.a1_in1k' (see timm.list_pretrained()); got {name!r}."
        )
    return name


@contextmanager
def _explain_failed_download(name: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            f"Could not fetch {name!r}, and it is not in timm's cache. Check the name and the "
            "network. To work offline, pass timm's own name for the model as backbone, and a "
            f"file of its weights as pretrained. The cause: {error!s:.300}"
        ) from error
