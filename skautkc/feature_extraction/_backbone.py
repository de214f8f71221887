"""A transformer from images to the features of a frozen backbone."""

import os
from typing import Any, Self, cast

import numpy as np
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from skautkc._devices import (
    autocast,
    explain_out_of_memory,
    plain_torch_modes,
    resolve_device,
    resolve_precision,
    seeded_global_generator,
)
from skautkc._migrations.networks import upgrade_backbone_features
from skautkc._progress import progress_bar
from skautkc._state import VersionedState
from skautkc._tensors import load_weights, to_arrays, to_tensors, weights_of
from skautkc._validation import check_count, draw_seed, is_auto
from skautkc._vision import backbones
from skautkc._vision.backbones import Description
from skautkc._vision.images import ImageSource, check_images


class BackboneFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, VersionedState):
    """Turns images into the features of a frozen network.

    Images are resized, cropped and normalised as the timm model's own settings say. `fit`
    loads the weights and learns nothing from what the images show, so features can be extracted
    once, before any split, and nothing leaks.

    Parameters
    ----------
    backbone : str or torch.nn.Module, default="resnet50.a1_in1k"
        A timm name with its weight tag, or a module from (N, 3, H, W) to (N, d). A module is
        copied. Unless it comes from timm, it gets ImageNet's preprocessing. Try
        "vit_small_patch14_dinov2.lvd142m" first. The default, followed by a classifier with
        ``hidden_layer_sizes=(512, 256)``, is the AUTKC paper's route for Places365.
    image_size : int or "auto", default="auto"
        The side of the square that the network sees. "auto" is the size it was trained at.
        For DINOv2 it is the size of the images given to `fit`, rounded up to whole patches of 14
        pixels, from 140 to its own 518. A transformer needs a multiple of its patch size.
    pretrained : bool or path, default=True
        For a timm name: download its weights, start from random ones, or read them from a file.
    batch_size : int, default=64
    device : str or torch.device, default="auto"
        "auto" takes a GPU when there is one.
    precision : {"auto", "float32", "bfloat16", "float16"}, default="auto"
        "auto" is bfloat16 on hardware that has it, and float32 elsewhere.
    n_jobs : int, default=None
        Threads that decode images while the network runs. None is one, and -1 is one per core.
    random_state : int, RandomState or None, default=None
        Seeds the weights when ``pretrained=False``.
    verbose : bool or "auto", default="auto"
        Show a progress bar. "auto" does so in a terminal or a notebook, after ten seconds.

    Attributes
    ----------
    module_ : torch.nn.Module
        Maps pixels from 0 to 255, of shape (N, 3, `image_size_`, `image_size_`), to features.
    image_size_ : int
    n_features_out_ : int

    Examples
    --------
    >>> import numpy as np
    >>> from skautkc import BackboneFeatures
    >>> images = np.zeros((4, 40, 60, 3), dtype=np.uint8)
    >>> extractor = BackboneFeatures("resnet18.a1_in1k", image_size=32, pretrained=False)
    >>> extractor.fit_transform(images).shape
    (4, 512)
    """

    __module__ = "skautkc.feature_extraction"
    _architecture: Description
    _seed: int

    def __init__(
        self,
        backbone: str | nn.Module = "resnet50.a1_in1k",
        *,
        image_size: int | str = "auto",
        pretrained: bool | str | os.PathLike[str] = True,
        batch_size: int = 64,
        device: str | torch.device = "auto",
        precision: str = "auto",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.backbone = backbone
        self.image_size = image_size
        self.pretrained = pretrained
        self.batch_size = batch_size
        self.device = device
        self.precision = precision
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: object = None, y: object = None) -> Self:
        """Load the backbone. `X` only tells DINOv2 the images' size, and `y` is not used."""
        backbones.check_backbone(self.backbone, self.pretrained)
        seed, facts = draw_seed(self.random_state), backbones.look_up(self.backbone)
        size = facts.natural_size(X) if is_auto(self.image_size) else self.image_size
        facts.check_size(size := check_count(size, "image_size"))
        with self._updating() as draft, seeded_global_generator(seed, torch.device("cpu")):
            draft._architecture, draft._seed, draft.image_size_ = facts.describe(size), seed, size
            encoder = backbones.build_encoder(draft._architecture, self.backbone, self.pretrained)
            draft.n_features_out_ = backbones.count_features(encoder, size)
            draft.module_ = encoder.freeze()
        return self

    def transform(self, X: object) -> np.ndarray:
        """The features of each image.

        Parameters
        ----------
        X : array-like
            Paths, or uint8 of shape (n_images, height, width, channels).

        Returns
        -------
        ndarray of shape (n_images, n_features), float32
        """
        check_is_fitted(self)
        images, device = check_images(X), resolve_device(self.device)
        precision = resolve_precision(self.precision, device)
        step = check_count(self.batch_size, "batch_size")
        sizes = [min(step, len(images) - start) for start in range(0, len(images), step)]
        source = ImageSource(images, self._architecture["framing"], device, self.n_jobs)
        features, done = np.empty((len(images), self.n_features_out_), np.float32), 0
        with (
            explain_out_of_memory("batch_size or image_size"),
            progress_bar(self.verbose, len(images), unit="image") as bar,
            torch.no_grad(),
            autocast(device, precision),
        ):
            module = self.module_.to(device).eval()
            for batch in source.read(np.arange(len(images)), sizes):
                features[done : done + len(batch)] = module(batch).float().cpu().numpy()
                done += len(batch)
                bar.update(len(batch))
        return features

    @property
    def _n_features_out(self) -> int:
        return self.n_features_out_

    def _upgraded(self, state: dict[str, Any]) -> dict[str, Any]:
        return upgrade_backbone_features(state)

    def _export_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if "module_" in attributes:
            attributes["_weights"] = to_arrays(weights_of(attributes.pop("module_")))
            attributes["_architecture"] = {**self._architecture, "seed": attributes.pop("_seed")}
        return attributes

    def _import_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if "_weights" in attributes:
            description = dict(attributes["_architecture"])
            seed, weights = description.pop("seed"), attributes.pop("_weights")
            problem = "The stored weights do not fit the module: pass the one that was trained."
            # Under the first seed, so that what a module drew and kept outside its weights returns.
            with plain_torch_modes(), seeded_global_generator(seed, torch.device("cpu")):
                blank = backbones.build_encoder(cast(Description, description)).freeze()
                module = load_weights(blank, to_tensors(weights), problem).eval()
            attributes |= {"module_": module, "_architecture": description, "_seed": seed}
        return attributes

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.one_d_array = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = []
        return tags
