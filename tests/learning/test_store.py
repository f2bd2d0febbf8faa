import safetensors.torch
import torch

from synthct.learning.store import WEIGHTS_NAME, load_models, write_model


def test_a_network_with_tied_weights_is_stored(tmp_path):
    layer = torch.nn.Linear(2, 2)
    network = torch.nn.Sequential(layer, layer)
    write_model(tmp_path / "model", load_models("t1-limbs")[0].card, network)
    stored = safetensors.torch.load_file(tmp_path / "model" / WEIGHTS_NAME)
    torch.testing.assert_close(stored, dict(network.state_dict()))
