"""Makes the process that imports it refuse every connection and lookup beyond loopback."""

import sys

LOOPBACK = {"127.0.0.1", "::1", "localhost", b"127.0.0.1", b"::1", b"localhost"}


def refuse_outside_hosts(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname") and args[0]:
        host = args[0]
    else:
        return
    if host not in LOOPBACK:
        raise ConnectionRefusedError(f"tests may reach loopback only, not {host!r}")


sys.addaudithook(refuse_outside_hosts)
