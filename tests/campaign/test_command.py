"""`refgraph fuzz` as a user meets it: findings, replay, resuming, processes and a cluster."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import onnx
import pytest

from refgraph.cli import main
from refgraph.fuzz.campaign import support
from refgraph.fuzz.campaign.plan import Plan
from refgraph.fuzz.campaign.state import Campaign, claimed
from refgraph.semantics import table
from tests.semantics.test_new_domain import DOMAIN

HERE = Path(__file__).parent
GRAPHS = 64
FEW = ["--operators", "Sin,Floor,Neg,Abs,Add", "--without", "calls,control_flow,buffers,motifs"]


def named(function):
    return f"{HERE / 'backends.py'}:{function}"


def command(function, out, *more, graphs=GRAPHS, role="--backend"):
    usual = {"--out": str(out), "--json": f"{out}.json", "--seed": "1", "--graphs": str(graphs)}
    usual |= dict(zip(FEW[::2], FEW[1::2], strict=True))
    usual |= {} if "--scheduler" in more else {"--jobs": "1"}
    kept = (f"{flag}={value}" for flag, value in usual.items() if flag not in more)
    return ["fuzz", role, named(function), *kept, *more]


def campaign(function, out, *more, **how):
    code = main(command(function, out, *more, **how))
    return code, json.loads(Path(f"{out}.json").read_text())


def essence(report):
    """All that may not depend on where and in how many sittings the work was done."""
    findings = [(x["cause"], x["graph"], Path(x["reproducer"]).name) for x in report["findings"]]
    return findings, *(report[key] for key in ("graphs", "verdicts", "coverage", "unsupported"))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    code, report = campaign("two_faults", tmp_path_factory.mktemp("plain") / "out")
    assert code == 1
    return report


def test_it_goes_on_after_a_finding_and_keeps_one_for_each_cause(plain):
    assert (plain["verdict"], plain["graphs"], plain["errors"]) == ("violation", GRAPHS, [])
    found = {x["cause"]: x["reproducer_nodes"] for x in plain["findings"]}
    assert found == {"a wrong result: Sin": 1, "a wrong result: Floor": 1}
    assert {x["node"]["op_type"] for x in plain["findings"]} == {"Sin", "Floor"}
    assert sum(x["hits"] for x in plain["findings"]) > 2 * len(found)
    assert len(list(Path(plain["out"]).glob("*/model.onnx"))) == len(found)


def test_an_error_that_names_a_folder_is_one_finding_in_any_number_of_runs(tmp_path):
    for graphs in (GRAPHS // 2, GRAPHS):
        _, report = campaign("raises_in_a_file", tmp_path / "out", graphs=graphs)
    (finding,) = report["findings"]
    assert finding["hits"] == report["verdicts"]["crash"] > 2
    assert "failed at sine.cc" in finding["cause"]
    assert len(list(tmp_path.glob("out/*/report.json"))) == 1


def test_a_stored_cause_with_a_folder_keeps_its_finding_and_its_hits(tmp_path):
    _, report = campaign("raises_in_a_file", out := tmp_path / "out", graphs=GRAPHS // 2)
    for file in [out / "campaign.json", *out.glob("*/report.json")]:
        file.write_text(file.read_text().replace("at sine.cc", "at /build/kernels/sine.cc"))
    _, resumed = campaign("raises_in_a_file", out)
    (finding,) = resumed["findings"]
    assert finding["hits"] == resumed["verdicts"]["crash"] >= report["verdicts"]["crash"] > 1


def test_a_finding_has_a_text_for_a_tracker(plain):
    found = next(x for x in plain["findings"] if x["cause"].endswith("Sin"))
    text = Path(found["reproducer"], "issue.md").read_text()
    assert text.startswith("# Wrong result: Sin") and str(HERE) not in text
    for part in ("silent on ordinary values", "## Inputs", "## Expected", "## Got", found["rule"]):
        assert part in text
    model = onnx.parser.parse_model(text.split("## Model\n\n```")[1].split("```")[0])
    assert [node.op_type for node in model.graph.node] == ["Sin"]


@pytest.mark.long
def test_findings_are_ranked_in_the_terminal_the_report_and_the_folder(tmp_path, capsys):
    _, report = campaign("one_of_each", tmp_path / "out", graphs=150)
    ranks = ["silent on ordinary values", "silent on extreme values", "loud"]
    assert list(dict.fromkeys(x["severity"] for x in report["findings"])) == ranks
    for text in (capsys.readouterr().out, (tmp_path / "out/findings.txt").read_text()):
        assert sorted(ranks, key=text.index) == ranks


def test_an_optimiser_that_changes_nothing_gets_no_verdict(tmp_path, capsys):
    code, report = campaign("leaves_alone", tmp_path / "out", graphs=5, role="--optimizer")
    assert (code, report["verdict"], report["changed"]) == (3, "inconclusive", 0)
    assert "changed 0 of 5 graphs" in capsys.readouterr().out


def test_a_reproducer_fails_until_the_fault_is_gone(plain):
    script = [sys.executable, str(Path(plain["findings"][0]["reproducer"], "repro.py"))]
    runs = [subprocess.run(script + more, capture_output=True) for more in ([], [named("right")])]
    assert [run.returncode for run in runs] == [1, 0]


@pytest.mark.long
def test_several_processes_run_the_same_campaign(plain, tmp_path):
    assert essence(campaign("two_faults", tmp_path / "out", "--jobs", "2")[1]) == essence(plain)


@pytest.mark.long
def test_it_keeps_its_findings_and_resumes_after_ctrl_c_and_after_a_kill(plain, tmp_path):
    out = tmp_path / "out"
    arguments = [sys.executable, "-m", "refgraph.cli", *command("two_faults", out)]
    # A shell's background job ignores Ctrl-C, and its children would inherit that.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    how = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "preexec_fn": heed}

    def findings():
        return set(out.glob("[!.]*/report.json"))

    for number, code in ((signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)):
        before = findings()
        with subprocess.Popen(arguments, **how) as process:
            wait_for(lambda before=before: findings() > before)
            process.send_signal(number)
            assert b"Traceback" not in process.communicate()[1]
        assert process.returncode == code
        assert json.loads(Path(f"{out}.json").read_text())["findings"]
    assert Campaign.read(out).next_graph < GRAPHS
    assert essence(campaign("two_faults", out)[1]) == essence(plain)


def test_a_request_to_terminate_holds_although_its_exception_is_dropped(tmp_path, monkeypatch):
    add = Campaign.add

    def add_and_drop_a_request(state, record):
        add(state, record)
        if record.graph == 0:
            with suppress(KeyboardInterrupt):
                signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Campaign, "add", add_and_drop_a_request)
    code, report = campaign("right", tmp_path / "out")
    assert code == 130 and report["graphs"] < GRAPHS


@pytest.mark.long
def test_a_cluster_runs_the_same_campaign_although_a_worker_is_killed(plain, tmp_path):
    distributed = pytest.importorskip("distributed")
    out, killed = tmp_path / "out", []
    how = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **how) as cluster:

        def kill_a_busy_worker():
            def busy():
                workers = list(cluster.scheduler.workers.values())
                return next((worker.name for worker in workers if worker.processing), None)

            wait_for(lambda: (out / "campaign.json").exists() and busy() is not None)
            killed.append(cluster.workers[busy() or 0].pid)
            os.kill(killed[0], signal.SIGKILL)

        (killer := threading.Thread(target=kill_a_busy_worker)).start()
        _, report = campaign("two_faults", out, "--scheduler", cluster.scheduler_address)
        assert killed and not killer.is_alive()
    assert essence(report) == essence(plain)


def test_it_learns_what_is_declined_and_stops_generating_it(tmp_path):
    code, early = campaign("no_sine", tmp_path / "out", graphs=48)
    assert (code, early["findings"], early["unsupported"]["operators"]) == (0, [], ["Sin"])
    assert set(early["coverage"]["operators"]) >= {"Floor", "Neg", "Abs", "Add"}
    declined = Campaign.read(tmp_path / "out").declined.total()
    assert campaign("no_sine", tmp_path / "out", graphs=80)[1]["graphs"] == early["graphs"] + 32
    assert Campaign.read(tmp_path / "out").declined.total() == declined > 0


def test_a_backend_that_declines_everything_gets_no_verdict(tmp_path):
    code, report = campaign("declines_all", tmp_path / "out", graphs=5)
    assert (code, report["verdict"], report["graphs"]) == (3, "unsupported", 0)


def test_an_optimiser_is_fuzzed_too(tmp_path):
    code, report = campaign("swaps", tmp_path / "out", graphs=12, role="--optimizer")
    assert code == 1 and {x["node"]["op_type"] for x in report["findings"]} == {"Sin", "Floor"}


@pytest.mark.long
def test_errors_that_differ_only_in_names_and_numbers_are_one_finding(tmp_path):
    code, report = campaign("raises", tmp_path / "out", graphs=30)
    (finding,) = report["findings"]
    assert (code, finding["verdict"], finding["reproducer_nodes"]) == (1, "crash", 1)
    assert finding["hits"] > 1 and "no room for" in finding["reason"]


@pytest.mark.long
@pytest.mark.parametrize(("function", "reason"), [("aborts", "died of Aborted"), ("hangs", "hung")])
def test_a_death_or_a_hang_is_a_finding(function, reason, tmp_path):
    code, report = campaign(
        function, tmp_path / "out", "--timeout", "1", "--operators", "Sin", graphs=1
    )
    (finding,) = report["findings"]
    assert (code, finding["verdict"]) == (1, "crash") and reason in finding["reason"]


def test_seconds_end_it(tmp_path, capsys):
    code, report = campaign("right", tmp_path / "out", "--seconds", "0.01", graphs=10**9)
    assert (code, report["graphs"]) == (0, 1) and "1 judged" in capsys.readouterr().out


def test_another_domain_is_generated_if_named_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setitem(table.DOMAINS, DOMAIN.name, DOMAIN)
    left_out, added = support.select(["org.example", "Neg"], [])
    Campaign(tmp_path, Plan("", "backend", 0, left_out=left_out, added=added)).save()
    plan = Campaign.read(tmp_path).plan
    options = support.options_without(plan.left_out, plan.added)
    assert options.operators == {"org.example.Distance", "Neg"}


def test_a_campaign_is_written_as_format_1_has_it(tmp_path):
    def stored():
        document = json.loads((tmp_path / "campaign.json").read_text())
        return document | {"declined": sorted(document["declined"])}

    shutil.copy(HERE.parent / "stored/format_1/campaign/campaign.json", tmp_path)
    before = stored()
    Campaign.read(tmp_path).save()
    assert stored() == before


def test_a_campaign_of_format_1_resumes(tmp_path):
    shutil.copy(HERE / "campaign_format_1.json", tmp_path / "campaign.json")
    before = Campaign.read(tmp_path)
    graphs = str(before.next_graph + 2)
    assert (
        main(
            [
                "fuzz",
                "--backend",
                "onnxruntime",
                "--graphs",
                graphs,
                "--jobs",
                "1",
                "--out",
                str(tmp_path),
            ]
        )
        < 2
    )
    after = Campaign.read(tmp_path)
    assert (after.plan, after.next_graph) == (before.plan, before.next_graph + 2)
    assert after.accepted >= before.accepted > set() and before.declined


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "exactly one of"),
        (["--backend", "onnxruntime", "--optimizer", "onnxslim"], "exactly one of"),
        (["--backend", "nothing"], "there is no backend 'nothing'"),
        (["--backend", named("missing"), "--jobs", "1"], "has no attribute 'missing'"),
        (["--backend", "onnxruntime", "--operators", "Frob"], "unknown operators"),
        (["--backend", "onnxruntime", "--without", "loops"], "is no operator, dtype or opset"),
        (["--backend", "onnxruntime", "--seconds", "0"], "--seconds"),
        (["--backend", "onnxruntime", "--seconds", "nan"], "must be numbers"),
        (["--backend", "onnxruntime", "--jobs", "2", "--scheduler", "x"], "cannot go with"),
        (["--backend", "onnxruntime", "--out", "file/below"], "is not a folder"),
        (["--backend", "onnxruntime", "--json", "no/such.json"], "there is no folder"),
        (["--backend", "tract", "--out", "begun"], "has the subject onnxruntime, not tract"),
        (["--backend", "onnxruntime", "--seed", "9", "--out", "begun"], "has the seed"),
        (["--backend", "onnxruntime", "--out", "cut"], "it is damaged"),
        (["--backend", "onnxruntime", "--out", "newer"], "its format is 2"),
        (["--backend", "onnxruntime", "--out", "busy"], "another campaign is running"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(
    arguments, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    stored = (HERE / "campaign_format_1.json").read_text()
    Path("file").touch()
    for name, text in {"begun": stored, "cut": stored[:99], "newer": '{"format": 2}'}.items():
        Path(name).mkdir()
        Path(name, "campaign.json").write_text(text)
    with claimed(Path("busy")):
        before = {path: path.stat().st_size for path in tmp_path.rglob("*")}
        assert main(["fuzz", *arguments]) == 2
        assert {path: path.stat().st_size for path in tmp_path.rglob("*")} == before
    assert message in capsys.readouterr().err.splitlines()[-1]
