import os

import pytest

from fuseline.runtime.cores import default_threads

VERSION_1 = {"proc/self/cgroup": "3:cpuset:/\n2:cpu,cpuacct:/docker/1"}
VERSION_2 = {"proc/self/cgroup": "0::/pod/job"}
PERIOD = {"sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"}
SIBLINGS = {
    f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list": f"{cpu % 5},{cpu % 5 + 5}"
    for cpu in range(10)
}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        (SIBLINGS, 5),
        (VERSION_2 | {"sys/fs/cgroup/pod/job/cpu.max": "max 100000"}, 8),
        (VERSION_2 | {"sys/fs/cgroup/pod/job/cpu.max": "250000 100000"}, 2),
        (VERSION_2 | {"sys/fs/cgroup/pod/job/cpu.max": "600 100", "sys/fs/cgroup/pod/cpu.max": "300 100"}, 3),
        (VERSION_2 | {"sys/fs/cgroup/cpu.max": "10000 100000"}, 1),
        (VERSION_1 | PERIOD | {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "400000"}, 4),
        (VERSION_1 | PERIOD | {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1"}, 8),
    ],
)
def test_default_threads(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert default_threads(tmp_path) == expected
