"""YARN's REST API, through the real `yarn-api-client`."""

import json
import re
import subprocess

import pytest
import requests
from conftest import run, until
from yarn_api_client import ResourceManager
from yarn_api_client.errors import APIError


@pytest.fixture(scope="module")
def rm(cluster):
    """The local cluster serves only its administrator, who runs no job as root."""
    found = json.loads(run("heddle", "ui", "--token", "--json"))
    rm = ResourceManager([found["url"]], auth=("", found["token"]))
    rm.session.params = {"doAs": "nobody"}
    return rm


@pytest.fixture
def sign_in(shared):
    """Gives a user's way in to a scheduler that has ordinary users, and no node."""
    shared.chmod(0o755)
    config, way_in = shared / "scheduler.toml", shared / "scheduler.sock"
    places = ("--config", config, "--state-dir", shared / "state", "--socket", way_in)
    run("heddle", "init", "--no-start", "--listen", "127.0.0.1:0", *places)
    (shared / "scheduler.toml.d").mkdir(exist_ok=True)
    (shared / "scheduler.toml.d/web.toml").write_text('[web]\nlisten = "127.0.0.1:0"\n')

    def sign_in(user):
        admin = ("heddle", "--server", way_in)
        run(*admin, "credential", user, "--output-dir", shared / user)
        url = json.loads(run(*admin, "ui", "--json"))["url"]
        return ResourceManager([url], auth=("", (shared / user / "token").read_text().strip()))

    scheduler = subprocess.Popen(["heddle", "scheduler", "--config", config])
    try:
        until(way_in.exists)
        yield sign_in
    finally:
        scheduler.terminate()
        scheduler.wait()


def context(rm, command, **launch):
    return {
        "application-id": rm.cluster_new_application().data["application-id"],
        "application-name": "rest <test>",
        "am-container-spec": {"commands": {"command": command}, **launch},
        "resource": {"memory": 64, "vCores": 1},
        "unmanaged-AM": "false",
    }


def once(rm, id, state):
    until(lambda: rm.cluster_application_state(id).data == {"state": state})
    return rm.cluster_application(id).data["app"]


def listed(rm, **filters):
    return [app["id"] for app in rm.cluster_applications(**filters).data["apps"]["app"]]


def refusal(call, *args, **options):
    with pytest.raises(APIError) as caught:
        call(*args, **options)
    status, body = re.search(r"status: (\d+). Details: (.*)", str(caught.value)).groups()
    exception = json.loads(body)["RemoteException"]
    assert exception["javaClassName"].endswith("." + exception["exception"])
    return int(status), exception["exception"]


