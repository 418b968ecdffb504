"""`MixtureICA` against jamica with three models on EEG. jamica takes about three CPU minutes.

Run it as `python -m asv_bench.accuracy.mixture_eeg`, with `ICA_ENGINE_DATA` set.
"""

import time

import numpy as np
from scipy.special import gammaln, logsumexp

from ica_engine import MixtureICA

from ..launch_count.rows import has_recordings, load_eeg
from ..measure import print_header, print_row

N_MODELS, N_SEEDS = 3, 5
BLOCK_LENGTH = 1280  # 10 s


def split_recording():
    """Return alternate blocks of the EEGLAB recording, high-passed and scaled to unit variance."""
    X = load_eeg("EEG 32")
    is_training = np.arange(len(X)) // BLOCK_LENGTH % 2 == 0
    return X[is_training] / X.std(), X[~is_training] / X.std()


def score_jamica(result, X):
    """Return the mean log density of `X` in its own units, which is what `score` returns."""
    whitened = result.whitener_ @ (X * result.data_scale - result.mean_).T
    log_joint = []
    for index, unmixing in enumerate(result.unmixing_matrix_white_):
        sources = unmixing @ (whitened - result.c_[index][:, None])
        parameters = result.alpha_, result.mu_, result.sbeta_, result.rho_
        alpha, mu, beta, rho = (np.asarray(array[index])[..., None] for array in parameters)
        terms = np.log(alpha * beta / 2) - gammaln(1 + 1 / rho) - abs(beta * (sources - mu)) ** rho
        log_determinant = np.linalg.slogdet(unmixing @ result.whitener_ * result.data_scale)[1]
        log_factor = np.log(result.gm_[index]) + log_determinant
        log_joint.append(logsumexp(terms, axis=0).sum(axis=0) + log_factor)
    return logsumexp(log_joint, axis=0).mean()


def main():
    from jamica import Amica, AmicaConfig

    if not has_recordings():
        raise SystemExit("Set ICA_ENGINE_DATA to the directory of real recordings.")
    training, held_out = split_recording()
    print_header("method", "seed", "CPU seconds", "training", "held out")

    def measure_fit(name, seed, fit, score):
        start = time.process_time()
        model = fit()
        values = time.process_time() - start, score(model, training), score(model, held_out)
        print_row(name, str(seed), *[f"{value:.3f}" for value in values])

    for seed in range(N_SEEDS):
        model = MixtureICA(N_MODELS, random_state=seed)
        measure_fit("MixtureICA", seed, lambda model=model: model.fit(training), MixtureICA.score)
    peer = Amica(AmicaConfig(num_models=N_MODELS, max_iter=1000), random_state=0)
    measure_fit("jamica", 0, lambda: peer.fit(training.T), score_jamica)


if __name__ == "__main__":
    main()
