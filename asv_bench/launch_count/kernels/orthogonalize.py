from ica_engine.backends.linalg import orthogonalize


def run_kernel(launch, matrices, result, size):
    result[...] = orthogonalize(matrices.reshape(-1, size, size).astype(float)).reshape(
        result.shape
    )
