import pytest

from hocket.agent import nccl_settings
from hocket.agent.nccl_settings import nccl_number, reported_variables, with_nccl_files
from hocket.traffic.nccl.settings import NcclSettings


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(nccl_settings, "SYSTEM_FILE", tmp_path / "system")
    (tmp_path / "system").write_text("NCCL_A=system\nNCCL_B=system\nNCCL_C=system\nNCCL_D=system")
    (tmp_path / ".nccl.conf").write_text("NCCL_A=home\nNCCL_B=home\nNCCL_C=home\n")
    (tmp_path / "named").write_text("NCCL_A=named\nNCCL_B=named\n")
    return tmp_path


def test_the_environment_wins_then_the_users_file_then_the_systems(home):
    def values(**environ):
        merged = with_nccl_files(environ)
        return [merged[f"NCCL_{name}"] for name in "ABCD"]

    assert values(HOME=str(home), NCCL_A="") == ["", "home", "home", "system"]
    assert values(HOME=str(home), NCCL_CONF_FILE="") == ["home"] * 3 + ["system"]
    assert values() == ["system"] * 4
    # A named file takes the place of the one at home, even if it does not exist.
    assert values(HOME=str(home), NCCL_CONF_FILE=f"{home}/named") == ["named"] * 2 + ["system"] * 2
    assert values(HOME=str(home), NCCL_CONF_FILE=f"{home}/absent") == ["system"] * 4


def test_lines_are_read_as_nccl_reads_them(home):
    lines = b"#NCCL_A=1", b"NCCL_B = 2", b"export NCCL_C=3", b"NCCL_D", b"NCCL_E==a=b\r"
    (home / "system").write_bytes(b"\n".join([*lines, b"NCCL_E=again", b"# \xff", b"RANK=9"]))
    assert with_nccl_files({}) == {"NCCL_B ": " 2", "NCCL_E": "=a=b"}


@pytest.mark.parametrize(
    ("text", "number"),
    [("", 7), ("-1", -1), (" 3 # three", 3), ("0x10", 16), ("010", 8), ("true", 0), ("9" * 30, 7)],
)
def test_numbers_are_read_as_c_reads_them(text, number):
    assert nccl_number({"NCCL_X": text}, "NCCL_X", default=7) == number


def test_only_what_changes_the_pairs_is_reported_and_the_model_understands_it(home):
    (home / "system").write_text("NCCL_PXN_DISABLE=0x1\nNCCL_DEBUG=INFO\nNCCL_PROTO=\n")
    reported = reported_variables({"NCCL_ALGO": "Ring", "NCCL_NET": "\udcff", "HOCKET_TOKEN": "s"})
    assert reported == {"NCCL_ALGO": "Ring", "NCCL_PXN_DISABLE": "1"}
    assert NcclSettings.reported(reported).number("NCCL_PXN_DISABLE") == 1
