"""The two leaders' networks, with random weights, and how long they take.

They are installed, without dependencies of their own on torch, into benchmarks/work/peers.
"""

import functools
import math
import subprocess
import sys
import warnings

import torch
from common import WORK, timed
from torch import nn

FOLDER = WORK / "peers"
PACKAGES = (
    "konfai==1.8.7",
    "dynamic-network-architectures==0.4.4",
    "ruamel.yaml",
    "psutil",
    "tqdm",
)
NNSYN_TILE = (40, 192, 224)


def install():
    if not FOLDER.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--target", FOLDER, *PACKAGES], check=True)
    sys.path.append(str(FOLDER))
    warnings.filterwarnings("ignore", module="konfai")


def impact_synth_network():
    from konfai.models.python.segmentation.unetplusplus import UNetPlusPlus

    network = UNetPlusPlus(dim=2, in_channels=5, classes=1, encoder_name="resnet34")
    assert sum(weights.numel() for weights in network.parameters()) == 26_084_881
    return network


def impact_synth_forward(network, tiles):
    """Calling that network computes nothing: its layers run as they are iterated."""
    for _, output in network.named_forward(tiles):  # noqa: B007
        pass
    return output.tanh()


def nnsyn_network():
    from dynamic_network_architectures.architectures.unet import ResidualEncoderUNet

    network = ResidualEncoderUNet(
        input_channels=1,
        num_classes=1,
        n_stages=6,
        features_per_stage=[32, 64, 128, 256, 320, 320],
        conv_op=nn.Conv3d,
        kernel_sizes=[(1, 3, 3)] + [(3, 3, 3)] * 5,
        strides=[(1, 1, 1), (1, 2, 2), (2, 2, 2), (2, 2, 2), (2, 2, 2), (1, 2, 2)],
        n_blocks_per_stage=[1, 3, 4, 6, 6, 6],
        n_conv_per_stage_decoder=[1] * 5,
        conv_bias=True,
        norm_op=nn.InstanceNorm3d,
        norm_op_kwargs={"eps": 1e-5, "affine": True},
        nonlin=nn.LeakyReLU,
        nonlin_kwargs={"inplace": True},
        deep_supervision=False,
    )
    assert sum(weights.numel() for weights in network.parameters()) == 101_856_869
    return network


def impact_synth_seconds(shape, hardware):
    """Time one IMPACT-Synth network on every slice, each a five-channel 512 x 512 tile."""
    network, batch = impact_synth_network(), 11 if hardware.device.type == "cuda" else 1
    forward = functools.partial(impact_synth_forward, network)
    return _seconds(network, forward, (batch, 5, 512, 512), shape[0] / batch, hardware)


def nnsyn_seconds(shape, hardware):
    """Time one nnsyn network on tiles that overlap by half. On a CPU, two stand for them all."""
    network = nnsyn_network()
    sides = zip(shape, NNSYN_TILE, strict=True)
    tiles = math.prod(math.ceil((size - tile) / (tile / 2)) + 1 for size, tile in sides)
    run = tiles if hardware.device.type == "cuda" else 2
    return _seconds(network, network, (1, 1, *NNSYN_TILE), run, hardware) * tiles / run


def _seconds(network, forward, shape, calls, hardware):
    """Run channels-last in the hardware's precision, as synthct does, after one warm-up call."""
    layout = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    nn.Module.to(network.eval(), hardware.device, memory_format=layout)
    tile = torch.rand(shape, device=hardware.device).contiguous(memory_format=layout)

    def run(count):
        for _ in range(count):
            output = forward(tile)
        return output.float().cpu()

    with torch.no_grad(), hardware.autocast():
        assert run(1).shape == (shape[0], 1, *shape[2:])
        return timed(lambda: run(math.ceil(calls)))[1]
