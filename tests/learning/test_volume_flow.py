import math

import numpy as np
import pytest
import torch
from torch.nn import functional

from synthct.core.errors import InputError
from synthct.core.progress import silent
from synthct.learning.method import SYNTHESIS, Batch
from synthct.learning.methods import build_method
from synthct.learning.methods.volume_flow import integrate, straight_path
from synthct.learning.recipe_book import load_recipe

SMALL = {"settings.widths": (4, 8), "settings.groups": 2, "settings.attention_levels": 1}


def small_flow(**settings):
    """No layer is left at zero, so that every one affects the result."""
    torch.manual_seed(0)
    changes = SMALL | {f"settings.{key}": value for key, value in settings.items()}
    method = build_method(load_recipe("volume-flow", changes=changes), channels=1)
    for parameter in method.network.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    return method


def random_batch():
    source, ct = torch.randn(2, 2, 1, 4, 6, 8, generator=torch.Generator().manual_seed(1))
    return Batch(source, ct, torch.ones_like(ct))


def count(*modules):
    return sum(parameter.numel() for module in modules for parameter in module.parameters())


def test_the_network_has_the_published_parameters_block_by_block():
    with torch.device("meta"):
        network = build_method(load_recipe("volume-flow"), channels=1).network
    assert count(network) == 41_237_057
    parts = (network.condition, network.time, network.stem, network.middle, network.head)
    assert list(map(count, parts)) == [112_448, 82_432, 112_384, 7_476_224, 1_857]
    encoder = [count(block, *network.downs[n : n + 1]) for n, block in enumerate(network.encoder)]
    assert encoder == [348_672, 348_672, 1_147_904, 2_878_144, 3_476_864]
    decoder = [count(pair, *network.ups[:n][-1:]) for n, pair in enumerate(network.decoder)]
    assert decoder == [713_984, 939_456, 3_230_336, 7_514_304, 12_853_376]


def test_the_recipe_holds_the_papers_settings_for_each_task():
    mr, cbct = (load_recipe("volume-flow", modality=kind) for kind in ("MR", "CBCT"))
    assert (mr.training.steps, cbct.training.steps) == (100_000, 50_000)
    assert (mr.preprocessing.normalisation, mr.preprocessing.clip) == ("z-score", 3)
    assert (cbct.preprocessing.normalisation, cbct.preprocessing.clip) == ("hu", 3.071)
    assert mr.training.batch_size * mr.training.accumulation == 2
    assert np.radians(mr.augmentation.rotation_deg) == pytest.approx([0.1] * 3)


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({"preprocessing.resize_to": (128, 100, 128)}, "multiples of 16"),
        ({"preprocessing.resize_to": None}, "multiples of 16"),
        ({"settings.widths": (48, 64)}, "multiple of groups"),
        ({"settings.solver": "rk5"}, "'rk4'"),
    ],
)
def test_a_recipe_that_cannot_run_is_refused(changes, remedy):
    with pytest.raises(InputError, match=remedy):
        load_recipe("volume-flow", changes=changes)


def test_the_path_is_the_papers():
    noise, ct, time = torch.rand(3, 50, dtype=torch.float64, generator=torch.manual_seed(0))
    sigma = 0.01
    point = straight_path(noise, ct, time, sigma=sigma)
    spread = 1 - (1 - sigma) * time
    torch.testing.assert_close(point.state, time * ct + spread * noise)
    torch.testing.assert_close(point.velocity, (ct - (1 - sigma) * point.state) / spread)


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("midpoint", 2), ("rk4", 4)])
def test_each_step_of_exponential_growth_is_the_solvers_taylor_series(solver, order):
    end = integrate(lambda _, x: x, torch.ones(1, dtype=torch.float64), solver=solver, steps=3)
    step = sum(3**-power / math.factorial(power) for power in range(order + 1))
    assert end.item() == pytest.approx(step**3, rel=1e-12)


def test_rk4_is_the_three_eighths_rule():
    start = torch.zeros(1, dtype=torch.float64)
    end = integrate(lambda time, _: time[None] ** 4, start, solver="rk4", steps=1)
    assert end.item() == pytest.approx((3 / 3**4 + 3 * (2 / 3) ** 4 + 1) / 8, rel=1e-12)


def test_the_exact_velocity_carries_noise_to_a_gaussian():
    mean, sd = 2.0, 0.5

    def velocity(time, state):
        variance = (1 - time) ** 2 + (time * sd) ** 2
        return mean + (time * sd**2 - (1 - time)) / variance * (state - time * mean)

    noise = torch.linspace(-3, 3, 7)
    end = integrate(velocity, noise, solver="rk4", steps=32)
    torch.testing.assert_close(end, mean + sd * noise, atol=1e-5, rtol=0)


def test_a_new_network_has_the_loss_of_standing_still():
    method = build_method(load_recipe("volume-flow", changes=SMALL), channels=1)
    air = torch.zeros(4, 1, 8, 16, 16)
    torch.manual_seed(0)
    loss = method.loss(SYNTHESIS, Batch(air, air, air + 1)).value
    assert loss.item() == pytest.approx(math.sqrt(2 / math.pi) + 1, abs=0.05)


def test_the_stem_equals_one_convolution_of_the_joined_state_and_features():
    network, batch, seen = small_flow().network, random_batch(), []
    network.encoder[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1]))
    network(batch.ct, torch.zeros(2), network.encode(batch.source))
    joined = torch.cat([batch.ct, network.condition(batch.source)], dim=1)
    expected = functional.conv3d(joined, network.stem.weight, network.stem.bias, padding=1)
    torch.testing.assert_close(seen[0], expected)


def test_checkpointing_keeps_the_gradients_and_far_fewer_activations():
    def gradients_and_kept(checkpointing):
        method, kept = small_flow(checkpointing=checkpointing), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: kept.append(tensor.numel()) or tensor, lambda tensor: tensor
        ):
            loss = method.loss(SYNTHESIS, random_batch()).value
        loss.backward()
        return [parameter.grad for parameter in method.network.parameters()], sum(kept)

    (lean, few), (plain, many) = gradients_and_kept(True), gradients_and_kept(False)
    torch.testing.assert_close(lean, plain)
    assert few < many / 3


@torch.no_grad()
def test_a_scan_is_encoded_once_and_its_seed_decides_the_result():
    method, calls = small_flow(steps=3), []
    method.networks.eval()
    method.network.condition.register_forward_hook(lambda *_: calls.append("condition"))
    method.network.head.register_forward_hook(lambda *_: calls.append("velocity"))
    source = random_batch().source[0]

    def sct(seed):
        return method.synthesise(source, method.settings, seed=seed, progress=silent).sct

    first = sct(0)
    assert calls == ["condition"] + 12 * ["velocity"]
    assert torch.equal(first, sct(0))
    assert not torch.equal(first, sct(1))
    with torch.autocast("cpu", torch.bfloat16):
        rounded = sct(0)
    assert rounded.dtype == torch.float32
    assert (rounded - first).abs().mean() < 0.02
