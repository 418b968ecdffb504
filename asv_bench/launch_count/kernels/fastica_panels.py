"""The model completes an update in the first launch after a pass, as if the phases sufficed."""

from . import fastica_update


def run_kernel(launch, *arguments):
    device, others = fastica_update.split_arguments(arguments)
    partials, n_parts, partial_stride, n_samples, follows_pass, _, _, *flags = others
    if follows_pass:
        layout = (n_parts, partial_stride, 1, 0, 0)
        fastica_update.run_kernel(launch, *device, partials / n_samples, *layout, None, *flags)