def test_a_script_runs_under_its_reserved_id_and_is_tried_again(rm, client, shared):
    (shared / "note").write_text("noted")
    (shared / "note").chmod(0o644)
    note = {
        "resource": (shared / "note").as_uri(),
        "type": "FILE",
        "visibility": "APPLICATION",
        "size": 5,
        "timestamp": (shared / "note").stat().st_mtime_ns // 10**6,
    }
    body = context(
        rm,
        f"mkdir {shared}/tried && exit 3; echo {{{{WORD}}}} $(cat note) ><LOG_DIR>/out",
        environment={"entry": [{"key": "WORD", "value": "duly"}]},
        **{"local-resources": {"entry": [{"key": "note", "value": note}]}},
    )
    body |= {"application-type": "Shell", "application-tags": {"tag": ["Nightly"]}, "priority": 4}
    id, before = body["application-id"], rm.cluster_metrics().data["clusterMetrics"]
    later = client.run(["true"], name="later")
    later.wait()
    answer = rm.session.post(rm.service_uri.to_url("/ws/v1/cluster/apps"), json=body)
    assert answer.status_code == 202
    assert rm.session.get(answer.headers["Location"]).json()["app"]["id"] == id

    app = once(rm, id, "FINISHED")
    assert client.application(id).output("out") == b"duly noted\n"
    shown = ("user", "name", "finalStatus", "applicationType", "applicationTags", "progress")
    assert [app[it] for it in shown] == [
        "nobody",
        "rest <test>",
        "SUCCEEDED",
        "Shell",
        "nightly",
        100,
    ]
    assert 0 < app["startedTime"] <= app["launchTime"] <= app["finishedTime"]
    for link in ("trackingUrl", "amContainerLogs"):
        assert rm.session.get(app[link]).status_code == 200
    assert rm.cluster_get_application_priority(id).data == {"priority": 4}
    assert rm.cluster_get_application_queue(id).data == {"queue": app["queue"]}

    attempts = rm.cluster_application_attempts(id).data["appAttempts"]["appAttempt"]
    assert [it["appAttemptState"] for it in attempts] == ["FAILED", "FINISHED"]
    first, container = attempts[0]["appAttemptId"], attempts[0]["containerId"]
    assert rm.cluster_application_attempt_info(id, first).data["diagnosticsInfo"] == "exited with 3"
    (ended,) = rm.cluster_application_attempt_containers(id, first).data["container"]
    assert ended == rm.cluster_application_attempt_container_info(id, first, container).data
    assert (ended["containerExitStatus"], ended["allocatedMB"]) == (3, 64)

    rm.cluster_submit_application(body)
    after = rm.cluster_metrics().data["clusterMetrics"]
    assert after["appsSubmitted"] - before["appsSubmitted"] == 2

    since = {"started_time_begin": min(app["startedTime"], at(rm, later.id, "startedTime"))}
    assert listed(rm, limit=2) == [later.id, id]
    assert listed(rm, application_types=["SHELL"], application_tags=["a", "nightly"]) == [id]
    assert listed(rm, name="later", states=["FINISHED"], user="nobody", **since) == [later.id]
    assert id in listed(rm, queue="default", finished_time_end=app["finishedTime"])
    for excluding in (
        {"states": ["RUNNING", "NEW"]},
        {"final_status": "FAILED"},
        {"user": "daemon"},
        {"queue": "other"},
        {"started_time_end": app["startedTime"] - 1},
        {"finished_time_begin": app["finishedTime"] + 1},
    ):
        assert id not in listed(rm, **excluding)
    counts = rm.cluster_application_statistics(["FINISHED"], ["shell"]).data
    assert counts["appStatInfo"]["statItem"] == [{"state": "FINISHED", "type": "shell", "count": 1}]


def at(rm, id, field):
    return rm.cluster_application(id).data["app"][field]


def test_monitoring_shows_what_runs_and_what_waits_until_it_is_killed(rm, client):
    until(lambda: rm.cluster_metrics().data["clusterMetrics"]["containersAllocated"] == 0)
    body = context(rm, "sleep 600") | {"resource": {"memory": 3072, "vCores": 3}}
    rm.cluster_submit_application(body)
    id = body["application-id"]
    app, waiting = once(rm, id, "RUNNING"), client.run(["true"], mem="2G", cpus=1)
    assert (app["allocatedMB"], app["allocatedVCores"], app["runningContainers"]) == (3072, 3, 1)
    assert (app["clusterUsagePercentage"], app["finalStatus"]) == (75, "UNDEFINED")
    assert app["queueUsagePercentage"] == 75
    until(lambda: at(rm, id, "memorySeconds"))
    assert "is waiting for" in once(rm, waiting.id, "ACCEPTED")["diagnostics"]
    (attempt,) = rm.cluster_application_attempts(waiting.id).data["appAttempts"]["appAttempt"]
    assert attempt["appAttemptState"] == "SCHEDULED"

    info = rm.cluster_information().data["clusterInfo"]
    assert (info["haState"], info["id"]) == ("ACTIVE", int(id.split("_")[1]))
    metrics = rm.cluster_metrics().data["clusterMetrics"]
    assert (metrics["totalMB"], metrics["allocatedMB"], metrics["activeNodes"]) == (4096, 3072, 1)
    assert (metrics["appsPending"], metrics["containersAllocated"]) == (1, 1)
    assert metrics["pendingMB"] + metrics["reservedMB"] > 0
    queue = rm.cluster_scheduler_queue("default")
    assert (queue["absoluteMaxCapacity"], queue["numContainers"]) == (100, 1)
    assert rm.cluster_queue_partition(queue, "")["absoluteUsedCapacity"] >= 75
    (node,) = rm.cluster_nodes(["RUNNING"]).data["nodes"]["node"]
    assert (node["usedMemoryMB"], node["availMemoryMB"], node["numContainers"]) == (3072, 1024, 1)
    assert rm.cluster_node(node["id"]).data == {"node": node}
    assert rm.cluster_nodes(["NEW"]).data == {"nodes": {"node": []}}
    (live,) = rm.cluster_application_attempt_containers(id, 1).data["container"]
    assert (live["nodeId"], live["allocatedVCores"]) == (node["id"], 3)

    rm.cluster_application_kill(id)
    assert once(rm, id, "KILLED")["diagnostics"] == "root killed it"
    assert rm.cluster_application_kill(id).data == {"state": "KILLED"}
    assert waiting.wait().succeeded

    body = context(rm, "exit 7") | {"max-app-attempts": 1}
    rm.cluster_submit_application(body)
    assert once(rm, body["application-id"], "FAILED")["diagnostics"].endswith("1 exited with 7")


