"""FastICA as one function call, the counterpart of `sklearn.decomposition.fastica`."""

from typing import Any

from sklearn import config_context

from ..backends.arrays import get_namespace
from ._fastica import FastICA


def fastica(
    X: Any,
    n_components: Any = None,
    *,
    return_X_mean: bool = False,
    compute_sources: bool = True,
    return_n_iter: bool = False,
    **parameters: Any,
) -> list[Any]:
    """Fit a `FastICA` and return its matrices, as `sklearn.decomposition.fastica` does.

    Parameters
    ----------
    X : array of shape (n_samples, n_channels)
    n_components, **parameters
        As for `FastICA`.
    return_X_mean, return_n_iter : bool
        Whether to append the channel means, and then the iteration count, to the result.
    compute_sources : bool
        Whether to compute `S`, or return None for it.

    Returns
    -------
    K : array of shape (n_components, n_channels)
        The whitening matrix. With `whiten=False`, it and the channel means are None.
    W : array of shape (n_components, n_components)
        The unmixing matrix of the whitened data: `S = (X - X_mean) @ (W @ K).T`.
    S : array of shape (n_samples, n_components)
        The sources.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import fastica
    >>> rng = np.random.default_rng(0)
    >>> K, W, S = fastica(rng.laplace(size=(2000, 3)) @ rng.normal(size=(3, 5)))
    >>> K.shape, W.shape, S.shape
    ((3, 5), (3, 3), (2000, 3))
    """
    model = FastICA(n_components, **parameters).fit(X)
    with config_context(transform_output="default"):
        sources = model.transform(X) if compute_sources else None
    whitening, mean = model.whitening_, model.mean_
    # Unlike a pseudoinverse of `whitening`, this product does not depend on the channels' units.
    unmixing = get_namespace(whitening).linalg.inv(whitening @ model.mixing_)
    if not model.whiten:
        whitening = mean = None
    return [whitening, unmixing, sources] + [mean] * return_X_mean + [model.n_iter_] * return_n_iter
