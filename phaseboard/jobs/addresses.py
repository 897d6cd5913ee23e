"""Which addresses a webhook may go to. Checking connects to nothing."""

import asyncio
import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

from phaseboard.contracts.errors import Invalid

Address = IPv4Address | IPv6Address
Networks = Sequence[IPv4Network | IPv6Network]

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        # These carry an IPv4 address, which is where the request ends up.
        if address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if inner := address.ipv4_mapped or address.sixtofour:
            return is_public(inner)
        return address.is_global and address in _GLOBAL_UNICAST
    return address.is_global and not address.is_multicast


def check(host: str, scheme: str, addresses: Sequence[Address], allowed: Networks) -> None:
    advice = "or add the address to PHASEBOARD_WEBHOOK_NETWORKS"
    for address in addresses:
        if any(address in network for network in allowed):
            continue
        if not is_public(address):
            message = f"{host} is at the private address {address}. Use a public one, {advice}."
            raise Invalid("private_address", message)
        if scheme != "https":
            raise Invalid("not_https", f"{host} would be sent plain text. Use https, {advice}.")


async def resolve(host: str) -> list[Address]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise Invalid("unknown_host", f"{host} cannot be looked up: {error}.") from None
    return list(dict.fromkeys(ip_address(each[4][0]) for each in found))


async def permitted(host: str, scheme: str, allowed: Networks) -> list[Address]:
    """Connect to these and never to the name, which may by then lead elsewhere."""
    addresses = await resolve(host)
    check(host, scheme, addresses, allowed)
    return addresses
