"""The library's own tests. Each name says which outcome the emulator must give it."""

import contextlib
import multiprocessing
import threading

import blur
import pytest
import torch
import triton
import triton.language as tl
from torch.utils.cpp_extension import load_inline


def draw(count=100, **options):
    return torch.randn(count, dtype=torch.float64, device="cuda", **options)


@pytest.mark.parametrize("fault", [1, 2, 3], ids=["past_the_end", "no_barrier", "early_write"])
def test_failed_for(fault):
    with contextlib.suppress(RuntimeError):
        blur.twice(draw(), fault).sum()


@pytest.mark.xfail
def test_failed_though_expected_to():
    blur.twice(draw(), 1)


def test_skipped_for_an_endless_kernel():
    assert blur.twice(draw(), 4).sum() == 0


def test_skipped_for_a_large_product():
    torch.empty(30_000, 1000, device="cuda") @ torch.empty(1000, 30_000, device="cuda")


def test_skipped_for_a_graph():
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        draw()


@pytest.fixture(scope="module")
def too_large():
    return draw(10**12)


@pytest.mark.parametrize("turn", [0, 1])
def test_skipped_for_a_shared_fixture(too_large, turn):
    assert too_large.sum() == 0


def test_passed_on_every_core():
    x = draw(300_001)
    torch.testing.assert_close(blur.twice(x), 2 * x)


def test_passed_gradcheck_and_opcheck():
    x = draw(5, requires_grad=True)
    assert torch.autograd.gradcheck(blur.twice, [x])
    assert set(torch.library.opcheck(blur.twice, [x]).values()) == {"SUCCESS"}


def test_passed_forward_and_second_gradients():
    x = draw(3, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: x.abs() * x.sgn(), [x], check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda x: x.abs() ** 3, [x])


def test_passed_operators_that_only_a_gpu_has():
    x, weight = draw(24).view(3, 8).requires_grad_(), draw(8, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x, weight: torch.rms_norm(x, (8,), weight), [x, weight])
    half = x.detach().half()
    exact, out = half.float() @ half.float().t(), torch.empty(3, 3, device="cuda")
    torch.testing.assert_close(torch.mm(half, half.t(), out_dtype=torch.float32, out=out), exact)
    torch.testing.assert_close(torch.addmm(out, half, half.t(), out_dtype=torch.float32, beta=2), 3 * exact)


def test_passed_with_cudnn_and_torchscript():
    x, norm = draw(24).view(2, 3, 2, 2).float(), torch.nn.BatchNorm2d(3)
    torch.backends.cudnn.enabled = True
    with torch.backends.cudnn.flags(enabled=True):
        torch.testing.assert_close(norm(x.cpu()), norm.cuda()(x).cpu())
    traced = torch.jit.trace(lambda x: (2 * x + 1).relu(), x)
    for _ in range(3):
        torch.testing.assert_close(traced(x), (2 * x + 1).relu())


def test_skipped_for_a_kernel_that_torch_generates():
    torch.cuda.jiterator._create_jit_fn("template <typename T> T same(T x) { return x; }")(draw())


def test_passed_generators():
    torch.cuda.manual_seed(1)
    on_cpu, state = torch.get_rng_state(), torch.cuda.get_rng_state()
    first, second = draw(), draw()
    torch.cuda.set_rng_state(state)
    assert torch.equal(first, draw()) and not torch.equal(first, second)
    assert torch.equal(on_cpu, torch.get_rng_state())
    own = [torch.Generator("cuda").manual_seed(5) for _ in range(2)]
    assert torch.equal(draw(generator=own[0]), draw(generator=own[1]))


def test_passed_seeded_draws_are_a_gpus():
    torch.manual_seed(0)
    first = torch.randn(4, 8, device="cuda")[:2, :2].flatten()
    assert first.tolist() == pytest.approx([-0.9247, -0.4253, -1.0745, -0.3631], abs=1e-4)


def test_passed_autocast_and_training():
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.LayerNorm(8), torch.nn.Linear(8, 3)).cuda()
    optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler(init_scale=4)
    before = model[0].weight.clone()
    with torch.autocast("cuda"):
        scores = model(torch.randn(4, 8).pin_memory().to("cuda", non_blocking=True))
        loss = torch.nn.functional.cross_entropy(scores, torch.tensor([0, 1, 2, 0], device="cuda"))
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    assert (scores.dtype, loss.dtype, loss.is_cuda) == (torch.float16, torch.float32, True)
    assert not torch.equal(before, model[0].weight)


def test_passed_a_long_rows_gradient_is_as_exact_as_a_gpus():
    scores, gradients = torch.randn(2, 32_000, device="cuda"), []
    for each in (scores.clone().requires_grad_(), scores.double().requires_grad_()):
        labels = torch.tensor([1, 2], device="cuda")
        torch.nn.functional.cross_entropy(each, labels, label_smoothing=0.1).backward()
        gradients.append(each.grad.double())
    torch.testing.assert_close(*gradients, rtol=1e-6, atol=1e-10)


def test_passed_streams_events_and_properties():
    stream, (start, end) = torch.cuda.Stream(), (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.stream(stream):
        start.record()
        torch.cuda._sleep(1000)
        blur.twice(draw())
        end.record()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) > 0 and stream.query()
    assert (torch.cuda.device_count(), torch.cuda.get_device_capability()) == (1, (8, 9))


def test_passed_memory_statistics():
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    kept = torch.empty(1 << 20, dtype=torch.uint8, device="cuda")
    torch.empty(1 << 22, dtype=torch.uint8, device="cuda")
    assert torch.cuda.memory_allocated() - before == len(kept)
    assert torch.cuda.max_memory_allocated() - before == 5 << 20
    assert torch.accelerator.memory_allocated() == torch.cuda.memory_allocated()


def test_passed_in_a_thread_and_a_fork():
    answers = multiprocessing.get_context("fork").SimpleQueue()

    def answer():
        answers.put(blur.twice(torch.ones(3, dtype=torch.float64).cuda()).sum().item())

    for kind in (threading.Thread, multiprocessing.get_context("fork").Process):
        (worker := kind(target=answer)).start()
        worker.join()
        assert not answers.empty() and answers.get() == 6


def test_passed_load_inline():
    source = "__global__ void k(float* x) { *x = 7; }\n"
    source += "void put(at::Tensor x) { k<<<1, 1>>>(x.data_ptr<float>()); }"
    load_inline("put", "void put(at::Tensor x);", source, functions="put").put(
        x := torch.zeros(1, device="cuda")
    )
    assert x.item() == 7


@triton.jit
def mirror(x, out, SHIFT: tl.constexpr):
    at = tl.arange(0, 32)
    tl.store(out + at, tl.load(x + at))
    tl.store(x + at, tl.load(out + 31 - at + SHIFT))


def test_passed_triton_lanes_in_step():
    x = torch.arange(32.0, device="cuda")
    mirror[(1,)](x, torch.zeros_like(x), 0, num_warps=1)
    assert x.tolist() == list(range(31, -1, -1))


def test_failed_in_triton():
    mirror[(1,)](draw(32), draw(32), 1, num_warps=1)
