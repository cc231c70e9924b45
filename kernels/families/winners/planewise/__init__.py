"""PyTorch's fractional max pooling: windows of one size, which each plane's samples place."""
