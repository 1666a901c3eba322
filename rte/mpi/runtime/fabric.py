"""Chooses one of libfabric's providers, opens it, and tells the engine where peers are on it.

A process's address on the fabric is ``provider/packet size/hexadecimal``.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from rte.base import rdma
from rte.base.record import Record
from rte.mpi.binding.core import ofi
from rte.mpi.binding.core.process import Process

_RDMA_PROVIDERS = ("verbs", "efa", "cxi", "opx", "psm2", "psm3")
_ONE_NETWORK = ("efa", "cxi")  # any card of these reaches any other

_PACKET_SIZES = (16384, 2048)  # the second fits into a common `ulimit -l`, 8 MiB
_SOCKET_PACKET_SIZE = 65536 + 64  # a whole eager message in one system call
_UNLIMITED = 1 << 62


class Offer(Record):
    """One way in which libfabric can open an endpoint."""

    provider: str  # such as verbs;ofi_rxm
    domain: str
    ip: str
    speed: int

    @property
    def core(self) -> str:
        return self.provider.partition(";")[0]


class Opened(Record):
    offer: Offer
    address: str


def open_endpoint(choice: rdma.Choice, local_rank: int, job_size: int) -> Opened:
    """An `OSError` says why there is none, in words that can follow a colon."""
    named = os.environ.get("FI_PROVIDER", "")
    takes_any = choice.is_asked and bool({named[:1], choice.providers[:1]} - {"", "^"})
    has_device = bool(rdma.active_devices())
    if not has_device and not takes_any:
        raise OSError("it has no active RDMA port")
    if not ofi.IS_BUILT:
        raise OSError("rte was built without libfabric's headers; install them, and then rte again")
    packet_size, most_pinned = divide_locked_memory(rdma.lockable_memory() if has_device else None)
    with _default_variables(_provider_settings(packet_size, job_size)):
        try:
            offers = [Offer(*row) for row in ofi.load()]
        except OSError as failure:
            raise OSError(f"libfabric cannot be loaded ({failure})") from None
        failures = []
        allowed = [offer for offer in offers if is_allowed(offer, choice)]
        for offer in by_preference(allowed, takes_any, local_rank):
            size = _SOCKET_PACKET_SIZE if offer.provider == "tcp" else packet_size
            try:
                address = ofi.open_endpoint(offers.index(offer), size, most_pinned)
            except OSError as failure:
                failures.append(f"{offer.provider} does not open on {offer.domain} ({failure})")
            else:
                return Opened(offer, f"{offer.provider}/{size}/{address.hex()}")
    if failures:
        raise OSError(failures[0])
    if by_preference(offers, takes_any, local_rank):
        lists = {"providers": choice.providers, "cards": choice.cards}
        limits = " and ".join(f"the {kind} '{names}'" for kind, names in lists.items() if names)
        raise OSError(f"--mca allows {limits}, and libfabric offers none of those")
    if named:
        raise OSError(f"FI_PROVIDER={named} leaves libfabric no RDMA provider")
    raise OSError("libfabric has no provider for its RDMA port; verbs needs an IP address on it")


def is_allowed(offer: Offer, choice: rdma.Choice) -> bool:
    return _is_in(choice.providers, offer.core) and (
        offer.core != "verbs" or _is_in(choice.cards, offer.domain)
    )


def _is_in(listed: str, name: str) -> bool:
    """A layer, as in ``verbs;ofi_rxm``, and a port, as in ``mlx5_0:1``, are passed over."""
    names = {each.replace(":", ";").partition(";")[0].strip("^ ") for each in listed.split(",")}
    return not listed or (name in names) != listed.startswith("^")


def by_preference(offers: Sequence[Offer], takes_any: bool, local_rank: int) -> list[Offer]:
    """One for each provider and card: in libfabric's order of providers, the fastest first."""
    fit = [
        offer
        for offer in offers
        if takes_any or (offer.core in _RDMA_PROVIDERS and "ofi_rxd" not in offer.provider)
    ]
    providers = [offer.provider for offer in fit]
    # Since 1.18, tcp is quicker without the layer that is listed first.
    providers.sort(key=lambda provider: provider == "tcp;ofi_rxm")

    def rank(offer: Offer) -> tuple[int, bool, int, bool]:
        is_local = offer.ip.startswith(("127.", "fe80:")) or offer.ip == "::1"
        return providers.index(offer.provider), is_local, -offer.speed, ":" in offer.ip

    cards: dict[tuple[str, str], Offer] = {}
    for offer in sorted(fit, key=rank):
        cards.setdefault((offer.provider, offer.domain), offer)
    ranked = list(cards.values())
    if ranked and ranked[0].core in _ONE_NETWORK:
        equals = sum(offer.provider == ranked[0].provider for offer in ranked)
        ranked.insert(0, ranked.pop(local_rank % equals))
    return ranked


