import pytest
import torch

from synthct.learning.muon import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(8, 36), (36, 8), (12, 12)])
def test_singular_values_come_near_one_and_their_vectors_stay(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix = left @ torch.diag(torch.logspace(0, -1.5, min(shape))) @ right
    in_own_basis = left.T @ orthogonalised(1e-4 * matrix[None])[0] @ right.T
    values = in_own_basis.diag()
    assert 0.65 < values.min() <= values.max() < 1.25
    assert (in_own_basis - values.diag()).abs().max() < 1e-3


def test_steps_agree_with_torchs_own_optimiser():
    torch.manual_seed(0)
    kernels = [torch.randn(6, 4, 3, 3, requires_grad=True) for _ in range(2)]
    start = [kernel.detach().flatten(1).clone() for kernel in kernels]
    matrices = [matrix.clone().requires_grad_() for matrix in start]
    ours = Muon(kernels, lr=0.1, weight_decay=0.2)
    theirs = torch.optim.Muon(matrices, lr=0.1, weight_decay=0.2)
    for _ in range(4):
        for kernel, matrix in zip(kernels, matrices, strict=True):
            matrix.grad = torch.randn_like(matrix)
            kernel.grad = matrix.grad.view_as(kernel).clone()
        ours.step()
        theirs.step()
    for kernel, matrix, before in zip(kernels, matrices, start, strict=True):
        # torch iterates in bfloat16.
        assert (kernel.flatten(1) - matrix).norm() < 0.03 * (matrix - before).norm()
