"""Array API reductions of whitened samples: the JAX path, and the kernels' reference.

`whitened` is `(n_channels, n_samples)`, and `unmixing` is `(n_matrices, n_rows, n_channels)`.
"""

from ...backends.arrays import Array, get_device, get_namespace
from ...backends.elementwise import apply_inplace, row_dot
from ...backends.host_state import offload_to_samples
from ...chunking.batches import batched_matmul
from ...chunking.tiles import ArrayTuple, compute_gram, sum_tiles
from ..contrasts import AnyContrast, Contrast


def flatten_rows(unmixing: Array, whitened: Array) -> Array:
    """Reshape to `(n_matrices * n_rows, n_channels)`, in the dtype of `whitened`."""
    xp = get_namespace(whitened)
    return xp.asarray(xp.reshape(unmixing, (-1, whitened.shape[0])), dtype=whitened.dtype)


def sum_moments(
    whitened: Array, rows: Array, contrast: AnyContrast, with_likelihood: bool
) -> ArrayTuple:
    """The sum for each field of `Moments`, for `rows` of shape `(n_rows, n_channels)`."""

    def reduce_tile(tile: Array) -> ArrayTuple:
        g, *row_sums = contrast.compute_terms(batched_matmul(rows, tile), with_likelihood)
        return batched_matmul(g, tile, transposed=True), *row_sums

    return sum_tiles(reduce_tile, (whitened,), 1, max(rows.shape[0], whitened.shape[0]))


@offload_to_samples
def compute_one_unit_variances(whitened: Array, unmixing: Array, contrast: Contrast) -> Array:
    """The asymptotic error variance of one-unit FastICA for each row: `(n_matrices, n_rows)`."""
    xp, rows = get_namespace(whitened), flatten_rows(unmixing, whitened)

    def reduce_tile(tile: Array) -> ArrayTuple:
        y = batched_matmul(rows, tile)
        g, sum_g_prime = contrast.compute_derivatives(y * 1)
        return xp.sum(g, axis=-1), row_dot(g, g), row_dot(g, y), sum_g_prime

    totals = sum_tiles(reduce_tile, (whitened,), 1, 2 * rows.shape[0])
    means = [xp.reshape(total, unmixing.shape[:2]) / whitened.shape[1] for total in totals]
    mean_g, mean_g2, mean_g_y, mean_g_prime = means
    return (mean_g2 - mean_g * mean_g - mean_g_y * mean_g_y) / (mean_g_y - mean_g_prime) ** 2


@offload_to_samples
def compute_abs_covariance(whitened: Array, unmixing: Array) -> Array:
    """The covariance of the outputs' absolute values: `(n_matrices, n_rows, n_rows)`."""
    xp, (n_matrices, n_rows, _) = get_namespace(whitened), unmixing.shape
    rows = flatten_rows(unmixing, whitened)

    def reduce_tile(tile: Array) -> ArrayTuple:
        abs_y = apply_inplace(xp.abs, batched_matmul(rows, tile))
        abs_y = xp.reshape(abs_y, (n_matrices, n_rows, -1))
        return compute_gram(abs_y), xp.sum(abs_y, axis=-1, keepdims=True)

    products, total = sum_tiles(reduce_tile, (whitened,), 1, rows.shape[0])
    mean = total / whitened.shape[1]
    return products / whitened.shape[1] - mean * mean.mT


@offload_to_samples
def compute_fourth_moments(whitened: Array, unmixing: Array, partner: Array) -> ArrayTuple:
    """The means of u⁴, u³v and u²v², for each output u and the output v of its `partner` row."""
    xp, (n_matrices, n_rows, _) = get_namespace(whitened), unmixing.shape
    rows = flatten_rows(unmixing, whitened)
    first_rows = n_rows * xp.arange(n_matrices, device=get_device(partner))
    partner_rows = xp.reshape(first_rows[:, None] + partner, (-1,))

    def reduce_tile(tile: Array) -> ArrayTuple:
        u = batched_matmul(rows, tile)
        v = xp.take(u, partner_rows, axis=0)
        v *= u
        u *= u
        return row_dot(u, u), row_dot(u, v), row_dot(v, v)

    totals = sum_tiles(reduce_tile, (whitened,), 1, 2 * rows.shape[0])
    return tuple([xp.reshape(total, partner.shape) / whitened.shape[1] for total in totals])


def compute_second_moments(whitened: Array) -> Array:
    """The mean of z z', which for a subsample only approximates the identity."""
    (products,) = sum_tiles(lambda tile: (compute_gram(tile),), (whitened,), 1, whitened.shape[0])
    return products / whitened.shape[1]
