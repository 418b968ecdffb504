"""The base class of the estimators with random initialization: restarts and their stability."""

from abc import ABC
from copy import copy
from typing import Any

import numpy as np

from ...backends.arrays import Array, to_host
from ...backends.elementwise import normalize_rows
from ...chunking.batches import get_batch_size, stack_recordings, tile_for_batch
from ...solvers._interface import SolverResult
from ...validation.parameters import check_choice, check_count, check_parameter, draw_normal
from ..diagnostics.stability import compute_stability
from .fitting import solve_restarts
from .ica import BaseICA
from .preprocessing import PreprocessedData, rewhiten_subset


class BaseRandomInitICA(BaseICA, ABC):
    random_state: Any
    w_init: Array | None = None

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_count("n_restarts", self.n_restarts)
        is_valid = self.select is None or callable(self.select)
        check_parameter("select", self.select, is_valid, "a callable")
        check_choice("bootstrap", self.bootstrap, (True, False))
        is_valid = self.n_restarts > 1 or not self.bootstrap
        check_parameter("n_restarts", self.n_restarts, is_valid, "above 1 for a bootstrap")

    def _postprocess(
        self, data: PreprocessedData, result: SolverResult, best: int, unmixing: np.ndarray
    ) -> dict[str, np.ndarray]:
        if self.n_restarts == 1:
            return {}
        if self.bootstrap:
            return {"stability_": compute_stability(unmixing, self._solve_bootstrap(data.whitened))}
        return {"stability_": compute_stability(unmixing, np.delete(result.unmixing, best, axis=0))}

    def _draw_initial_unmixing(self, whitened: Array) -> Array:
        """Shape (n_restarts, n_components, n_components), tiled for a batch of recordings."""
        n_components = whitened.shape[0]
        initial = draw_normal(self.random_state, (int(self.n_restarts), n_components, n_components))
        if self.w_init is not None:
            w_init = to_host(self.w_init).astype(float)
            if w_init.shape not in (initial.shape, initial.shape[1:]):
                raise ValueError(
                    f"w_init has invalid shape {w_init.shape}: with {n_components} components, the "
                    f"lesser of n_components and the rank of X, it should be {initial.shape[1:]}."
                )
            if not np.isfinite(w_init).all() or np.any(
                np.linalg.matrix_rank(w_init) < n_components
            ):
                raise ValueError("w_init must be finite and invertible.")
            initial[0 if w_init.ndim == 2 else ...] = w_init
        return tile_for_batch(initial, whitened)

    def _solve_bootstrap(self, whitened: Array) -> np.ndarray:
        """An unmixing matrix from each of `n_restarts` resamples, in the space of `whitened`."""
        seed = draw_normal(self.random_state, (4,)).view(np.uint64)
        replica, n_resamples, n_samples = copy(self), int(self.n_restarts), whitened.shape[1]
        # Separate generators make the resamples and the initial matrices independent of batch size.
        generator, replica.random_state = np.random.default_rng(seed).spawn(2)
        replica.w_init = None
        can_batch = self._traits.supports_batches
        batch_size = get_batch_size(whitened.shape, 1, whitened) if can_batch else 1
        samples, solutions = to_host(whitened) if batch_size > 1 else whitened, []
        for start in range(0, n_resamples, batch_size):
            replica.n_restarts = count = min(batch_size, n_resamples - start)
            draws = (np.sort(generator.integers(n_samples, size=n_samples)) for _ in range(count))
            resamples, whitenings = zip(*[rewhiten_subset(samples, i) for i in draws], strict=True)
            batch = stack_recordings(resamples, 1, whitened) if batch_size > 1 else resamples[0]
            solutions.append(solve_restarts(replica, batch, {}).unmixing @ np.stack(whitenings))
        return np.asarray(normalize_rows(np.concatenate(solutions)))
