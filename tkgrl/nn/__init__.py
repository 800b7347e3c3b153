"""Layers with fused CPU kernels, each beside its plain torch form."""
