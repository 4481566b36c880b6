"""Replies recorded from a real n8n 2.41.1, read by the client."""

import json
from pathlib import Path

import httpx
import pytest

from runcap.errors import N8nUnknown
from runcap.n8n.client import N8n
from runcap.n8n.connection import Access, Connection

RECORDED = {
    r["name"]: r for r in json.loads((Path(__file__).parent / "recordings/n8n_replies.json").read_text())
}


def n8n_saying(*names, first_row=False):
    replies = iter(RECORDED[name] for name in names)

    def answer(request):
        reply = next(replies)
        body = reply["body"]["data"][0] if first_row else reply["body"]
        return httpx.Response(reply["status"], **{"text" if isinstance(body, str) else "json": body})

    http = httpx.Client(transport=httpx.MockTransport(answer))
    return N8n(Connection(http, "http://n8n.test", lambda: Access("key"), lambda: 0, lambda span: None))


@pytest.mark.parametrize(
    ("name", "status", "live"),
    [
        ("get_new", "new", True),
        ("get_running_http", "running", True),
        ("get_waiting", "waiting", True),
        ("get_success", "success", False),
        ("get_error", "error", False),
        ("get_canceled", "canceled", False),
        ("get_after_stop_new", "canceled", False),
        ("get_crashed", "crashed", False),
    ],
)
def test_only_the_status_says_whether_an_execution_is_over(name, status, live):
    found = n8n_saying(name).read("1", "w")
    assert (found.status, found.live) == (status, live)


@pytest.mark.parametrize(
    "names",
    [
        ["get_bad_key"],
        ["get_no_scope"],
        ["get_while_starting_200"],
        ["get_while_starting_404"],
        ["get_non_numeric_id"],
        ["get_member_other_workflow", "get_workflow_member_other_workflow"],
        ["get_unknown_id", "get_while_starting_404"],
    ],
)
def test_unknown(names):
    with pytest.raises(N8nUnknown):
        n8n_saying(*names).read("1", "w")


def test_gone():
    assert n8n_saying(*["get_unknown_id"] * 3).read("1", "w").status == "gone"


def test_not_gone_if_it_was_only_hidden_for_a_moment():
    assert n8n_saying("get_unknown_id", "get_unknown_id", "get_running_http").read("1", "w").live


def test_stops():
    names = ["stop_running_http", "stop_new", "stop_success", "stop_unknown_id", "stop_member_no_workflows"]
    assert [n8n_saying(name).stop("1") for name in names] == [True, True, False, False, False]
    for name in ("stop_no_scope", "stop_bad_key", "get_while_starting_200"):
        with pytest.raises(N8nUnknown):
            n8n_saying(name).stop("1")


def test_a_listing_follows_its_cursor():
    assert [found.id for found in n8n_saying("list_page_1", "list_page_2").executions()] == [
        "22",
        "17",
        "16",
        "15",
    ]


def test_relatives_and_launches_are_found():
    assert n8n_saying("get_retried_original").find("69").retried_as == "73"
    assert n8n_saying("list_running_child_includeData", first_row=True).origin("104").parent == "102"
    assert n8n_saying("list_new_includeData", first_row=True).origin("11").launched_run == "run-default"
