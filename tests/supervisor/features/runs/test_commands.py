import json

from tests.support.runs import ended, start


def output(sup, *arguments):
    done = sup.cli(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_stepping_through_a_run(sup):
    call = ("call", "worker", "steps", '{"gate": "cli"}', "--background", "--step")
    run_id = output(sup, *call).strip()
    shown = output(sup, "runs", "show", "--follow", run_id)
    assert "paused" in shown and '"step": 0' in shown and f"runs resume {run_id}" in shown
    assert '"step": 1' in output(sup, "runs", "resume", "--wait", run_id)
    run = json.loads(output(sup, "runs", "resume", "--no-step", "--wait", "--json", run_id))
    assert (run["state"], run["output"]) == ("succeeded", "all done")


def test_listing_cancelling_and_showing(sup):
    failed = ended(sup, start(sup, "worker", "refuse"))["id"]
    held = start(sup, "worker", "hold", {"gate": "cli-cancel"})
    assert "cancelled" in output(sup, "runs", "cancel", held)
    query = ("worker", "--state", "failed", "--state", "cancelled", "--limit", "2")
    _, newest, older = output(sup, "runs", "list", *query).splitlines()
    assert newest.split()[:4] == [held, "worker", "hold", "cancelled"]
    assert older.startswith(failed) and older.endswith("no_luck")
    assert "Not today." in output(sup, "runs", "show", failed)


def test_mistakes_are_explained(sup):
    unknown = sup.cli("runs", "show", "run_0")
    assert unknown.returncode == 1 and "There is no run 'run_0'" in unknown.stderr
    alone = sup.cli("call", "worker", "echo", "--step")
    assert alone.returncode == 2 and "--background" in alone.stderr
