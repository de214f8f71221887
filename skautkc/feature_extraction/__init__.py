"""Features of images, from a frozen network."""

from skautkc._vision.backbones import ImageEncoder
from skautkc.feature_extraction._backbone import BackboneFeatures

__all__ = ["BackboneFeatures", "ImageEncoder"]
