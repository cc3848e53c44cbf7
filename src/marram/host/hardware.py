"""Files that give a container machine its type's size. The kubelet reads its capacity from them."""

import os
import random
import re
import shutil
from pathlib import Path

CPUS = Path("/sys/devices/system/cpu")
NUMA_NODES = Path("/sys/devices/system/node")


def describe_hardware(folder: Path, cpus: int, memory_mib: int) -> dict[str, Path]:
    """Writes the stand-ins afresh, and returns them by the path that each should cover."""
    if folder.exists():
        shutil.rmtree(folder)
    # The kubelet confines its pods to the CPUs that it finds, so they must be real ones, and
    # machines must not all find the same.
    real = sorted(os.sched_getaffinity(0))
    random.shuffle(real)
    online = ",".join(map(str, sorted(real[:cpus])))
    files = {"meminfo": _meminfo(memory_mib), "cpu/online": f"{online}\n"}
    # Programs size per-CPU tables by these, and really run on the host's CPUs.
    files |= {f"cpu/{name}": (CPUS / name).read_text() for name in ("possible", "present")}
    for core in range(cpus):
        # A type larger than the host has its CPUs more than once: cpu1, cpu01, cpu001.
        lap, index = divmod(core, len(real))
        topology = f"cpu/cpu{'0' * lap}{real[index]}/topology"
        files |= {f"{topology}/core_id": f"{core}\n", f"{topology}/physical_package_id": "0\n"}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    stand_ins = {"/proc/meminfo": folder / "meminfo", str(CPUS): folder / "cpu"}
    if NUMA_NODES.exists():
        # The kubelet would count the CPUs of the host's NUMA nodes instead.
        stand_ins[str(NUMA_NODES)] = folder / "node"
        (folder / "node").mkdir()
    return stand_ins


def _meminfo(memory_mib: int) -> str:
    text = Path("/proc/meminfo").read_text()
    text = re.sub(r"(?m)^(Mem(?:Total|Free|Available): +)\d+", rf"\g<1>{memory_mib * 1024}", text)
    return re.sub(r"(?m)^(Swap\w+: +)\d+", r"\g<1>0", text)
