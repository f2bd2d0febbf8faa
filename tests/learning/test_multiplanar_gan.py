import numpy as np
import pytest
import torch
from torch import nn

from synthct.core.errors import InputError
from synthct.core.progress import silent
from synthct.core.recipe import Augmentation
from synthct.learning.method import SYNTHESIS, Batch
from synthct.learning.methods import build_method
from synthct.learning.mutual_information import mutual_information
from synthct.learning.pairs import SCORED, Pair, write_pair
from synthct.learning.recipe_book import load_recipe

PLANES = ("axial", "coronal", "sagittal")


def small_gan(**settings):
    torch.manual_seed(0)
    settings = {"widths": (4, 8, 8), "discriminator_widths": (4, 8), "side": 16} | settings
    changes = {f"settings.{key}": value for key, value in settings.items()}
    method = build_method(load_recipe("multiplanar-gan", changes=changes), channels=1)
    for parameter in method.network.parameters():
        nn.init.normal_(parameter, std=0.2)
    return method


@torch.no_grad()
def synthesised(method, source, plane):
    method.networks.eval()
    settings = method.settings.changed(plane=plane)
    return method.synthesise(source, settings, seed=0, progress=silent).sct


def histogram_information(first, second, bins):
    joint = np.histogram2d(first, second, bins, [(-1, 1)] * 2)[0] / len(first)
    apart = np.outer(joint.sum(1), joint.sum(0))
    return (joint[joint > 0] * np.log(joint[joint > 0] / apart[joint > 0])).sum()


def test_the_networks_are_those_of_pix2pix():
    with torch.device("meta"):
        networks = build_method(load_recipe("multiplanar-gan"), channels=1).networks
    counts = {name: sum(p.numel() for p in net.parameters()) for name, net in networks.items()}
    assert counts == {"discriminator": 2_764_609, SYNTHESIS: 54_407_809}
    dropping = [isinstance(up[-1], nn.Dropout) for up in networks[SYNTHESIS].ups]
    assert np.flatnonzero(dropping).tolist() == [1, 2, 3]


def test_the_discriminator_judges_30_by_30_patches_of_70_pixels():
    judge = small_gan(discriminator_widths=(2, 2, 2, 2), side=256).networks["discriminator"]
    assert judge(torch.randn(1, 2, 256, 256)).shape == (1, 1, 30, 30)
    image = torch.randn(1, 2, 128, 128, requires_grad=True)
    without_norms = nn.Sequential(*(n for n in judge if not isinstance(n, nn.BatchNorm2d)))
    without_norms(image)[0, 0, 7, 7].backward()
    assert image.grad[0, 0].any(dim=0).sum() == 70


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [({"augmentation.blur": 0.5}, "Set it to 0"), ({"settings.side": 16}, "at least 24")],
)
def test_a_recipe_that_cannot_run_is_refused(changes, remedy):
    with pytest.raises(InputError, match=remedy):
        load_recipe("multiplanar-gan", changes=changes)


@pytest.mark.parametrize("correlation", [0.0, 0.6, 0.95])
def test_mutual_information_meets_a_histogram_and_the_gaussian_closed_form(correlation):
    sd, bin_width = 0.25, 2 / 32
    covariance = sd**2 * np.array([[1, correlation], [correlation, 1]])
    values = np.random.default_rng(0).multivariate_normal([0, 0], covariance, 40_000).T.clip(-1, 1)
    first, second = torch.from_numpy(values)[:, None]
    sharp = mutual_information(first, second, bins=32, sigma_bins=0.01)
    assert sharp.item() == pytest.approx(histogram_information(*values, 32), abs=1e-3)
    # The kernel acts as independent noise on each image, which weakens their correlation.
    weakened = correlation * sd**2 / (sd**2 + (bin_width / 2) ** 2)
    smooth = mutual_information(first, second, bins=32, sigma_bins=0.5)
    assert smooth.item() == pytest.approx(-0.5 * np.log(1 - weakened**2), abs=0.02)


