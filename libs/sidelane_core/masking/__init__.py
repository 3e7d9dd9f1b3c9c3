"""Replaces every occurrence of a secret, in any supported encoding, with `[secret]`."""

from sidelane_core.masking.masker import Masker
from sidelane_core.masking.stream import StreamMasker
from sidelane_core.masking.words import MASK

__all__ = ["MASK", "Masker", "StreamMasker"]
