def run_kernel(launch, counts, scores, n_samples, n_bins):
    joint = counts / n_samples
    product = joint.sum(axis=2, keepdims=True) * joint.sum(axis=1, keepdims=True)
    scores[...] = abs(joint - product).sum(axis=(1, 2)).reshape(scores.shape)
