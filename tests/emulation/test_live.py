"""`hocket demo --live` and `hocket emulate --http`."""

import json
import re
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from hocket.emulation.trials.console import order_of, tour, usage
from hocket.emulation.waiting import wait_for
from hocket.formats.errors import InputError
from hocket.simulation.document import load_scenario
from hocket.simulation.faults import LinkFault, RankFault, Tenant
from support.chromium import TIMEOUT_MS, open_browser, opened
from support.commands import HOCKET, hocket
from support.daemons import free_address
from support.lab import EXAMPLES
from support.web import fetch

SCENARIO = load_scenario(EXAMPLES / "incidents.yaml")
FABRIC = SCENARIO.fabric
(UPLINK,) = FABRIC.links_between("l0", "s1")
PAIR = """
fabric: {kind: leaf-spine, leaves: 2, spines: 1, hosts_per_leaf: 1, link_rate: 100Gbps}
jobs: [{name: pair, hosts: [h0, h1], phases: [compute: 300ms, {collective: send, size: 1GB}]}]
"""


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("cut s1 'l0'", LinkFault(0, (UPLINK,))),
        ("slow l0 s1 30%", LinkFault(0, (UPLINK,), rate_bps=30e9)),
        ("lose l0 s1 2", LinkFault(0, (UPLINK,), loss=0.02)),
        ("flap l0 s1 4s", LinkFault(0, (UPLINK,), flap_s=4)),
        ("tenant h5 h0 50%", Tenant(0, "h5", "h0", 50e9)),
        ("rank gpt 1 slow 2s every 5", RankFault(0, "gpt", 1, slow_s=2, every=5)),
        ("rank gpt 1 crash", RankFault(0, "gpt", 1, "crash")),
    ],
)
def test_a_command_gives_its_fault_and_replaces_it_when_typed_again(line, fault):
    order = order_of(SCENARIO, line)
    assert order.faults == (fault,)
    assert order.mends(fault)


def test_restore_mends_only_what_it_names():
    faults = LinkFault(0, (UPLINK,)), Tenant(0, "h5", "h0", 1), RankFault(0, "gpt", 1, "hang")

    def mended(names):
        return [order_of(SCENARIO, f"restore {names}").mends(fault) for fault in faults]

    assert mended("") == [True, True, True]
    assert mended("s1") == mended("s1 l0") == [True, False, False]
    assert mended("h5") == mended("h5 h0") == [False, True, False]
    assert mended("gpt") == [False, False, True]
    assert mended("s0") == mended("h5 h1") == [False, False, False]


def test_the_examples_in_the_help_are_commands():
    for example in usage(SCENARIO).splitlines()[:-1] + tour(SCENARIO).splitlines()[:-2]:
        order = order_of(SCENARIO, example.strip().partition("   ")[0])
        assert order.faults or order.mends(LinkFault(0, tuple(range(len(FABRIC.links)))))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cut", "the two ends"),
        ("cut l0 s9", "no 's9'"),
        ("cut l0 l1", "no link joins"),
        ("cut 'l0", "not closed"),
        ("slow l0 s1", "share of the rate"),
        ("slow l0 s1 0%", "share of the rate"),
        ("lose l0 s1", "end with a share"),
        ("lose l0 s1 101%", "up to 100%"),
        ("flap l0 s1", "not a time"),
        ("tenant h0 h0", "two servers"),
        ("rank gpt 4 hang", "ranks 0 to 3"),
        ("rank gpt 0 freeze", "only a `command`"),
        ("rank gpt", "give a job, a rank"),
        ("snip l0 s1", "not a command"),
    ],
)
def test_a_bad_command_says_why(line, cause):
    with pytest.raises(InputError, match=cause):
        order_of(SCENARIO, line)


def test_a_taken_address_is_refused_before_anything_is_built():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = hocket("emulate", EXAMPLES / "pacing.yaml", "--http", address)
    assert result.returncode == 2
    assert result.stderr.startswith(f"hocket: --http {address}: in use")


