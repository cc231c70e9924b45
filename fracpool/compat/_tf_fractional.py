"""Where the first release's pickles look for these ops."""

from .tf._fractional import *  # noqa: F403
