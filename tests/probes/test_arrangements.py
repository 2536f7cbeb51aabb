"""Another layout changes no value, and another size keeps inputs valid."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from harness.worker.arrangements import CHANGES, changed, last_tile, resized, tiled

shapes = st.lists(st.integers(2, 5), min_size=1, max_size=5)


@given(shapes, st.sampled_from(["transposed", "sliced", "channels-last", "misaligned"]))
def test_a_layout_keeps_every_value(shape, layout):
    tensor = torch.randn(shape)
    made = CHANGES[layout](tensor)
    assert torch.equal(made, tensor)
    applies = len(shape) >= {"transposed": 2, "channels-last": 4}.get(layout, 1)
    assert (made.stride() != tensor.stride() or made.storage_offset() == 1) == applies


@given(st.integers(8, 200), st.integers(1, 400), st.integers(0, 30))
def test_labels_stay_within_their_resized_range(classes, new_classes, new_rows):
    labels = torch.tensor([-100, classes - 1, *range(5)])
    logits, labels = resized([torch.randn(7, classes), labels], {7: new_rows, classes: new_classes})
    assert (logits.shape, labels.shape) == ((new_rows, new_classes), (new_rows,))
    assert all(each == -100 or 0 <= each < new_classes for each in labels.tolist())


@given(st.integers(1, 6), st.integers(8, 40))
def test_a_run_of_minus_infinity_leaves_the_loss_finite(rows, classes):
    tensors = [torch.randn(rows, classes), torch.randint(classes, (rows,))]
    masked = changed(tensors, 0, "masked")
    assert masked.isinf().sum() >= rows * (classes * 3 // 4 - 1)
    assert torch.nn.functional.cross_entropy(masked, tensors[1]).isfinite()


@given(shapes, st.integers(0, 4), st.integers(1, 4))
def test_the_last_tile_is_the_original(shape, dim, repeats):
    tensor, dim = torch.randn(shape), dim % len(shape)
    made = tiled(tensor, dim, repeats)
    assert torch.equal(made, torch.cat([tensor] * repeats, dim))
    assert torch.equal(last_tile(made, shape), tensor)