def divide_locked_memory(limit: int | None) -> tuple[int, int]:
    """Return the size of a packet, and the bytes that are left for transfers in place."""
    if limit is None:
        return _PACKET_SIZES[0], _UNLIMITED
    for size in _PACKET_SIZES:
        # ofi_rxm has two pools of 1024 buffers, and we have up to 320. Queues take the rest.
        needed = (2 * 1024 + 320) * (size + 512) + (1 << 20)
        if limit >= needed:
            return size, (limit - needed) // 2
    raise OSError(f"'ulimit -l' is {limit // 1024} KiB, and RDMA needs at least {needed // 1024}")


def _provider_settings(packet_size: int, job_size: int) -> dict[str, str]:
    settings = {
        # The cache leaves all that it has seen open to any peer's writes, after the transfer too.
        "FI_MR_CACHE_MAX_COUNT": "0",
        # One receive queue for all peers. Then ofi_rxm's completion queue need not grow with the
        # job either, beyond what a device may have.
        "FI_OFI_RXM_USE_SRX": "1",
        "FI_OFI_RXM_MSG_RX_SIZE": "256",
        "FI_UNIVERSE_SIZE": "32",
        "FI_OFI_RXM_BUFFER_SIZE": str(packet_size),
        "FI_OFI_RXM_CM_PROGRESS_INTERVAL": "1000",  # microseconds for each step of connecting
    }
    if "FI_OFI_RXM_USE_SRX" in os.environ:
        settings["FI_UNIVERSE_SIZE"] = str(job_size)
    if "FI_MR_CACHE_MONITOR" in os.environ or "FI_MR_CACHE_MAX_SIZE" in os.environ:
        del settings["FI_MR_CACHE_MAX_COUNT"]
    if _kernel_version() < (5, 12):  # a fork would take registered pages away from the card
        settings |= dict.fromkeys(("RDMAV_FORK_SAFE", "FI_EFA_FORK_SAFE", "CXI_FORK_SAFE"), "1")
    return settings


def _kernel_version() -> tuple[int, ...]:
    return tuple(map(int, os.uname().release.replace("-", ".").replace("+", ".").split(".")[:2]))


@contextmanager
def _default_variables(settings: Mapping[str, str]) -> Iterator[None]:
    """Providers take settings in no other way. The user's win, and children get none of ours."""
    added = {name: value for name, value in settings.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def mismatch(own: str, theirs: str | None) -> str | None:
    """Why processes with these addresses cannot talk, if that is plain to see."""
    provider, size, _ = own.split("/")
    if not theirs:
        return f"that rank's host does not have {provider}"
    their_provider, their_size, _ = theirs.split("/")
    if their_provider != provider:
        return f"that rank's host has {their_provider}, and this one {provider}"
    return None if their_size == size else "the two hosts differ in 'ulimit -l'"


def introduce(peer: Process, own: str, theirs: str | None) -> None:
    if reason := mismatch(own, theirs):
        ofi.give_up(peer, reason)
    elif theirs:
        ofi.set_address(peer, bytes.fromhex(theirs.rpartition("/")[2]), peer.host or 0)
