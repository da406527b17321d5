import ctypes
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hocket.agent.shim import library
from hocket.agent.shim.environment import with_shim, without_shim
from hocket.agent.shim.library import PRELOADED, VERBS, ShimError, shim_folder
from support.shimmed import look_up

pytestmark = pytest.mark.shim

# These are from src/misc/ibvsymbols.cc in NCCL, which gives up on RDMA if it misses one.
NCCL_VERBS = """
    get_device_list free_device_list get_device_name open_device close_device get_async_event
    ack_async_event query_device query_port query_gid query_qp alloc_pd dealloc_pd reg_mr dereg_mr
    create_cq destroy_cq create_qp modify_qp destroy_qp fork_init event_type_str
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two ranks build the shim at once."""
    environ = {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))}
    with ThreadPoolExecutor() as ranks:
        (folder,) = set(ranks.map(shim_folder, [environ] * 2))
    return folder


def exported(path):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", path], text=True)
    return {line.split()[2] for line in listing.splitlines() if " T " in line}


def test_the_shim_is_built_once_and_then_needs_no_compiler(folder):
    assert list(folder.parent.iterdir()) == [folder]
    assert shim_folder({"XDG_CACHE_HOME": str(folder.parents[1]), "CC": "absent"}) == folder
    assert shim_folder({"HOCKET_SHIM_DIR": str(folder), "CC": "absent"}) == folder


def test_no_call_of_the_data_path_is_replaced(folder):
    names = "modify_qp", "destroy_qp", "query_gid", "close_device"
    verbs = {f"ibv_{name}@@IBVERBS_1.1" for name in names}
    assert {name.removesuffix("@@Base") for name in exported(folder / PRELOADED)} == {
        "connect",
        "listen",
        *verbs,
    }
    assert exported(folder / VERBS) == set()


def test_nccl_finds_every_verb_and_all_but_four_are_the_real_ones(folder):
    wanted = [(f"ibv_{name}", "IBVERBS_1.1") for name in NCCL_VERBS.split()]
    wanted += [("ibv_reg_mr_iova2", "IBVERBS_1.8"), ("ibv_reg_dmabuf_mr", "IBVERBS_1.12")]
    ours, real = ctypes.CDLL(str(folder / VERBS)), ctypes.CDLL("libibverbs.so.1")
    assert all(look_up(ours, *verb) for verb in wanted)
    replaced = [verb[0] for verb in wanted if look_up(ours, *verb) != look_up(real, *verb)]
    assert replaced == ["ibv_close_device", "ibv_query_gid", "ibv_modify_qp", "ibv_destroy_qp"]


def test_the_real_libmlx5_has_the_call_at_the_models_version_and_is_not_linked(folder):
    assert look_up(ctypes.CDLL("libmlx5.so.1"), "mlx5dv_modify_qp_udp_sport", "MLX5_1.17")
    needed = subprocess.check_output(["ldd", folder / PRELOADED], text=True)
    assert "mlx5" not in needed
    assert "ibverbs" not in needed


def test_without_the_verbs_header_the_shim_has_only_tcp(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "VERBS_HEADER", tmp_path / "absent.h")
    folder = shim_folder({"HOME": str(tmp_path)})
    assert exported(folder / PRELOADED) == {"connect", "listen"}
    assert set(with_shim({}, folder, "relay")) == {"LD_PRELOAD", "HOCKET_SHIM_SOCKET"}


@pytest.mark.parametrize(
    ("environ", "cause"),
    [
        ({"CC": "absent"}, "no C compiler named absent"),
        ({"CC": "cc -include absent.h"}, "cc failed: .*absent.h"),
        ({"XDG_CACHE_HOME": os.devnull}, "cannot write /dev/null/hocket"),
        ({"HOCKET_SHIM_DIR": "absent"}, f"HOCKET_SHIM_DIR: cannot read .*absent/{PRELOADED}"),
    ],
)
def test_what_stands_in_the_way_is_named_and_nothing_is_left(tmp_path, environ, cause):
    with pytest.raises(ShimError, match=cause):
        shim_folder({"HOME": str(tmp_path)} | environ)
    assert list(tmp_path.glob(".cache/hocket/*")) == []


def test_a_folder_that_cannot_be_preloaded_is_refused(folder, tmp_path):
    (tmp_path / "my shim").symlink_to(folder)
    with pytest.raises(ShimError, match="a space or a colon"):
        shim_folder({"HOCKET_SHIM_DIR": str(tmp_path / "my shim")})


def test_the_users_own_libraries_stay_and_the_shim_can_be_taken_out(folder):
    theirs = {"LD_PRELOAD": "a.so b.so", "LD_LIBRARY_PATH": "/c:", "NCCL_IBVERBS_LIB": "/d.so"}
    loaded = with_shim(theirs, folder, "relay")
    assert loaded["LD_PRELOAD"] == f"a.so b.so:{folder / PRELOADED}"
    assert loaded["NCCL_IBVERBS_LIB"] == "/d.so"
    assert without_shim(loaded) == theirs
    assert Path(with_shim({}, folder, "relay")["NCCL_IBVERBS_LIB"]) == folder / VERBS
    assert without_shim(with_shim({}, folder, "relay")) == {}
