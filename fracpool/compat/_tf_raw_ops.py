"""Where the first release's pickles look for these ops."""

from .tf._raw_ops import *  # noqa: F403
