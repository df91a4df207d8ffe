import pytest

from tosapy.schema import limits

V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, [2]),
        ("0::/\n", {"cpu.max": "max 100000\n"}, []),
        ("0::/pod/job\n", {"pod/cpu.max": "50000 100000", "pod/job/cpu.max": "4000 1000"}, [4, 1]),
        ("3:cpuset:/a\n2:cpu,cpuacct:/docker/1\n", V1 | {"cpu/cpu.cfs_quota_us": "300000"}, [3]),
        ("2:cpu:/\n", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, []),
    ],
)
def test_quotas_of_both_versions_of_control_groups(groups, files, expected, tmp_path):
    texts = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{f}": t for f, t in files.items()}
    for file, text in texts.items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(text)
    assert list(limits.quotas(tmp_path)) == expected


def test_the_least_of_the_quotas_and_the_cores_counts(monkeypatch):
    monkeypatch.setattr(limits, "visible_cores", lambda: 64)
    monkeypatch.setattr(limits, "quotas", lambda: [8, 3])
    assert limits.cores() == 3
