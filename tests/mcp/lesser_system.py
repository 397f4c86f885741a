"""Runs a command as on a Linux that offers only the named means of confinement.

Usage: lesser_system.py users|mounts|landlock|none COMMAND...
"""

import ctypes
import errno
import os
import platform
import struct
import sys

UNSHARE = {"x86_64": 272, "aarch64": 97}[platform.machine()]
LANDLOCK_CREATE_RULESET = 444
CLONE_NEWPID = 0x2000_0000
PR_SET_SECCOMP, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 22, 24, 38
CAP_SYS_ADMIN = 21
LOAD, IF_EQUAL, IF_ANY_SET, RETURN = 0x20, 0x15, 0x45, 0x06
ALLOW, FAIL = 0x7FFF_0000, 0x5_0000

prctl = ctypes.CDLL(None, use_errno=True).prctl


def refuse(call: int, error: int, flags: int | None = None) -> None:
    """Fails a system call, if its first argument has any of `flags`."""
    test = [(LOAD, 0, 0, 16), (IF_ANY_SET, 0, 1, flags)] if flags else []
    steps = [(LOAD, 0, 0, 0), (IF_EQUAL, 0, len(test) + 1, call), *test]
    steps += [(RETURN, 0, 0, FAIL | error), (RETURN, 0, 0, ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    assert prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
    assert prctl(PR_SET_SECCOMP, 2, program, 0, 0) == 0


system = sys.argv[1]
if os.geteuid() == 0:
    # Like any other user, it then needs a user namespace to mount.
    assert prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN, 0, 0, 0) == 0
if system != "users":
    refuse(UNSHARE, errno.EPERM, CLONE_NEWPID if system == "mounts" else None)
if system == "none":
    refuse(LANDLOCK_CREATE_RULESET, errno.ENOSYS)
os.execv(sys.argv[2], sys.argv[2:])
