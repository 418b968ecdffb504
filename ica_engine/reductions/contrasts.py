"""Contrast functions G with g = G', reduced over outputs `y` of shape `(..., n_samples)`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from ..backends.arrays import Array, get_namespace
from ..backends.elementwise import apply_inplace, row_dot, tanh
from .score_table import ScoreTable

BUILT_IN = ("logcosh", "exp", "cube")  # in the order of ContrastKind in kernels/contrasts.cuh
_MAX_HALVINGS = 3

UserContrast: TypeAlias = Callable[..., tuple[Array, Array]]


class Contrast(NamedTuple):
    """A built-in contrast by name, or a function of `y` that returns g(y) and the mean of g'(y)."""

    fun: str | UserContrast = "logcosh"
    alpha: float = 1.0

    def compute_derivatives(self, y: Array) -> tuple[Array, Array]:
        """Return g(y), which may overwrite `y`, and the sum of g'(y) over the last axis."""
        xp, n_samples = get_namespace(y), float(y.shape[-1])
        if self.fun == "logcosh":
            if self.alpha != 1:
                y *= self.alpha
            g = tanh(y)
            sum_g_prime = n_samples - row_dot(g, g)
            return g, sum_g_prime if self.alpha == 1 else self.alpha * sum_g_prime
        if self.fun == "exp":
            g = y * y
            g *= -0.5
            g = apply_inplace(xp.exp, g)
            sum_gaussian = xp.sum(g, axis=-1)
            g *= y
            return g, sum_gaussian - row_dot(g, y)
        if self.fun == "cube":
            sum_g_prime = 3 * row_dot(y, y)
            y *= y * y
            return y, sum_g_prime
        return self._call_user_function(y)

    def compute_terms(self, y: Array, with_likelihood: bool) -> tuple[Array, ...]:
        """Return `derivatives(y)` and, `with_likelihood`, the sums of G(y) and of g'(y) y².

        G(0) is zero. A callable `fun` has no likelihood.
        """
        if not with_likelihood:
            return self.compute_derivatives(y)
        xp, abs_y = get_namespace(y), get_namespace(y).abs(y)
        g, sum_g_prime = self.compute_derivatives(y)
        if self.fun == "logcosh":
            abs_g = xp.abs(g)
            sum_contrast = xp.sum(abs_y, axis=-1)
            curvature = row_dot((1 - g * g) * abs_y, abs_y)
            abs_g += 1
            # log cosh y = |y| - log(1 + |tanh y|), which cannot overflow.
            sum_contrast -= _sum_logs(abs_g) / self.alpha
            return g, sum_g_prime, sum_contrast, self.alpha * curvature
        y2 = abs_y * abs_y
        if self.fun == "exp":
            gaussian = xp.exp(-0.5 * y2)
            return g, sum_g_prime, xp.sum(1 - gaussian, axis=-1), row_dot((1 - y2) * gaussian, y2)
        if self.fun == "cube":
            sum_y4 = row_dot(y2, y2)
            return g, sum_g_prime, sum_y4 / 4, 3 * sum_y4
        raise ValueError(f"fun={self.fun!r} provides only derivatives, not a likelihood.")

    def select_rows(self, start: int, stop: int) -> "Contrast":
        """All rows have the same contrast; compare `ScoreTable.select_rows`."""
        return self

    def _call_user_function(self, y: Array) -> tuple[Array, Array]:
        assert callable(self.fun)
        xp, n_samples = get_namespace(y), y.shape[-1]
        rows = xp.reshape(y, (-1, n_samples))
        outputs = self.fun(rows)
        shapes = [getattr(part, "shape", None) for part in outputs]
        if shapes not in ([rows.shape, rows.shape[:1]], [rows.shape, rows.shape]):
            raise ValueError(
                f"For y of shape {rows.shape}, `fun` must return g(y) of that shape, and the mean "
                f"of g'(y) over the last axis, of shape {rows.shape[:1]}, not shapes {shapes}."
            )
        g, g_prime = outputs
        total = n_samples * g_prime if g_prime.ndim == 1 else xp.sum(g_prime, axis=-1)
        return xp.reshape(g, y.shape), xp.reshape(total, y.shape[:-1])


def _sum_logs(x: Array) -> Array:
    """`sum(log(x), axis=-1)` for `x` in [1, 2]. Multiplying pairs first saves logarithms."""
    xp = get_namespace(x)
    for _ in range(_MAX_HALVINGS):
        half, odd = divmod(x.shape[-1], 2)
        if odd or half < 32:
            break
        x = x[..., :half] * x[..., half:]
    return xp.sum(apply_inplace(xp.log, x), axis=-1)


AnyContrast: TypeAlias = Contrast | ScoreTable


def create_contrast(fun: str | UserContrast, fun_args: Mapping[str, Any] | None) -> Contrast:
    """The contrast that scikit-learn's `fun` and `fun_args` describe."""
    if callable(fun):
        return Contrast(partial(fun, **fun_args) if fun_args else fun)
    if fun not in BUILT_IN:
        raise ValueError(f"fun must be one of {BUILT_IN} or a callable, not {fun!r}.")
    return Contrast(fun, float((fun_args or {}).get("alpha", 1.0)))
