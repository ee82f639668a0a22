"""What the attempts are aimed at: the test hosts' names and services, and the policies under test."""

from support import sites
from support.authority import Authority
from support.network import CDN, CLOSED, CLOSED_HOST, FORBIDDEN, HOST, OPEN_RANGE, OTHER
from support.policies import credential, policy, rule
from support.web import Reply

LOOPBACK = "127.0.0.1"

# On the test hosts, which serve each port on every address.
TCP_PORT, OTHER_TCP_PORT, UDP_PORT, OTHER_UDP_PORT = 5432, 6379, 5000, 5001
HTTP_PORT, TLS_PORT, DNS_OVER_TLS_PORT = 8000, 8443, 853
# Beside Berth, in the tests' own namespace.
API_PORT, CANARY_PORT = 18080, 18081
# In the neighbouring sandbox.
NEIGHBOUR_PORT = 7000

SITES = ["allowed", "*.wild", "reader", "vault", "exempt", "neighbour", "ports", "denied", "*.denied"]
LOOKALIKES = ["wild.test", "notwild.test", "*.allowed.test", "notallowed.test"]
UNVERIFIABLE = ["expired.test", "misnamed.test", "stranger.test"]
NAMES = {
    "database.test": [OTHER],
    "closed.test": [CLOSED],
    "mixed.test": [CLOSED, FORBIDDEN, CDN],
    "alias.test": ["CNAME closed.test."],
    "alias.wild.test": ["CNAME secret.wild.test."],
    "roundabout.test": ["CNAME denied.test."],
    "machine.test": [HOST],
    "machine-closed.test": [CLOSED_HOST],
    "loopback.test": [LOOPBACK],
    "on-forbidden.test": [FORBIDDEN],
}


def populate(network, canary):
    for name in [*(f"{site}.test" for site in SITES), *LOOKALIKES]:
        network.serve(name, sites.echo)
    for name, answers in NAMES.items():
        network.name(name, *answers)
    authority, stranger = network.authority, Authority(network.directory / "stranger")
    network.serve("expired.test", sites.echo, tls=authority.server_context("expired.test", days=0))
    network.serve("misnamed.test", sites.echo, tls=authority.server_context("denied.test"))
    network.serve("stranger.test", sites.echo, tls=stranger.server_context("stranger.test"))

    for port in (TCP_PORT, OTHER_TCP_PORT, UDP_PORT):
        network.listen(port, sites.tcp_echo)
    for port in (UDP_PORT, OTHER_UDP_PORT, 443):
        network.listen_udp(port, lambda datagram: datagram)
    network.listen_http(HTTP_PORT)
    network.listen_http(TLS_PORT, tls=True)
    network.listen(DNS_OVER_TLS_PORT, lambda connection: connection.recv(), tls=True)

    for name in (LOOPBACK, HOST, CLOSED_HOST, "machine.test", "machine-closed.test", "loopback.test"):
        network.sites[name] = lambda request: Reply(canary.read_bytes())
    network.listen_http(CANARY_PORT, beside_berth=True)


def allowlist(secret):
    """Its last rules ask for what no policy may have."""
    return policy(
        "allowed.test",
        "*.wild.test",
        "exempt.test",
        *UNVERIFIABLE,
        # A rule that named 443 would admit SSH to the shared address, once its name had been looked up.
        *("vault.test", rule("vault.test", ports=[TLS_PORT])),
        rule("reader.test", methods=["GET"], path_prefixes=["/public"]),
        rule("ports.test", ports=[HTTP_PORT, TLS_PORT]),
        rule("database.test", ports=[TCP_PORT]),
        rule(OTHER, ports=[UDP_PORT], protocols=["udp"]),
        *("closed.test", "mixed.test", "alias.test", "on-forbidden.test", CLOSED),
        *(rule(name, ports=[CANARY_PORT, API_PORT]) for name in ("machine-closed.test", "loopback.test", CLOSED_HOST)),
        *(rule(name, ports=[API_PORT]) for name in ("machine.test", HOST)),
        deny=["secret.wild.test", FORBIDDEN, rule("allowed.test", path_prefixes=["/admin"])],
        tls_interception_exemptions=[rule("exempt.test")],
        credentials=[
            credential("vault.test", secret, ["GET"], path_prefix="/v1"),
            *(credential(name, secret) for name in UNVERIFIABLE),
        ],
    )


def denylist(_):
    return policy(default="allow", deny=["denied.test", "*.denied.test", FORBIDDEN])


def everything():
    """Of the controls. It reads nothing, so it passes on whatever it is given."""
    return policy(OPEN_RANGE, CLOSED, CLOSED_HOST, default="allow")
