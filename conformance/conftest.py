"""`pytest conformance --backend B`, with the options and the reports of `refgraph conform`."""

import click
import pytest

from refgraph.cli.conform import conform, setup_from, write_reports
from refgraph.errors import RefgraphError
from refgraph.fuzz.conformance import render, suite

GIVEN = pytest.StashKey[dict]()
SUITE_RUN = pytest.StashKey[suite.SuiteRun]()


def pytest_addoption(parser):
    group = parser.getgroup("refgraph conformance")
    for option in conform.params:
        # Each is kept as it was typed, for the command's own parser.
        flag = option.opts[0]
        how = {"action": "append_const", "const": flag}
        if not option.is_flag:
            how = {"action": "append", "type": f"{flag}={{}}".format, "metavar": option.metavar}
        group.addoption(flag, dest="conform", default=[], help=option.help, **how)


def pytest_configure(config):
    if getattr(config.option, "numprocesses", None):
        raise pytest.UsageError("the conformance suite runs in one process; leave out -n")
    arguments = config.getoption("conform")
    if not any(one.startswith(("--backend=", "--optimizer=")) for one in arguments):
        arguments = [*arguments, "--backend=refgraph-cpu"]
    try:
        context = conform.make_context("conform", list(arguments))
        given, setup = config.stash.setdefault(GIVEN, context.params), setup_from(context)
        given["groups"] = suite.groups(setup.sample, given["only"], setup.subject)
        suite_run = config.stash[SUITE_RUN] = suite.SuiteRun(setup, given["groups"])
    except click.ClickException as error:
        raise pytest.UsageError(error.format_message()) from None
    except RefgraphError as error:
        raise pytest.UsageError(str(error)) from None
    config.add_cleanup(suite_run.close)


def pytest_generate_tests(metafunc):
    stash = metafunc.config.stash
    for name, items in (("group", stash[GIVEN]["groups"]), ("entry", stash[SUITE_RUN].entries)):
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, items, ids=[item.name for item in items])


@pytest.fixture
def suite_run(request):
    return request.config.stash[SUITE_RUN]


@pytest.fixture
def strict_entries(request):
    return request.config.stash[GIVEN]["strict_entries"]


def pytest_terminal_summary(terminalreporter, config):
    if config.stash[SUITE_RUN].results:
        summary = config.stash[SUITE_RUN].summary()
        terminalreporter.section("conformance")
        terminalreporter.line("\n".join(render.lines(summary, failures=False)))
        write_reports(summary, config.stash[GIVEN])
