import socket

import pytest

from hocket.agent.nics import locate
from hocket.agent.settings import RunIdentity, read_settings

SLURM = {"SLURM_JOB_ID": "77", "SLURM_STEP_ID": "2", "SLURM_PROCID": "3", "SLURM_NTASKS": "4"}
TORCHRUN = {"TORCHELASTIC_RUN_ID": "run 1", "RANK": "5", "WORLD_SIZE": "8"}
OURS = {"HOCKET_JOB": "gpt\r", "HOCKET_RANK": " 0", "HOCKET_RANKS": "2"}


def identity(environ, **given):
    settings = read_settings(environ, **given)
    return settings.job, settings.rank, settings.ranks


def test_the_nearest_source_wins():
    assert identity(SLURM) == ("slurm-77.2", 3, 4)
    assert identity(SLURM | TORCHRUN | {"HOCKET_RANK": ""}) == ("run-1", 5, 8)
    assert identity(SLURM | TORCHRUN | OURS) == ("gpt", 0, 2)
    assert identity(TORCHRUN | OURS, job="mine", rank=1) == ("mine", 1, 2)
    assert not read_settings({"HOCKET_PACE": "True"}, pace=False).pace


def test_torchruns_default_id_does_not_merge_jobs(monkeypatch):
    def name(master, port, host):
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        environ = {"TORCHELASTIC_RUN_ID": "none", "MASTER_ADDR": master, "MASTER_PORT": port}
        return read_settings(environ).job

    assert name("n1", "29500", host="n1") == name("n1", "29500", host="n2")
    jobs = [("n1", "29500", "n1"), ("n1", "29501", "n1"), ("n2", "29500", "n2")]
    jobs += [("127.0.0.1", "29500", "n3"), ("localhost", "29500", "n4")]
    long_tail = ".workers.training-namespace-of-the-team.svc.cluster.example.internal"
    jobs += [(f"a{long_tail}", "29500", "n5"), (f"b{long_tail}", "29500", "n6")]
    assert len({name(*job) for job in jobs}) == len(jobs)


@pytest.mark.parametrize(
    ("environ", "cause"),
    [
        ({"RANK": "-1"}, "RANK must be a whole number"),
        ({"RANK": "2", "WORLD_SIZE": "2"}, "no rank 2 in a job of 2"),
        ({"HOCKET_PACE": "maybe"}, "HOCKET_PACE must be"),
        ({"HOCKET_STEERING": "port"}, "HOCKET_STEERING must be one of"),
        ({"HOCKET_TOKEN": "a\nb"}, "HOCKET_TOKEN must be printable ASCII$"),
        ({"HOCKET_CA_FILE": "absent.pem"}, "HOCKET_CA_FILE: cannot read absent.pem"),
    ],
)
def test_a_bad_variable_is_named(environ, cause):
    with pytest.raises(ValueError, match=cause):
        read_settings(environ)


def test_the_address_is_the_chosen_interfaces_or_else_the_hosts_name():
    def own_address(environ):
        return locate(environ, "", uses_nccl=False).address

    assert own_address({"NCCL_SOCKET_IFNAME": "=lo,eth9"}) == "127.0.0.1"
    no_route = {"NCCL_SOCKET_IFNAME": "absent", "MASTER_ADDR": "127.0.0.1"}
    assert own_address(no_route) == own_address({}) == socket.gethostname()


def test_a_slurm_job_has_a_name_of_its_own_and_the_series_of_its_script():
    def settings(job_id, master, **more):
        named = {"SLURM_JOB_NAME": "llama 3", "SLURM_JOB_ID": job_id, "MASTER_ADDR": master}
        return read_settings(SLURM | named | {"MASTER_PORT": "29500"} | more)

    first, again = settings("7", "n1"), settings("8", "n5")
    assert (first.job, again.job) == ("torch-n1-29500", "torch-n5-29500")
    assert settings("7", "").job == "slurm-7.2"
    assert first.series == again.series == "slurm-llama-3"
    assert settings("7", "n1", HOCKET_JOB="slurm-7").series == "slurm-llama-3"
    assert settings("7", "n1", HOCKET_JOB="mine").series == ""
    assert (first.run, again.run) == (RunIdentity("7", "n1:29500"), RunIdentity("8", "n5:29500"))
    assert settings("7", "localhost").run == RunIdentity("7", "")
    assert settings("7", "n1", SLURM_ARRAY_TASK_ID="4").series == "slurm-llama-3-4"
    assert settings("7", "n1", TORCHELASTIC_RUN_ID="101").job == "101"
    assert settings("7", "n1", HOCKET_JOB="mine").run is None