def test_a_kill_that_takes_time_is_accepted_and_goes_on(rm, client, shared):
    stubborn = "trap '' TERM; touch ready; until [ -e go ]; do sleep 0.05; done"
    id = client.run(["sh", "-c", stubborn], cwd=shared, grace=100).id
    until((shared / "ready").exists)
    once(rm, id, "RUNNING")
    url = rm.service_uri.to_url(f"/ws/v1/cluster/apps/{id}/state")
    answer = rm.session.put(url, json={"state": "KILLED"})
    assert (answer.status_code, answer.json()) == (202, {"state": "RUNNING"})
    (shared / "go").touch()
    until(lambda: rm.session.get(answer.headers["Location"]).json() == {"state": "KILLED"})


def test_refusals_are_as_yarns_and_follow_the_acls(sign_in):
    bad, forbidden = (400, "BadRequestException"), (403, "ForbiddenException")
    rm, other = sign_in("nobody"), sign_in("daemon")
    viewable = {"application-acls": {"entry": [{"key": "VIEW_APP", "value": "daemon "}]}}
    shown, hidden = context(rm, "true", **viewable), context(rm, "true")
    assert refusal(other.cluster_submit_application, shown) == bad
    for wrong in ({"queue": "other"}, {"am-container-spec": {}}, {"priority": "high"}):
        assert refusal(rm.cluster_submit_application, shown | wrong) == bad
    rm.cluster_submit_application(shown)
    rm.cluster_submit_application(hidden)
    shown, hidden = shown["application-id"], hidden["application-id"]
    assert listed(rm) == [hidden, shown]

    other.session.params = {"user.name": "nobody", "doAs": "nobody"}
    assert listed(other) == [shown]
    assert refusal(other.cluster_application, hidden) == forbidden
    assert refusal(other.cluster_application_kill, shown) == forbidden
    assert refusal(other.cluster_submit_application, context(other, "true")) == forbidden
    for credential in (None, ("nobody", "guess")):
        other.session.auth = credential
        assert refusal(other.cluster_metrics) == (401, "AuthorizationException")

    assert refusal(rm.cluster_application, "last") == bad
    assert refusal(rm.cluster_applications, limit=-1) == bad
    for call, *args in (
        (rm.cluster_application, "application_1_0001"),
        (rm.cluster_application_attempt_info, shown, "appattempt_1_0001_000001"),
        (rm.cluster_node, "nowhere:0"),
        (rm.cluster_reservations,),
    ):
        assert refusal(call, *args) == (404, "NotFoundException")
    unsupported = (400, "UnsupportedOperationException")
    assert refusal(rm.cluster_change_application_queue, shown, "other") == unsupported

    url = rm.service_uri.to_url(f"/ws/v1/cluster/apps/{shown}/state")
    bearer = {"Authorization": f"Bearer {rm.session.auth[1]}"}
    assert requests.put(url, json={"state": "FINISHED"}, headers=bearer).status_code == 400
    assert requests.delete(url, headers=bearer).status_code == 405
    kill = {"state": "KILLED", "diagnostics": "enough"}
    until(lambda: requests.put(url, json=kill, headers=bearer).status_code == 200)
    assert at(rm, shown, "diagnostics") == "nobody killed it: enough"
