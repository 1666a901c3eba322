"""Which GPUs a process may use, and the variables that hold a rank to some of them.

NVIDIA's are named as CUDA_VISIBLE_DEVICES names them, and AMD's as ROCR_VISIBLE_DEVICES does.
HIP has variables of its own, which count from 0 within what ROCR_VISIBLE_DEVICES leaves.
"""

from __future__ import annotations

import os

from rte.base.text import cpu_list

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

CUDA, ROCR, HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
_OF_HIP = (HIP, CUDA, "GPU_DEVICE_ORDINAL")
_KFD_NODES = "sys/class/kfd/kfd/topology/nodes"
_NVIDIA_CARDS = "proc/driver/nvidia/gpus"


def facts(env: Mapping[str, str], root: str = "/") -> dict[str, Any]:
    """Return the fields of `HostFacts` that are about GPUs."""
    amd = _is_amd(env, root)
    devices = list(map(bool, _amd_devices(root))) if amd else _nvidia_devices(root)
    # Both runtimes count from 0 whichever devices a container or a cgroup lets them open.
    usable = [str(number) for number in range(sum(devices))]
    rocm = (_listed(env[ROCR]) if ROCR in env else usable) if amd else None
    named = allowed(env, rocm)
    return {
        "gpus": usable if named is None else named,
        "rocm_gpus": rocm,
        "all_gpus": named is None and bool(devices) and all(devices),
        "gpu_cpus": _nearest_cpus(env, root, amd) if devices else {},
    }


def describe(env: Mapping[str, str], root: str = "/") -> tuple[list[str], str | None]:
    """Return the model of each GPU that a job may use, and the version of NVIDIA's driver."""
    names = facts(env, root)["gpus"]
    if _is_amd(env, root):
        return ["AMD"] * len(names), None
    cards = _nvidia_cards(env, root)
    models = [cards.get(name, {}).get("Model", "NVIDIA") for name in names]
    return models, _read(f"{root}sys/module/nvidia/version").strip() or None


def allowed(env: Mapping[str, str], rocm: Sequence[str] | None) -> list[str] | None:
    """Return the GPUs that `env` allows, or None if it says nothing of them.

    On AMD, `rocm` has those that HIP picks from if `env` does not say; elsewhere it is None.
    """
    if rocm is None:
        return _listed(env[CUDA]) if CUDA in env else None
    picks = next((_listed(env[name]) for name in _OF_HIP if name in env), None)
    if ROCR in env:
        rocm = _listed(env[ROCR])
        if picks is None or picks == rocm:  # by default, Slurm gives all these the same list
            return rocm
    elif picks is None or not rocm:
        return picks
    by_name = {name: name for name in rocm if not name.isdigit()}
    by_name |= {str(number): name for number, name in enumerate(rocm)}
    return [by_name[pick] for pick in picks if pick in by_name]


def variables(gpus: Sequence[str], env: Mapping[str, str], root: str = "/") -> dict[str, str]:
    """Return what to add to `env`, on this host, so that a process sees just `gpus`."""
    if not _is_amd(env, root):
        return {CUDA: ",".join(gpus)}
    numbers = ",".join(map(str, range(len(gpus))))
    return {ROCR: ",".join(gpus), **dict.fromkeys(_OF_HIP, numbers)}


def speaks_of_amd(env: Mapping[str, str]) -> bool:
    return HIP in env or (ROCR in env and CUDA not in env)


def _is_amd(env: Mapping[str, str], root: str) -> bool:
    """Beside NVIDIA's, an AMD GPU is most likely the one in the processor."""
    return not _nvidia_devices(root) and (speaks_of_amd(env) or bool(_amd_devices(root)))


def _listed(text: str) -> list[str]:
    gpus = []
    for word in map(str.strip, text.split(",")):
        if not (word.isdigit() or word.startswith(("GPU-", "MIG-"))):
            break  # as the runtimes do, which is why -1 hides them all
        gpus.append(word)
    return gpus


def _nvidia_devices(root: str) -> list[bool]:
    """Tell of each GPU whether this process may open it."""
    names = [name for name in _listing(f"{root}dev") if name[:6] == "nvidia" and name[6:].isdigit()]
    return [_may_open(f"{root}dev/{name}") for name in names]


def _nvidia_cards(env: Mapping[str, str], root: str) -> dict[str, dict[str, str]]:
    """Return what the driver says of each GPU that we may open, by its UUID and by its number.

    By default CUDA puts the fastest first, so the numbers of unlike GPUs are not known.
    """
    cards = []
    for address in sorted(_listing(root + _NVIDIA_CARDS)):
        lines = _read(f"{root}{_NVIDIA_CARDS}/{address}/information").splitlines()
        card = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
        if _may_open(f"{root}dev/nvidia{card.get('Device Minor')}"):
            cards.append({**card, "address": address})
    named = {card.get("GPU UUID", ""): card for card in cards}
    are_alike = len({card.get("Model") for card in cards}) == 1
    if are_alike or env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        named |= {str(number): card for number, card in enumerate(cards)}
    return named


def _nearest_cpus(env: Mapping[str, str], root: str, amd: bool) -> dict[str, list[int]]:
    if amd:
        usable = enumerate(filter(None, _amd_devices(root)))
        places = {str(number): f"class/drm/{device}/device" for number, device in usable}
    else:
        cards = _nvidia_cards(env, root)
        places = {name: f"bus/pci/devices/{card['address']}" for name, card in cards.items()}
    lists = {name: _read(f"{root}sys/{place}/local_cpulist") for name, place in places.items()}
    return {name: cpus for name, text in lists.items() if (cpus := cpu_list(text.strip()))}


def _amd_devices(root: str) -> list[str | None]:
    """Name each GPU's device, if we may open it. Processors are listed too, with no SIMD units."""
    devices: list[str | None] = []
    for node in sorted(_listing(root + _KFD_NODES), key=lambda name: (len(name), name)):
        try:
            with open(f"{root}{_KFD_NODES}/{node}/properties") as lines:
                properties = {
                    key: value for key, _, value in (each.partition(" ") for each in lines)
                }
        except OSError:  # a cgroup denies this one
            devices.append(None)
            continue
        if int(properties.get("simd_count", 0)):
            name = f"renderD{int(properties.get('drm_render_minor', 0))}"
            devices.append(name if _may_open(f"{root}dev/dri/{name}") else None)
    return devices


def _may_open(path: str) -> bool:
    """access(2) asks the cgroup too, and unlike open(2) does not wake the device."""
    return os.access(path, os.R_OK | os.W_OK)


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _listing(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []
