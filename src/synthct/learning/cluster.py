"""Set up distributed training under `torchrun` or SLURM's `srun`, or for a single process."""

from __future__ import annotations

import logging
import os
from typing import TYPE_CHECKING

from synthct.learning.hardware import Hardware

if TYPE_CHECKING:
    from lightning_fabric import Fabric


def join_cluster(hardware: Hardware) -> Fabric:
    """Wait for the other processes, if any. `Hardware`, not Fabric, sets the precision."""
    from lightning_fabric import Fabric
    from lightning_fabric.plugins.environments.lightning import LightningEnvironment

    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
    # A batch script sees SLURM_NTASKS even without srun; only srun sets the STEP variables.
    processes = int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_STEP_NUM_TASKS") or 1)
    if processes == 1:
        return Fabric(accelerator=hardware.device.type, devices=1, plugins=[LightningEnvironment()])
    machines = int(
        os.environ.get("GROUP_WORLD_SIZE") or os.environ.get("SLURM_STEP_NUM_NODES") or 1
    )
    fabric = Fabric(
        accelerator=hardware.device.type,
        strategy="ddp",
        devices=processes // machines,
        num_nodes=machines,
    )
    fabric.launch()
    return fabric
