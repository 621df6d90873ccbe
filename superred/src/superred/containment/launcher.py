"""A script that gives bubblewrap a network of its own, in which superred does all the listening.

Every IPv4 address there is local. The script opens the sockets, sends them to superred, and then
becomes bubblewrap. It imports only the standard library, so that it starts quickly.
"""

import ctypes
import json
import os
import socket
import struct
import sys

NOBODY = 65534

_NEW_MOUNTS, _NEW_USER, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_ATTACH_FILTER = 26
# Classic BPF. It keeps the TCP resets with the sequence number 0, which refuse a connection.
_REFUSALS_ONLY = [
    (0xB1, 0, 0, 0),  # X = the length of the IP header
    (0x50, 0, 0, 13),  # A = the TCP flags
    (0x45, 0, 3, 4),  # drop unless RST is set
    (0x40, 0, 0, 4),  # A = the sequence number
    (0x15, 0, 1, 0),  # drop unless it is 0
    (0x06, 0, 0, 128),  # keep
    (0x06, 0, 0, 0),  # drop
]


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def _enter_user_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    _call("unshare", _NEW_USER)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def _make_every_address_local() -> None:
    """As `ip link set lo up` and `ip route add local default dev lo` do. See rtnetlink(7)."""
    link = 16, 0x5, struct.pack("BxHiII", 0, 0, 1, 1, 1)
    route = 24, 0x405, struct.pack("8BIHHI", socket.AF_INET, 0, 0, 0, 255, 3, 254, 2, 0, 8, 4, 1)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as kernel:
        for kind, flags, body in (link, route):
            kernel.send(struct.pack("IHHII", 16 + len(body), kind, flags, 0, 0) + body)
            if error := -struct.unpack_from("i", kernel.recv(4096), 16)[0]:
                raise OSError(error, f"netlink: {os.strerror(error)}")


def _sockets(ports: list[int]) -> list[socket.socket]:
    """For DNS, for all datagrams, for refused connections, and then a listener for each port."""
    names = socket.socket(type=socket.SOCK_DGRAM)
    names.bind(("127.0.0.1", 53))
    datagrams = socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_UDP)
    refusals = socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_TCP)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *s) for s in _REFUSALS_ONLY))
    program = struct.pack("HP", len(_REFUSALS_ONLY), ctypes.addressof(code))
    refusals.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, program)
    return [names, datagrams, refusals, *(socket.create_server(("", port)) for port in ports)]


def _become_nobody(sources: list[str]) -> list[str]:
    """Even without capabilities, root owns the machine's devices and may change their modes.

    Returns where `nobody` finds the `sources`, whose own folders may be closed to that user.
    """
    _call("unshare", _NEW_MOUNTS)
    _call("mount", None, b"/", None, _RECURSIVE | _PRIVATE, None)
    handles = [os.open(source, os.O_PATH) for source in sources]
    _call("mount", b"tmpfs", b"/tmp", b"tmpfs", 0, None)
    for handle in handles:
        source, place = f"/proc/self/fd/{handle}", f"/tmp/{handle}"
        (os.mkdir if os.path.isdir(source) else os.mknod)(place)
        _call("mount", source.encode(), place.encode(), None, _BIND | _RECURSIVE, None)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    return [f"/tmp/{handle}" for handle in handles]


def main(plan_file: str, channel: str, *command: str) -> None:
    with open(plan_file) as file:
        plan = json.load(file)
    is_root = os.geteuid() == 0
    if not is_root:
        _enter_user_namespace()
    _call("unshare", _NEW_NETWORK)
    _make_every_address_local()
    sockets = _sockets(plan["ports"])
    with socket.socket(fileno=int(channel)) as superred:
        socket.send_fds(superred, [b"."], [each.fileno() for each in sockets])
    options, sources, places = zip(*plan["mounts"], strict=True)
    reachable = _become_nobody(list(sources)) if is_root else sources
    mounts = [word for mount in zip(options, reachable, places, strict=True) for word in mount]
    os.execve(plan["bwrap"], ["bwrap", *mounts, *plan["options"], "--", *command], plan["env"])


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as error:
        sys.exit(f"the sandbox cannot be set up: {error}")
