"""Keeps root from leaving files in a home that its service could not use."""

import os
import sys
from pathlib import Path

_PR_SET_KEEPCAPS = 8
_PR_SET_SECUREBITS = 28
_SECBIT_NO_SETUID_FIXUP = 1 << 2
_CAPABILITY_VERSION = 0x20080522
_READ_ANY_FILE = 1 << 2  # CAP_DAC_READ_SEARCH
_SET_SECUREBITS = 1 << 8  # CAP_SETPCAP


def act_as_owner(folder: Path) -> None:
    """Root becomes the folder's owner for good, so no link planted there is written as root.

    It keeps only the right to read: the key, a backup or Python itself may be root's alone.
    """
    if sys.platform != "linux" or os.geteuid() != 0 or not folder.is_dir():
        return
    owner = folder.stat()
    if owner.st_uid == 0:
        return
    from ctypes import CDLL, c_uint32  # Python has no call for capabilities

    libc = CDLL(None)
    libc.prctl(_PR_SET_KEEPCAPS, 1, 0, 0, 0)
    os.setgroups([])
    os.setgid(owner.st_gid)
    os.setuid(owner.st_uid)

    def keep_only(rights: int) -> None:
        # A container's root may lack them. Then this fails, and the owner's rights remain.
        libc.capset((c_uint32 * 2)(_CAPABILITY_VERSION), (c_uint32 * 6)(rights, rights))

    # Alembic looks for its migrations with access(), which ignores capabilities without this bit.
    # Set before setuid, the bit would leave root all its rights wherever keep_only fails.
    keep_only(_READ_ANY_FILE | _SET_SECUREBITS)
    libc.prctl(_PR_SET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP, 0, 0, 0)
    keep_only(_READ_ANY_FILE)
