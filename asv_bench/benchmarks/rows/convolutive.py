"""ConvolutiveICA, on synthetic bursts and in a simulated room."""

from functools import partial

import ica_engine
from ica_engine import metrics

from .. import data, rooms
from ..registry import REAL, Case, Quality, estimate_io_work, make_shapes, register_row


def make_convolutive_case(ctx):
    if ctx.n_channels is None:
        X, images, _ = rooms.simulate_room(data.load_audio(), seed=1)
    else:
        X, images = ctx.get_data(rooms.make_echo_mixture)
    model = ica_engine.ConvolutiveICA(backend=ctx.backend)
    return Case(
        partial(model.fit_transform, X),
        X.shape,
        estimate_io_work(X, images),
        {"AuxIVA": partial(rooms.separate_with_peer, X, "auxiva")},
        {"ILRMA": partial(rooms.separate_with_peer, X, "ilrma")},
        quality=Quality("dB", lambda sources: metrics.sdr(sources, images, 512).mean(), False),
    )


register_row(
    "Other estimators",
    "ConvolutiveICA.fit_transform",
    make_convolutive_case,
    make_shapes((2, 41_000), (3, 163_000)) | REAL,
    device_sizes=("small", "large"),
)
