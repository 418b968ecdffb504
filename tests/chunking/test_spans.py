"""Span arithmetic against boolean masks."""

import numpy as np
import pytest

from ica_engine.chunking import spans


@pytest.mark.parametrize("density", [0, 0.2, 0.8])
def test_span_operations_match_masks(density):
    rng = np.random.default_rng(0)
    first, second, rows = rng.random(200) < density, rng.random(200) < 0.4, np.arange(200)
    first_spans, second_spans = spans.mask_to_spans(first), spans.mask_to_spans(second)
    assert spans.spans_to_indices(first_spans).tolist() == rows[first].tolist()
    assert spans.find_covered(rows, first_spans).tolist() == first.tolist()
    assert spans.count_rows_before(rows + 1, first_spans).tolist() == first.cumsum().tolist()
    assert spans.invert_spans(first_spans, 200).tolist() == spans.mask_to_spans(~first).tolist()
    union = spans.merge_spans(np.concatenate([first_spans, second_spans]))
    assert union.tolist() == spans.mask_to_spans(first | second).tolist()
    restored = spans.restore_spans(spans.mask_to_spans(second[~first]), first_spans)
    assert restored.tolist() == spans.mask_to_spans(second & ~first).tolist()
