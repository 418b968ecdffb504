def run_kernel(launch, source, target, size, linear, cubic):
    x = source[:, 0]
    target[:, 0] = linear * x - cubic * (x @ source[:, 1] @ x)
    target[:, 1] = target[:, 0].mT
