"""Devices: where arrays live and kernels run."""
