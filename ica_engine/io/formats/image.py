"""Image files. The channels are the color bands, or the pages of a grayscale TIFF stack."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageSequence, PngImagePlugin

from .._base_reader import BaseReader, ReadOptions, replace_columns
from .._errors import check_memory

_BITS_PER_SAMPLE, _SAMPLE_FORMAT, _SIGNED = 258, 339, 2  # two TIFF tags, and a value of the second
_LOSSLESS_COMPRESSIONS = ("packbits", "tiff_lzw", "tiff_adobe_deflate")


class ImageReader(BaseReader):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        with Image.open(path) as image:
            n_pages = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
            check_memory(path, 16 * image.width * image.height * len(image.mode) * n_pages)
            is_rgb16 = image.mode[:3] == "RGB" and any(";16" in str(t.args) for t in image.tile)
            self._metadata, tags = _read_metadata(image), getattr(image, "tag_v2", {})
            sample_format, n_bits = (
                tags.get(t, [1])[0] for t in (_SAMPLE_FORMAT, _BITS_PER_SAMPLE)
            )
            if image.mode == "P":
                pages = [image.convert("RGBA" if image.has_transparency_data else "RGB")]
            else:
                frames = ImageSequence.Iterator(image) if n_pages > 1 else [image]
                pages = [page.convert("L") if page.mode == "1" else page.copy() for page in frames]
            pixels = np.dstack([np.asarray(page) for page in pages])
        # Pillow returns 8-bit signed TIFF samples as unsigned, and 32-bit unsigned ones as signed.
        if tags and pixels.dtype.kind in "iu" and (sample_format == _SIGNED or n_bits == 32):
            pixels = pixels.astype(f"{'i' if sample_format == _SIGNED else 'u'}{n_bits // 8}")
        self._mode, bands = pages[0].mode, pages[0].getbands()
        if is_rgb16 or (len(pages) > 1 and len(bands) > 1):
            raise ValueError(
                f"{path} has 16-bit color or several color pages, which cannot be read without "
                "loss. Save each channel as a grayscale image."
            )
        self.paths, self.image_shape = (path,), pixels.shape[:2]
        self.data = pixels.reshape(-1, pixels.shape[2])
        self.names = bands if len(bands) > 1 else [""] * len(pages)
        self.non_signals = {i: "transparency" for i, name in enumerate(self.names) if name == "A"}

    @property
    def suffix(self) -> str:
        lossless = ".tif" if self._mode == "CMYK" else ".png"  # avoids a second JPEG encoding
        return lossless if super().suffix in (".jpg", ".jpeg") else super().suffix

    def can_copy_to(self, suffix: str) -> bool:
        is_stack = len(self.names) > 1 and not self.names[0]
        png = () if is_stack or self._mode == "I" or self.data.dtype.kind != "u" else (".png",)
        tiff = () if "transparency" in self._metadata else (".tif", ".tiff")
        return suffix in (self.suffix, *tiff, *png)

    def write_copy(self, path: Path, columns: list[int], data: np.ndarray) -> None:
        assert self.image_shape is not None
        pixels = replace_columns(self.data, columns, data)
        dtype, metadata = self.data.dtype, self._metadata
        if dtype.kind != "f":
            # Pillow writes 32-bit integers only as signed, and shorter ones only as unsigned.
            limits, pixels = np.iinfo("i4" if dtype.itemsize == 4 else dtype), np.rint(pixels)
            if n_clipped := np.count_nonzero((pixels < limits.min) | (pixels > limits.max)):
                problem = f"Clipped {n_clipped:,} values outside {limits.min} to {limits.max}."
                warnings.warn(f"{problem} An output path ending in .npy keeps them.", stacklevel=2)
            pixels = pixels.clip(limits.min, limits.max).astype(limits.dtype)
            if dtype.kind == "i" and dtype.itemsize < 4:
                pixels = pixels.view(f"u{dtype.itemsize}")
                metadata = metadata | {"tiffinfo": metadata["tiffinfo"] | {_SAMPLE_FORMAT: _SIGNED}}
        if (color := metadata.get("transparency")) is not None:
            # Exactly the pixels that had the transparent color must have it.
            pixels[(pixels == color).all(axis=1), 0] ^= 1
            pixels[(self.data == color).all(axis=1)] = color
        planes = [Image.fromarray(column.reshape(self.image_shape)) for column in pixels.T]
        first, *others = [Image.merge(self._mode, planes)] if self.names[0] else planes
        first.save(path, save_all=bool(others), append_images=others, **metadata)


def _read_metadata(image: Any) -> dict[str, Any]:
    """Return the parameters of `Image.save` that reproduce the metadata of `image`."""
    keys = ["dpi", "exif", "icc_profile", *["transparency"] * (image.mode != "P")]
    keys += ["compression"] * (image.info.get("compression") in _LOSSLESS_COMPRESSIONS)
    metadata = {key: image.info[key] for key in keys if key in image.info}
    tags = getattr(image, "tag_v2", {})
    metadata["tiffinfo"] = {tag: value for tag, value in tags.items() if isinstance(value, str)}
    metadata["pnginfo"] = PngImagePlugin.PngInfo()
    for key, text in getattr(image, "text", {}).items():
        metadata["pnginfo"].add_text(key, text)
    return metadata


def write_rescaled(path: Path, values: np.ndarray) -> None:
    """Write `values` (height, width[, n_bands]) as an 8-bit image, rescaled to 0-255."""
    levels = np.rint((values - values.min()) * (255 / (np.ptp(values) or 1)))
    Image.fromarray(levels.astype(np.uint8)).save(path)
