"""Move a model's pooling onto fracpool, and back."""

from collections.abc import Mapping
from typing import Any, TypeVar

from torch import nn

from .._check.values import shown
from ._modules import Pool, Unpool

_Model = TypeVar("_Model", bound=nn.Module)

# PyTorch's class is the last base of each of ours.
_REPLACEMENTS = {
    ours.__bases__[-1]: ours for base in (Pool, Unpool) for ours in base.__subclasses__()
}
_ORIGINALS = {ours: theirs for theirs, ours in _REPLACEMENTS.items()}


def _change_classes(model: _Model, classes: Mapping[Any, Any]) -> _Model:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {shown(model)}")
    for module in model.modules():
        if type(module) in classes:
            module.__class__ = classes[type(module)]
    return model


def replace_pools(model: _Model) -> _Model:
    """Turn the pooling layers of a model into fracpool's, in place.

    Each layer stays the same object and only changes class, so its hooks, its
    training flag, any sharing and the state dict are as they were. Subclasses of
    PyTorch's layers are left alone, and so are calls to ``torch.nn.functional``.
    Captum's DeepLift knows the new classes; other tools that go by exact type need `patch`.

    Parameters
    ----------
    model : torch.nn.Module

    Returns
    -------
    torch.nn.Module
        `model` itself.

    Examples
    --------
    >>> import torch
    >>> from fracpool.nn import MaxPool2d, replace_pools
    >>> model = replace_pools(torch.nn.Sequential(torch.nn.MaxPool2d(2)))
    >>> type(model[0]) is MaxPool2d
    True
    """
    return _change_classes(model, _REPLACEMENTS)


def restore_pools(model: _Model) -> _Model:
    """Turn fracpool's layers in a model into PyTorch's, in place: the inverse of `replace_pools`.

    The layers that PyTorch lacks, and your subclasses, are left alone.

    Parameters
    ----------
    model : torch.nn.Module

    Returns
    -------
    torch.nn.Module
        `model` itself.

    Examples
    --------
    >>> import torch
    >>> from fracpool.nn import MaxPool2d, restore_pools
    >>> type(restore_pools(MaxPool2d(2))) is torch.nn.MaxPool2d
    True
    """
    return _change_classes(model, _ORIGINALS)
