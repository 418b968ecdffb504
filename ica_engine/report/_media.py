"""Encoding of traces as SVG paths, and of images and audio as data URIs.

An SVG path takes about a millisecond to build, and its labels remain HTML text.
"""

import base64
import io

import numpy as np
from PIL import Image

from ..plot._series import decimate_min_max

N_TRACE_BINS = 600
_TRACE_HEIGHT = 200
_MAX_IMAGE_SIZE = (640, 480)
_BLUE_TO_RED = [(10, 50, 100), (105, 170, 210), (247, 247, 247), (230, 130, 100), (105, 0, 30)]
_N_COLORS, _NAN_COLOR = 65, (170, 170, 170)
_BANDS = [
    np.interp(range(_N_COLORS), range(0, _N_COLORS, 16), b) for b in np.transpose(_BLUE_TO_RED)
]
_PALETTE = np.array(_BANDS, np.uint8).T.tobytes() + bytes(_NAN_COLOR)


def encode_path(points: np.ndarray) -> str:
    """SVG path data through `(n_points, 2)` coordinates, rounded to integers. NaN is a gap."""
    indices = np.flatnonzero(~np.isnan(points[:, 1]))
    steps = np.diff(np.rint(points[indices]).astype(int), axis=0, prepend=0)
    subpaths = np.split(steps, np.flatnonzero(np.diff(indices) > 1) + 1)
    return "".join(("m" + "%d %d " * len(s))[:-1] % tuple(s.ravel().tolist()) for s in subpaths)


def encode_traces(traces: np.ndarray) -> list[str]:
    """SVG paths of `(n_traces, n_samples)`, jointly scaled to a 6000 × 200 view box."""
    traces = decimate_min_max(traces, N_TRACE_BINS)[1]
    low, high = np.fmin.reduce(traces, None), np.fmax.reduce(traces, None)
    heights = (high - traces) / ((high - low) or 1) * _TRACE_HEIGHT
    x = np.linspace(0, 10 * N_TRACE_BINS, traces.shape[1])
    return [encode_path(np.c_[x, y]) for y in heights]


def encode_bars(values: np.ndarray) -> str:
    """SVG path data of a bar for each of the non-negative `values`, in a 6000 × 200 view box."""
    starts = np.linspace(0, len(values), min(len(values), N_TRACE_BINS), False).astype(int)
    heights = np.maximum.reduceat(values, starts) * (_TRACE_HEIGHT / (values.max() or 1))
    edges = np.linspace(0, 10 * N_TRACE_BINS, len(starts) + 1).repeat(2)
    return encode_path(np.c_[edges, _TRACE_HEIGHT - np.r_[0, heights.repeat(2), 0]])


def encode_heatmap(values: np.ndarray) -> str:
    """PNG data URI of `(height, width)` values in [-1, 1], with a diverging colormap."""
    levels = np.where(np.isnan(values), _N_COLORS, np.rint(_N_COLORS // 2 * (values + 1)))
    image = Image.fromarray(levels.astype(np.uint8))
    image.putpalette(_PALETTE)
    return _encode_image(image, "png")


def encode_thumbnail(values: np.ndarray) -> str:
    """JPEG data URI of a grayscale or RGB image, with contrast stretching."""
    low, high = np.quantile(values, [0.002, 0.998])
    levels = np.clip((values - low) / ((high - low) or 1), 0, 1)
    image = Image.fromarray(np.rint(255 * levels).astype(np.uint8))
    image.thumbnail(_MAX_IMAGE_SIZE)
    return _encode_image(image, "jpeg")


def encode_audio(samples: np.ndarray, fs: float) -> str:
    import soundfile

    file = io.BytesIO()
    normalized = samples * (0.9 / (abs(samples).max() or 1))
    soundfile.write(file, normalized, round(fs), subtype="PCM_16", format="WAV")
    return _to_data_uri("audio/wav", file)


def _encode_image(image: Image.Image, image_format: str) -> str:
    file = io.BytesIO()
    image.save(file, image_format)
    return _to_data_uri(f"image/{image_format}", file)


def _to_data_uri(media_type: str, file: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(file.getbuffer()).decode()}"
