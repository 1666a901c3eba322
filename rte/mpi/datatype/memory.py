"""Memory and addresses."""

from __future__ import annotations

from rte.mpi.base.constants import BOTTOM, ERR_BASE, ERR_NO_MEM, ERR_SIZE
from rte.mpi.base.errors import error
from rte.mpi.binding.buffers.memory import buffer
from rte.mpi.binding.buffers.region import Region, parse
from rte.mpi.runtime.info import INFO_NULL, Info

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


memory = buffer

_allocated: dict[int, buffer] = {}  # by address, which may be all that a program keeps


def Alloc_mem(size: int, info: Info = INFO_NULL) -> buffer:
    """Return new memory, which lasts until Free_mem."""
    if size < 0:
        raise error(ERR_SIZE, f"size is {size}", ValueError)
    try:
        block = buffer.allocate(max(size, 1))  # each has an address of its own
    except (MemoryError, OverflowError):
        raise error(ERR_NO_MEM, f"cannot allocate {size} bytes", MemoryError) from None
    _allocated[block.address] = block
    return block[:size]


def Free_mem(mem: buffer) -> None:
    """Give back what Alloc_mem returned."""
    address = Get_address(mem)
    if address and _allocated.pop(address, None) is None:
        raise error(ERR_BASE, "this memory is not from Alloc_mem, or has been freed")
    if isinstance(mem, buffer):
        mem.release()


def Get_address(location: Any) -> int:
    """Return where a buffer starts."""
    return 0 if location is None or location is BOTTOM else buffer(location).address


def Aint_add(base: int, disp: int) -> int:
    """Return the address so many bytes further."""
    return base + disp


def Aint_diff(addr1: int, addr2: int) -> int:
    """Return the bytes from the second address to the first."""
    return addr1 - addr2


def packed(region: Region) -> memoryview:
    """A region's packed bytes: its own if they lie so on the host, so keep it; or else a copy."""
    if region.layout.contiguous and not region.on_device:
        return memoryview(buffer.fromaddress(region.address, region.size))
    copy = buffer.allocate(region.size)
    region.copy_to(parse(copy, True))
    return memoryview(copy)


def bounds(region: Region) -> tuple[int, int]:
    """The address of its lowest byte, and the one after its highest."""
    layout = region.layout
    if layout.contiguous or not region.size:
        return region.address, region.address + region.size
    first, reach = region.address + layout.true_lb, (region.count - 1) * layout.extent
    return first + min(reach, 0), first + layout.true_extent + max(reach, 0)