def test_mutual_information_is_per_slice_and_its_gradient_raises_it():
    torch.manual_seed(0)
    ct = torch.stack([torch.rand(32, 32) * 2 - 1, torch.full((32, 32), -1.0)])
    sct = (ct + 0.1 * torch.randn_like(ct)).requires_grad_()
    before = mutual_information(sct, ct, bins=32, sigma_bins=0.5)
    before.sum().backward()
    after = mutual_information(sct + sct.grad, ct, bins=32, sigma_bins=0.5)
    assert after[0] > before[0] + 0.01
    assert before[1].item() == pytest.approx(0, abs=1e-5)
    assert sct.grad.isfinite().all()


def test_a_sample_is_one_slice_of_each_plane_from_anywhere_in_a_wide_scan(tmp_path):
    shape = (16, 16, 24)
    code = np.arange(np.prod(shape)).reshape(shape)
    use = np.full(shape, SCORED)
    write_pair(tmp_path, source=code[None] / 1024, ct_hu=code, use=use, spacing_mm=np.ones(3))
    method, random, columns = small_gan(), np.random.default_rng(0), set()
    for _ in range(60):
        sample = method.draw(Pair(tmp_path), Augmentation(), random)
        np.testing.assert_allclose(sample.source * 1024, sample.ct * 1000, atol=0.01)
        indices = np.array(np.unravel_index(np.rint(sample.ct[0] * 1000).astype(int), shape))
        assert np.ptp(indices, axis=(2, 3)).tolist() == (15 - 15 * np.eye(3)).tolist()
        columns.update(indices[2, 0].ravel())
    assert columns == set(range(24))


@pytest.mark.parametrize("mi_with", ["ct", "source"])
def test_the_losses_are_the_papers_terms(mi_with):
    method = small_gan(mi_with=mi_with, mi_weight=3)
    source, scaled_ct = torch.rand(2, 3, 1, 16, 16) * 2 - 1
    source[..., 0, :2] = torch.tensor([-1.0, 1.0])
    ct = ((scaled_ct + 1) / 2 * 4095 - 1024) / 1000
    batch = Batch(*(images.transpose(0, 1)[None] for images in (source, ct, torch.ones_like(ct))))
    sct = method.network(source)
    real, fake = (
        method.networks["discriminator"](torch.cat([source, image], 1)).sigmoid()
        for image in (scaled_ct, sct)
    )
    other = scaled_ct if mi_with == "ct" else source
    shared = mutual_information(sct, other, bins=32, sigma_bins=0.5).mean()
    loss = method.loss(SYNTHESIS, batch)
    expected = -fake.log().mean() + 100 * (sct - scaled_ct).abs().mean() - 3 * shared
    torch.testing.assert_close(loss.value, expected)
    torch.testing.assert_close(loss.sct[0, 0], ((sct[:, 0] + 1) / 2 * 4095 - 1024) / 1000)
    expected = -(real.log().mean() + (1 - fake).log().mean()) / 2
    torch.testing.assert_close(method.loss("discriminator", batch).value, expected)


def test_the_generator_learns_nothing_where_the_ct_does_not_count():
    method, (source, ct) = small_gan(), torch.randn(2, 1, 1, 3, 16, 16)
    method.loss(SYNTHESIS, Batch(source, ct, torch.zeros_like(ct))).value.backward()
    assert not any(parameter.grad.any() for parameter in method.network.parameters())


def test_the_result_is_the_mean_of_three_planes_of_slices_that_ignore_one_another():
    method, source = small_gan(), torch.randn(1, 5, 19, 42)
    volumes = [synthesised(method, source, plane) for plane in PLANES]
    torch.testing.assert_close(synthesised(method, source, "average"), sum(volumes) / 3)
    for axis, (plane, volume) in enumerate(zip(PLANES, volumes, strict=True)):
        alone = synthesised(method, source.narrow(1 + axis, 3, 1), plane)
        torch.testing.assert_close(alone, volume.narrow(axis, 3, 1))


def test_an_odd_size_shifts_nothing_and_bfloat16_leaves_the_output_fine():
    method, source = small_gan(), torch.randn(1, 1, 64, 64)
    whole = synthesised(method, source, "axial")
    cut = synthesised(method, source[..., :51, :53], "axial")
    torch.testing.assert_close(cut[:, :24, :24], whole[:, :24, :24])
    with torch.autocast("cpu", torch.bfloat16):
        rounded = synthesised(method, source, "axial")
    assert len(rounded.unique()) > 0.9 * rounded.numel()
    assert (rounded - whole).abs().mean() < 0.02
