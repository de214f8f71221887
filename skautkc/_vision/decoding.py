"""From a file or an array to square RGB pixels. The one place that imports Pillow."""

import math
import os
from typing import TYPE_CHECKING

import numpy as np

from skautkc._optional import needs_extra

if TYPE_CHECKING:
    from skautkc._vision.images import Framing

with needs_extra("vision"):
    from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

# Not all that Pillow knows: some of its formats start other programs.
_FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM", "JPEG2000"]
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def open_image(path: str | os.PathLike[str], min_side: int | None = None) -> Image.Image:
    """The upright RGB image. A JPEG may be shrunk to about `min_side`, which is much faster."""
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > (Image.MAX_IMAGE_PIXELS or math.inf):
                raise Image.DecompressionBombError
            if min_side is not None:
                image.draft(None, (min_side, min_side))
            image.load()
            # Pillow's exif_transpose also rewrites the EXIF, and fails on odd but harmless tags.
            turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
            return _to_rgb(image if turn is None else image.transpose(turn))
        except Image.DecompressionBombError as error:
            raise ValueError(
                f"The image {path} has more than {Image.MAX_IMAGE_PIXELS:,} pixels. Shrink it, or "
                "raise PIL.Image.MAX_IMAGE_PIXELS."
            ) from error
        except MemoryError:
            raise
        except Exception as error:  # Pillow's plugins raise many kinds on damaged data
            cause = "not a supported format" if isinstance(error, UnidentifiedImageError) else error
            raise ValueError(
                f"The image {path} cannot be decoded ({cause}). Replace or remove it."
            ) from error


def find_fault(path: str | os.PathLike[str]) -> str | None:
    try:
        open_image(path, min_side=1)
    except (ValueError, OSError) as error:
        return str(error)
    return None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no agreed range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow's own conversion clips these to white
        levels = np.asarray(image)
        if levels.min() < 0 or levels.max() > 65535:
            raise ValueError("its pixels do not fit in 16 bits")
        image = Image.fromarray(np.rint(levels / 257).astype(np.uint8))
    if image.has_transparency_data:
        # The colour under a transparent pixel is arbitrary; viewers show white.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def square_pixels(item: np.ndarray | str | os.PathLike[str], framing: "Framing") -> np.ndarray:
    """A path or a uint8 array (H, W, C), as uint8 of shape (size, size, 3)."""
    size, resample = framing["size"], Image.Resampling[framing["interpolation"].upper()]
    if isinstance(item, np.ndarray):
        image = _to_rgb(Image.fromarray(item[..., 0] if item.shape[2] == 1 else item))
    else:
        image = open_image(item, min_side=2 * size)
    if framing["crop_mode"] == "border":
        image = ImageOps.pad(image, (2 * size, 2 * size), resample, color="grey")

    # timm resizes, and then crops. Resizing only what is kept spares memory on long, thin images.
    sides, shorter = np.array(image.size), max(1, math.floor(size / framing["crop_pct"]))
    resized = shorter * sides // (sides if framing["crop_mode"] == "squash" else sides.min())
    kept = np.minimum(size, resized)
    start = np.round((resized - kept) / 2)
    box = *(start * sides / resized), *((start + kept) * sides / resized)
    pixels = np.asarray(image.resize(tuple(kept.tolist()), resample, box))
    if pixels.shape[:2] == (size, size):
        return pixels
    borders = [((size - length) // 2, (size - length + 1) // 2) for length in pixels.shape[:2]]
    return np.pad(pixels, [*borders, (0, 0)])
