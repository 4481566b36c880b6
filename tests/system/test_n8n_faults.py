"""n8n's own queue, and `kill -9`, on an n8n that runs one execution at a time."""

import time

from tests.support.local import eventually
from tests.system import workflows as w

N8N_ENV = {"N8N_CONCURRENCY_PRODUCTION_LIMIT": "1"}


def test_a_run_terminated_in_n8ns_queue_never_runs(site):
    blocker = site.trigger(site.publish(site.charge(), w.wait(60)))
    workflow = site.publish(site.charge(), entry={"webhook": True})
    queued = site.launch(workflow)
    run = site.until(queued, lambda run: run["executions"])
    assert (run["state"], run["executions"][0]["status"]) == ("queued", "new")
    assert site.terminate(queued)["state"] == "stopping"
    site.until(queued, lambda run: run["executions"][0]["status"] == "canceled")
    site.terminate(blocker)
    run = site.ended(queued)
    assert (run["state"], run["steps"], len(site.n8n.executions(workflow))) == ("terminated", 0, 1)


def test_no_run_ends_early_when_n8n_is_killed_and_restarted(site):
    waiting = site.trigger(site.publish(site.charge(), w.wait(70), site.charge("After")))
    eventually(lambda: site.n8n.execution(waiting)["status"] == "waiting")
    running = site.trigger(site.publish(site.charge(), w.wait(60)))
    queued = site.launch(site.publish(site.charge(), entry={"webhook": True}))
    site.until(queued, lambda run: run["executions"])
    site.n8n.kill()
    for _ in range(3):
        site.sweep()
        time.sleep(1)
        runs = [site.run(name) for name in (waiting, running, queued)]
        assert [(run["ended_at"], "cannot be reached" in run["waiting_for"]) for run in runs] == [
            (None, True)
        ] * 3
    site.n8n.start(meanwhile=site.sweep)
    site.sweep()
    assert (site.ended(running)["state"], site.n8n.execution(running)["status"]) == ("failed", "crashed")
    assert [
        (run["state"], run["cost_consumed"]) for run in (site.ended(queued), site.ended(waiting, 200))
    ] == [
        ("completed", 0.1),
        ("completed", 0.2),
    ]
    assert all(event["kind"] != "reopened" for event in site.get(f"/runs/{site.run(waiting)['id']}/events"))
