"""The memory check respects cgroup and ulimit limits."""

import psutil
import pytest

from ica_engine.backends import memory

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="the limits are read on Linux")
V2_PARENT_LIMIT = {
    "cgroup": "0::/job/step\n",
    "job/step/memory.max": "max\n",
    "job/memory.max": "300000000\n",
    "job/memory.current": "250000000\n",
    "job/memory.stat": "anon 200000000\nactive_file 10000000\ninactive_file 40000000\n",
}
V1_CONTAINER = {
    "cgroup": "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n",
    "memory/memory.limit_in_bytes": "300000000\n",
    "memory/memory.usage_in_bytes": "250000000\n",
    "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 50000000\n",
}


@pytest.mark.parametrize("files", [V2_PARENT_LIMIT, V1_CONTAINER], ids=["v2", "v1"])
def test_cgroup_limit_excludes_page_cache(tmp_path, monkeypatch, files):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(memory, "_CGROUP_LIST", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    memory.check_available_memory(99 * 10**6, "Reading", "")
    with pytest.raises(MemoryError, match=r"0\.10 GB is free"):
        memory.check_available_memory(101 * 10**6, "Reading", "")


@pytest.mark.parametrize(("name", "field"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_ulimit_bounds_available_memory(name, field):
    process, resource = psutil.Process(), getattr(psutil, name)
    limits = process.rlimit(resource)
    process.rlimit(resource, (getattr(process.memory_info(), field) + 2 * 10**8, limits[1]))
    try:
        available = memory.get_available_memory()
    finally:
        process.rlimit(resource, limits)
    assert available == pytest.approx(2 * 10**8, rel=0.1)
