"""The filter of system calls that closes what namespaces and mounts leave open.

- A Unix socket is reached through any mount, even a read-only one, and an abstract one through a shared
  network. A virtual machine's sockets belong to no namespace. So only the internet's families can be opened.
  A connected pair of stream sockets leads nowhere else, and is allowed, since event loops need one.
- io_uring can open sockets past this filter.
- The kernel's keyrings are inherited from the parent process.
- In a user namespace of its own, a command would have capabilities again.
- A file with the setuid or setgid bit would stay in the workspace, and give anybody this user's rights.
"""

import errno
import socket
import stat
import struct

from elsai.errors import ConfigError

# What the kernel calls each architecture, and the calls whose numbers differ, in the order of `_MACHINES`.
_MACHINES = ("x86_64", "aarch64")
_ARCHITECTURES = (0xC000003E, 0xC00000B7)
_CALLS = {
    "socket": (41, 198),
    "socketpair": (53, 199),
    "clone": (56, 220),
    "unshare": (272, 97),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
}
# For each machine, the calls that can give a file its mode: each one's number, and which argument that is.
_CALLS_WITH_A_MODE = (
    {
        "open": (2, 2),
        "creat": (85, 1),
        "chmod": (90, 1),
        "fchmod": (91, 1),
        "mknod": (133, 1),
        "openat": (257, 3),
        "mknodat": (259, 2),
        "fchmodat": (268, 2),
        "fchmodat2": (452, 2),
    },
    {"mknodat": (33, 2), "fchmod": (52, 1), "fchmodat": (53, 2), "openat": (56, 3), "fchmodat2": (452, 2)},
)
_IO_URING_SETUP = 425
_CLONE3 = 435
_OPENAT2 = 437
_X32_BIT = 0x40000000
_CLONE_NEWUSER = 0x10000000
_AF_NETLINK = 16
_SOCKET_TYPE_MASK = 0xF

# Where each fact of a call is, in the kernel's `struct seccomp_data`.
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_ARGUMENT_BYTES = 8

# Classic BPF's operations.
_LOAD, _AND, _EQUALS, _HAS_BITS, _RETURN = 0x20, 0x54, 0x15, 0x45, 0x06


def _instruction(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", operation, skip_if_true, skip_if_false, value)


_ALLOW = _instruction(_RETURN, 0x7FFF0000)
_FORBID = _instruction(_RETURN, 0x00050000 | errno.EPERM)
_NO_SUCH_CALL = _instruction(_RETURN, 0x00050000 | errno.ENOSYS)


def _when(test: int, value: int, *then: bytes) -> bytes:
    """Run some instructions if what was loaded last passes a test."""
    body = b"".join(then)
    return _instruction(test, value, skip_if_false=len(body) // len(_ALLOW)) + body


def _without_setuid(mode_argument: int) -> bytes:
    """Allow a call unless the mode that it is given has the setuid or the setgid bit."""
    load_the_mode = _instruction(_LOAD, _FIRST_ARGUMENT + mode_argument * _ARGUMENT_BYTES)
    return load_the_mode + _when(_HAS_BITS, stat.S_ISUID | stat.S_ISGID, _FORBID) + _ALLOW


def system_call_filter(machine: str) -> bytes:
    """Compile the filter for a kind of processor, as `platform.machine()` names it."""
    if machine not in _MACHINES:
        raise ConfigError(
            f"The shell's sandbox works on x86_64 and aarch64, and this machine is {machine}. "
            "Give the workspace shell=False, or another sandbox with sandbox=."
        )
    column = _MACHINES.index(machine)
    calls = {name: numbers[column] for name, numbers in _CALLS.items()}
    families = (socket.AF_INET, socket.AF_INET6, _AF_NETLINK)
    only_the_internet = (
        _instruction(_LOAD, _FIRST_ARGUMENT),
        *(_when(_EQUALS, family, _ALLOW) for family in families),
        _FORBID,
    )
    only_connected = (
        _instruction(_LOAD, _SECOND_ARGUMENT),
        _instruction(_AND, _SOCKET_TYPE_MASK),
        _when(_EQUALS, socket.SOCK_STREAM, _ALLOW),
        _when(_EQUALS, socket.SOCK_SEQPACKET, _ALLOW),
        _FORBID,
    )
    no_user_namespace = (
        _instruction(_LOAD, _FIRST_ARGUMENT),
        _when(_HAS_BITS, _CLONE_NEWUSER, _FORBID),
        _ALLOW,
    )
    with_a_mode = _CALLS_WITH_A_MODE[column].values()
    # A filter cannot read the flags of clone3 or openat2. Programs use the older calls when they are missing.
    missing = (_CLONE3, _OPENAT2, _IO_URING_SETUP, calls["add_key"], calls["request_key"], calls["keyctl"])
    rules = (
        _instruction(_LOAD, _NUMBER),
        _when(_HAS_BITS, _X32_BIT, _NO_SUCH_CALL),
        _when(_EQUALS, calls["socket"], *only_the_internet),
        _when(_EQUALS, calls["socketpair"], *only_connected),
        _when(_EQUALS, calls["clone"], *no_user_namespace),
        _when(_EQUALS, calls["unshare"], *no_user_namespace),
        *(_when(_EQUALS, number, _without_setuid(argument)) for number, argument in with_a_mode),
        *(_when(_EQUALS, number, _NO_SUCH_CALL) for number in missing),
        _ALLOW,
    )
    native_calls = _when(_EQUALS, _ARCHITECTURES[column], *rules)
    return _instruction(_LOAD, _ARCHITECTURE) + native_calls + _NO_SUCH_CALL
