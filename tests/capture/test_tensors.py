"""A captured tensor's description gives its layout back."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness.capture import drawing
from harness.capture.calls import seen_call
from harness.capture.command import snake_case
from harness.capture.source import Source
from harness.capture.tensors import describe


@given(st.data(), st.lists(st.integers(1, 6), min_size=1, max_size=4))
def test_any_sliced_and_permuted_view_gets_its_strides(data, shape):
    cuts = tuple(slice(0, data.draw(st.integers(1, size)), data.draw(st.integers(1, 2))) for size in shape)
    view = torch.randn(shape)[cuts].permute(data.draw(st.permutations(range(len(shape)))))
    spec = describe(view, keeps_data=False)
    made = drawing.strided(view.clone(), spec.order, spec.gaps)
    long = [axis for axis, size in enumerate(view.shape) if size > 1]
    assert torch.equal(made, view) and [*map(made.stride, long)] == [*map(view.stride, long)]


@pytest.mark.parametrize(
    ("tensor", "content", "numbers"),
    [
        (torch.tensor([7, -100, 3, 9]), "index", (3, 9)),
        (torch.arange(2, 9)[None], "positions", (2, 8)),
        (torch.tensor([0, 4, 4, 11]), "sorted", (0, 11)),
        (torch.ones(2, 3, 5).tril(2).bool(), "causal", (0, 1)),
        (torch.full((4, 4), -1e9).triu(1), "additive_causal", (-1e9, 0)),
        (torch.tensor([[0, -torch.inf, 0]]), "additive", (-torch.inf, 0)),
        (torch.tensor([0.1, 0.5]), "positive", (0.5, 0)),
    ],
)
def test_what_must_stay_valid_is_recognised(tensor, content, numbers):
    spec = describe(tensor, keeps_data=False)
    assert (spec.content, spec.numbers, spec.data) == (content, numbers, None)


def test_masks_and_positions_stay_valid_and_differ_so_that_no_solution_can_ignore_them():
    torch.manual_seed(0)
    masks, counts = drawing.causal((8, 9, 12)), drawing.positions((8, 12), 2, 13)
    assert masks[..., 0].all() and not masks.triu(4).any() and len(masks.unique(dim=0)) > 1
    assert (counts.sort().values == torch.arange(2, 14)).all() and len(counts.unique(dim=0)) > 1


@pytest.mark.parametrize(("length", "content"), [(5, "positions"), (6, "sorted")])
def test_a_counting_vector_that_matches_no_other_size_holds_offsets(length, content):
    named = {"x": torch.randn(5, 3), "numbers": torch.arange(length)}
    assert seen_call(max, None, named, (), None, False).arguments["numbers"].content == content


def test_names():
    names = "LlamaRMSNorm", "GPT2MLP", "Conv2d", "Conv1D", "BatchNorm2d", "apply_rotary"
    assert (
        " ".join(map(snake_case, names)) == "llama_rms_norm gpt2_mlp conv2d conv1d batch_norm2d apply_rotary"
    )


def test_a_setting_whose_name_is_no_identifier_is_written_as_code():
    settings = SimpleNamespace(**{"width": 3, "transformers.js_config": {"a": 1}, "lambda": 0.5})
    assert eval(Source().expression(settings), {"SimpleNamespace": SimpleNamespace}) == settings


def test_a_word_of_mixed_case_stays_one_word():
    names = "SiLUActivation", "LeakyReLU", "SwiGLU", "GELU", "SparseMoEBlock"
    assert " ".join(map(snake_case, names)) == "silu_activation leaky_relu swiglu gelu sparse_moe_block"


@given(st.data(), st.lists(st.integers(2, 4), min_size=1, max_size=4))
def test_a_view_with_axes_of_one_element_takes_the_form_of_the_whole(data, shape):
    order = data.draw(st.permutations(range(len(shape))))
    lengths = [data.draw(st.sampled_from([1, size])) for size in shape]
    whole, part = (torch.randn(each).permute(order) for each in (shape, lengths))
    form = describe(whole, keeps_data=False)
    spec = describe(part, keeps_data=False).in_form_of(form)
    made = drawing.strided(part.clone(), spec.order, spec.gaps)
    assert spec.order == form.order
    assert all(made.stride(axis) == part.stride(axis) for axis in spec.long_axes)


def test_another_layout_keeps_its_own_form():
    plain = describe(x := torch.randn(3, 3), keeps_data=False)
    for other in (x.T, x[:1].expand(3, 3), x[0]):
        spec = describe(other, keeps_data=False)
        assert spec.in_form_of(plain) == spec
