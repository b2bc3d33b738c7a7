"""Keeps root from leaving files in a home that its service could not use."""

import os
import sys
from pathlib import Path

_PR_SET_KEEPCAPS = 8
_PR_SET_SECUREBITS = 28
_PR_SET_NO_NEW_PRIVS = 38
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

    def keep_only(rights: int) -> bool:
        """Fails, and changes nothing, for a right that root lacked, as in a container."""
        header, sets = (c_uint32 * 2)(_CAPABILITY_VERSION), (c_uint32 * 6)(rights, rights)
        return bool(libc.capset(header, sets) == 0)

    # Alembic looks for its migrations with access(), which ignores capabilities without this bit.
    if keep_only(_READ_ANY_FILE | _SET_SECUREBITS):
        libc.prctl(_PR_SET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP, 0, 0, 0)
    if not keep_only(_READ_ANY_FILE):
        keep_only(0)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)  # children inherit the bit: no setuid programs