class LiveLab:
    def __init__(self, process, address, log):
        self.process, self.http, self.log = process, address, log

    def wait_until(self, condition, what):
        def check():
            assert self.process.poll() is None, self.log.read_text()
            return condition()

        return wait_for(check, what, 240)

    def await_line(self, text):
        self.wait_until(lambda: text in self.log.read_text(), text)

    def await_page(self, condition, what):
        self.wait_until(lambda: condition(json.loads(fetch(self.http, "/data/live").text)), what)

    def type(self, line):
        print(line, file=self.process.stdin, flush=True)


@contextmanager
def live_lab(folder, *arguments):
    address, log = free_address(), folder / "log"
    command = [*HOCKET, *map(str, arguments), "--http", address]
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdin=subprocess.PIPE, stderr=errors, text=True) as process,
    ):
        try:
            lab = LiveLab(process, address, log)
            lab.await_line("watch the page")
            yield lab
            assert process.wait(60) == 0
        finally:
            process.kill()
    assert log.read_text().endswith("The lab is removed.\n")
    assert "Traceback" not in log.read_text()


def slowdown(live, name):
    (job,) = (job for job in live["jobs"] if job["name"] == name)
    return job["measured_s"] / job["ideal_s"] if job["measured_s"] else 0


@pytest.mark.lab
@pytest.mark.slow
@pytest.mark.browser
def test_a_newcomer_sees_a_silent_fault_named_and_healed_and_a_hung_rank_named(tmp_path):
    from playwright.sync_api import expect

    expect.set_options(timeout=TIMEOUT_MS)
    with live_lab(tmp_path, "demo", "--live") as lab, open_browser() as browser:
        assert "<title>Hocket" in fetch(lab.http, "/").text
        assert fetch(lab.http, "/data/live", {"Host": "elsewhere.test"}).status == 421
        lab.await_page(lambda live: max(p or 0 for p in live["percents"]) > 30, "traffic")
        lab.await_page(lambda live: all(job["measured_s"] for job in live["jobs"]), "times")
        told = lab.log.read_text().partition("watch the page:\n")[2].splitlines()
        lose, restore, hang = (line.strip().partition("   ")[0] for line in told[:3])
        lab.type("cut e0-0 nowhere")
        lab.await_line("the fabric has no 'nowhere'")

        with opened(browser, lab, "Failed to load") as page:
            lab.type(lose)
            hole = page.locator("#incidents article[data-kind=black_hole]")
            expect(hole.locator("h3")).to_contain_text(re.compile(r"e0-0:\d+ - a0-0"))
            expect(hole.locator(".action")).to_contain_text("keeps traffic off")
            expect(page.locator("#map .link.healed title")).to_contain_text("a0-0")
            lab.await_line("keeps traffic off")
            # A job that still crossed the link would be stopped, and have no pace to compare.
            expect(hole.locator(".costs")).to_contain_text(re.compile("gpt: .*% over its"))
            controller = lab.log.read_text().partition("--controller ")[2].split()[0]
            assert "a0-0" in hocket("status", "--controller", controller).stdout

            lab.type(restore)
            lab.type(hang)
            expect(page.locator("#incidents .ended [data-kind=black_hole]")).to_be_visible()
            expect(page.locator("#map .link.healed")).to_have_count(0)
            hung = page.locator("#incidents [data-kind=hang]")
            expect(hung).to_contain_text("in _hang_until_the_fault_ends")
            hung.get_by_role("link", name="gpt").last.click()
            expect(page.locator("#detail .ranks .bad")).to_contain_text(
                re.compile("h8rank 2.*hangs")
            )
        lab.type("quit")
    assert not Path(controller.removeprefix("unix:")).parent.exists()


@pytest.mark.lab
@pytest.mark.slow
def test_a_live_job_outlasts_being_cut_off_and_the_lab_outlasts_its_input(tmp_path):
    (tmp_path / "pair.yaml").write_text(PAIR)
    with live_lab(tmp_path, "emulate", tmp_path / "pair.yaml") as lab:
        lab.await_page(lambda live: slowdown(live, "pair"), "an iteration time")
        lab.type("cut h1")
        lab.await_line("is cut off")
        lab.await_page(lambda live: live["stalled_count"], "the stall")
        lab.type("restore h1")
        lab.process.stdin.close()
        lab.await_page(lambda live: slowdown(live, "pair"), "the job's return")
        lab.process.terminate()
