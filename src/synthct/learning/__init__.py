"""Networks, methods, the trainer and the model store. Sees arrays and spacing only."""
