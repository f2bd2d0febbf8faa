import numpy as np
import pytest
import torch

from synthct.core.progress import silent
from synthct.learning.hardware import Hardware
from synthct.learning.method import Batch
from synthct.learning.methods.patch_flow import PatchFlow, PatchFlowSettings
from synthct.learning.muon import orthogonalised

SMALL = PatchFlowSettings(widths=(8, 8, 8), encoder=(1, 2, 2), decoder=(1, 2), patch=(1, 16, 16))


def random_method(settings):
    """New networks output a constant, which would hide any seam."""
    torch.manual_seed(0)
    method = PatchFlow(settings, channels=2)
    for parameter in method.network.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return method


@torch.no_grad()
def synthesise(method, source, *, seed=0, **changes):
    return method.synthesise(source, method.settings.changed(**changes), seed=seed, progress=silent)


@pytest.mark.parametrize("flat_levels", [8, 1])
@pytest.mark.parametrize("steps", [1, 3])
def test_the_result_is_the_same_at_any_slab_size(flat_levels, steps):
    method, source = random_method(SMALL.changed(flat_levels=flat_levels)), torch.rand(2, 13, 21, 7)
    whole = synthesise(method, source, steps=steps, slab_slices=13).sct
    assert whole.shape == (13, 21, 7)
    assert whole.std() > 0.01
    for size in (1, 4):
        in_slabs = synthesise(method, source, steps=steps, slab_slices=size).sct
        torch.testing.assert_close(in_slabs, whole, atol=1e-5, rtol=0)


def test_one_step_draws_no_noise_and_more_steps_follow_the_seed():
    method, source = random_method(SMALL), torch.rand(2, 3, 16, 16)

    def sct(seed, steps):
        return synthesise(method, source, seed=seed, steps=steps).sct

    assert torch.equal(sct(1, 1), sct(2, 1))
    assert torch.equal(sct(1, 4), sct(1, 4))
    assert not torch.equal(sct(1, 4), sct(2, 4))


def test_an_untrained_flow_carries_noise_to_a_unit_gaussian():
    method = PatchFlow(SMALL, channels=1)
    estimate = synthesise(method, torch.rand(1, 4, 32, 32), steps=100)
    assert (estimate.sct / estimate.error).std() == pytest.approx(1.0, abs=0.05)


def test_the_flow_sends_no_gradient_into_the_first_estimate():
    method, ct = random_method(SMALL), torch.rand(2, 1, 1, 16, 16)
    batch = Batch(torch.rand(2, 2, 5, 16, 16), ct, torch.ones_like(ct))

    def loss_and_gradient():
        loss = method.loss("synthesis", batch).value
        return loss, torch.autograd.grad(loss, method.network.unet.stem.weight)[0]

    loss, gradient = loss_and_gradient()
    torch.nn.init.normal_(method.network.flow.head.weight, std=5.0)
    other_loss, other_gradient = loss_and_gradient()
    assert other_loss > loss
    assert torch.equal(other_gradient, gradient)


def test_bfloat16_keeps_the_output_layer_in_float32():
    method, source = random_method(SMALL), torch.rand(2, 3, 16, 16)
    exact = synthesise(method, source).sct
    with Hardware.pick("cpu", "bfloat16").autocast():
        quick = synthesise(method, source).sct
    assert 0 < (quick - exact).abs().max() < 0.01
    assert (quick != quick.bfloat16()).float().mean() > 0.9


@pytest.mark.parametrize(
    ("capability", "native", "cap", "expected"),
    [
        ("AVX512", True, "ALL", True),
        ("AVX512", False, "ALL", False),
        ("AVX2", True, "ALL", False),
        ("AVX512", True, "AVX2", False),
    ],
)
def test_bfloat16_is_picked_only_where_it_is_native(monkeypatch, capability, native, cap, expected):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap)
    assert Hardware.pick("cpu").bfloat16 is expected


def test_muon_steps_along_the_singular_vectors_with_lengths_near_one():
    matrix = np.random.default_rng(0).normal(size=(8, 40))
    u, _, vt = np.linalg.svd(matrix, full_matrices=False)
    in_basis = u.T @ orthogonalised(torch.tensor(matrix)[None])[0].numpy() @ vt.T
    np.testing.assert_allclose(in_basis, np.eye(8), atol=0.35)
    np.testing.assert_allclose(in_basis, np.diag(np.diag(in_basis)), atol=1e-9)
