"""Just enough of the CQL protocol (version 4) to make a role, since Cassandra's jars come with no client."""

import socket
import ssl
import struct
from pathlib import Path

from rig.checks import expect

HEADER = struct.Struct(">BBhBi")
ERROR, STARTUP, QUERY, AUTH_RESPONSE = 0x00, 0x01, 0x07, 0x0F
CONSISTENCY_ONE = 1


def _sized(size_format: str, text: str) -> bytes:
    return struct.pack(size_format, len(text.encode())) + text.encode()


def execute(settings: dict[str, str], *statements: str) -> None:
    """As the user that the secure cluster's settings name."""
    host, port = settings["HOOKMILL_SCYLLA"].split(":")
    password = Path(settings["HOOKMILL_SCYLLA_PASSWORD_FILE"]).read_text().strip()
    requests = [
        (STARTUP, struct.pack(">H", 1) + _sized(">H", "CQL_VERSION") + _sized(">H", "3.0.0")),
        (AUTH_RESPONSE, _sized(">i", f"\0{settings['HOOKMILL_SCYLLA_USER']}\0{password}")),
        *((QUERY, _sized(">i", statement) + struct.pack(">HB", CONSISTENCY_ONE, 0)) for statement in statements),
    ]
    tls = ssl.create_default_context(cafile=settings["HOOKMILL_SCYLLA_CA"])
    # Python 3.13 would ask more of the test authority's certificate than other clients do.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    with tls.wrap_socket(socket.create_connection((host, int(port)), 30), server_hostname=host) as server:
        answers = server.makefile("rb")
        for opcode, body in requests:
            server.sendall(HEADER.pack(4, 0, 0, opcode, len(body)) + body)
            *_, answered, length = HEADER.unpack(answers.read(HEADER.size))
            answer = answers.read(length)
            expect(answered != ERROR, f"Cassandra to take a request, not {answer!r}")
