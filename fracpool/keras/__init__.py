"""Fractional pooling layers for Keras 3, on any backend. This imports Keras."""

from ._layers import FractionalAvgPooling2D, FractionalMaxPooling2D

__all__ = ["FractionalAvgPooling2D", "FractionalMaxPooling2D"]
