"""Networks, methods, the trainer and the model store. They use only arrays and voxel sizes."""
