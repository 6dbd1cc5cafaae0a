"""The pixels of one image file: upright, opaque, and with all their levels."""

from pathlib import Path
from typing import Any

import numpy as np
import OpenImageIO as oiio
from PIL import Image, ImageOps

from jaxopt_book.harness.data.source import DataError

# Transparency becomes black behind shapes whose mean level is above this fraction of white.
_NEARLY_WHITE = 200 / 255
_TIFF_WHITE_IS_ZERO, _TIFF_CIELAB = 0, (8, 9, 10)
# A small file can declare a huge image. This many pixels take 3 GB as floats.
_MAX_PIXEL_COUNT = 180_000_000


def _open_image(file: Path) -> oiio.ImageBuf:
    """The image, of which only the header is read so far."""
    options = oiio.ImageSpec()
    options["oiio:UnassociatedAlpha"] = 1
    try:
        image = oiio.ImageBuf(str(file), 0, 0, options)
    except TypeError:
        raise DataError(f"The path {str(file)!a} is not valid Unicode. Rename it.") from None
    if not 0 < image.spec().image_pixels() <= _MAX_PIXEL_COUNT:
        reason = image.geterror() or f"it has over {_MAX_PIXEL_COUNT:,} pixels"
        raise DataError(f"Cannot read the image {file}: {reason}")
    return image


def read_size(file: Path) -> tuple[int, int]:
    """The width and height of the upright image."""
    image = _open_image(file)
    return image.oriented_width, image.oriented_height


def read_pixels(file: Path, size: tuple[int, int]) -> np.ndarray:
    """RGB or grey of that size: bytes, or floats if the file has more than 8 bits."""
    image = _open_image(file)
    if image.file_format_name == "jpeg":
        return _read_jpeg(file, size)
    spec, tiff_photometric = image.spec(), image.spec().get("tiff:PhotometricInterpretation")
    colour_count = 3 if spec.channelnames[:3] == ("R", "G", "B") else 1
    is_negative = tiff_photometric == _TIFF_WHITE_IS_ZERO and spec.format.size() > 2
    if spec.nchannels > colour_count + 1 or tiff_photometric in _TIFF_CIELAB or is_negative:
        raise DataError(f"Cannot read the colours of {file}. Save it as plain RGB or grey.")
    if not image.read(force=True):
        raise DataError(f"Cannot read the image {file}: {image.geterror()}")
    upright = image if image.orientation == 1 else oiio.ImageBufAlgo.reorient(image)
    pixels: Any = upright.get_pixels(spec.format)
    if pixels.dtype == np.uint16:  # On the scale of 8 bits, with fractions.
        # The library inverts WhiteIsZero only at 8 bits.
        pixels = (~pixels if tiff_photometric == _TIFF_WHITE_IS_ZERO else pixels) / np.float32(257)
    colours = pixels[..., :colour_count]
    # Before version 4 of BMP, the fourth byte of a pixel is padding.
    if spec.alpha_channel >= 0 and spec.get("bmp:version", 4) >= 4:
        alpha = pixels[..., [spec.alpha_channel]]
        white = 1 if spec.format.basetype in (oiio.HALF, oiio.FLOAT, oiio.DOUBLE) else 255
        is_premultiplied = tiff_photometric is not None and not spec.get("oiio:UnassociatedAlpha")
        colours = _composite(colours, alpha / white, white, is_premultiplied)
    if colours.dtype == np.uint8 and colour_count == 3:
        return np.asarray(Image.fromarray(colours).resize(size))
    planes = np.unstack(colours if colours.dtype == np.uint8 else np.float32(colours), axis=2)
    return np.stack([Image.fromarray(plane).resize(size) for plane in planes], 2)


def _composite(colours: np.ndarray, opacity: np.ndarray, white: int, is_premultiplied: bool) -> Any:
    """The image over a background against which it stays visible, in the same dtype."""
    shown = colours if is_premultiplied else colours * opacity
    is_light = shown.mean() > _NEARLY_WHITE * white * opacity.mean()
    opaque = shown + (0 if is_light else white) * (1 - opacity)
    return np.rint(opaque).clip(0, 255).astype(np.uint8) if colours.dtype == np.uint8 else opaque


def _read_jpeg(file: Path, size: tuple[int, int]) -> np.ndarray:
    """Pillow can decode a photograph at a reduced size, which is several times faster."""
    try:
        with Image.open(file, formats=["JPEG"]) as image:
            image.draft("RGB", (2 * max(size),) * 2)
            image.getexif()
            image.info.pop("exif", None)  # Or Pillow writes the tags anew, and fails on a bad one.
            ImageOps.exif_transpose(image, in_place=True)
            return np.asarray(image.convert("RGB").resize(size))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DataError(f"Cannot read the image {file}: {error}") from error
