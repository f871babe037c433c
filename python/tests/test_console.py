"""The console in headless Chromium, against a cluster that has reused, killed and preempted."""

import contextlib
import http.client
import json
import os
import re
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from conftest import run, until
from selenium import webdriver
from selenium.common.exceptions import WebDriverException
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

HOSTILE = "<img src=x onerror=alert(1)></title>\"'&amp;"
SETTINGS = """
preemption = { enabled = true, grace = "100ms" }
queues.default.guarantee = "75%"
queues.batch.guarantee = "25%"
"""
# It outgrows its limit, but never takes more than 200 MiB.
GROWER = """
import time
held = []
print("loading", flush=True)
for _ in range(50):
    held.append(b"x" * (4 << 20))
    time.sleep(0.01)
time.sleep(600)
"""
# One task of `count` fails once. `sum` waits for a file, and does what that says.
DAG = """
name = "wordcount"
mem = "64M"
retries = 1
edge = [
  { from = "count", to = "sum", kind = "scatter-gather" },
  { from = "sum", to = "publish", kind = "order" },
]
[[vertex]]
name = "count"
tasks = 3
command = ["sh", "-c", "[ $HEDDLE_TASK_INDEX.$HEDDLE_ATTEMPT != 1.1 ]"]
[[vertex]]
name = "sum"
command = ["sh", "-c", "until [ -s GATE ]; do sleep 0.05; done; . GATE"]
[[vertex]]
name = "publish"
command = ["true"]
"""
PATIENCE = 90


@contextlib.contextmanager
def own_home():
    """Runs the program, with a local cluster that nothing else uses."""
    if not shutil.which("heddle") or os.geteuid() != 0:
        pytest.skip("it needs root, and the `heddle` program on PATH")
    with tempfile.TemporaryDirectory(prefix="pytest-", dir="/var/cache") as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "client.toml").touch()
        # Other users may be unable to reach the original.
        program = shutil.copy(shutil.which("heddle"), folder)
        env = {"PATH": os.defpath, "HEDDLE_HOME": f"{name}/home", "HEDDLE_CREDENTIAL": name}

        def heddle(*words, **options):
            return run(program, *words, env=env, cwd=folder, **options).strip()

        heddle.json = lambda *words, **options: json.loads(heddle(*words, "--json", **options))
        heddle.folder, heddle.program, heddle.env = folder, program, env
        yield heddle


@pytest.fixture(scope="module")
def heddle():
    with own_home() as heddle:
        yield heddle


@pytest.fixture(scope="module")
def past(heddle):
    """The ids of what has happened on the cluster."""

    def start(name, *words):
        return heddle("run", "--detach", "--name", name, "--mem", "128M", *words)

    def state(job):
        return heddle.json("status", job)["state"]

    def hog(name):
        return start(name, "--queue", "batch", "--cpus", "2", "--", "sleep", "600")

    (heddle.folder / "local.toml").write_text(SETTINGS)
    shape: tuple[str, ...] = ("--nodes", "2", "--node-mem", "1G", "--node-cpus", "2")
    shape += ("--scheduler-config", "local.toml")
    try:
        heddle("local", "start", *shape)
        tasks = ("--name", "squares", "--array", "1-40", "--slots", "2", "--mem", "64M")
        mapped = heddle("map", "--detach", *tasks, "--", "echo", "{}")
        grown = start(HOSTILE, "--", "sh", "-c", '/usr/bin/python3 -c "$0"; true', GROWER)
        until(lambda: (state(mapped), state(grown)) == ("finished", "failed"), PATIENCE)
        hogs = [hog("hog"), hog("hog")]
        until(lambda: all(state(job) == "running" for job in hogs), PATIENCE)
        heddle("run", "--name", "urgent", "--mem", "64M", "--", "true")
        (preempted,) = until(lambda: [job for job in hogs if state(job) != "running"], PATIENCE)
        hogs.remove(preempted)
        hogs.append(hog("hog"))
        until(lambda: state(hogs[1]) == "running", PATIENCE)
        waiting = hog("patient")
        yield SimpleNamespace(
            mapped=mapped, grown=grown, preempted=preempted, hogs=hogs, waiting=waiting
        )
    finally:
        heddle("local", "stop")


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def texts(self, selector):
        """Read in one step, since the page may update itself between two."""
        script = "return [...document.querySelectorAll(arguments[0])].map(it => it.textContent)"
        return self.driver.execute_script(script, selector)

    def text(self, selector):
        return "\n".join(self.texts(selector))

    def pairs(self, labels, values):
        return dict(zip(self.texts(labels), self.texts(values), strict=True))

    def tiles(self):
        return self.pairs(".tile dt", ".tile .figure")

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def leave_by(self, action):
        self.driver.execute_script("window.isOld = true")
        action()
        self.arrive("!window.isOld")

    def arrive(self, condition):
        script = f"return {condition} && document.readyState == 'complete'"

        def has_arrived():
            # The page may go while it is being asked.
            with contextlib.suppress(WebDriverException):
                return self.driver.execute_script(script)

        until(has_arrived, PATIENCE)

    def follow(self, selector):
        self.leave_by(self.find(selector).click)

    def press(self, keys):
        webdriver.ActionChains(self.driver).send_keys(keys).perform()

    def sign_in(self, link):
        self.driver.get(link)
        self.arrive("location.pathname == '/' && !location.hash")

    def errors(self):
        return [entry["message"] for entry in self.driver.get_log("browser")]


@pytest.fixture(scope="module")
def chromium():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("it needs Debian's chromium and chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    for flag in (
        "--headless",
        "--no-sandbox",
        "--no-proxy-server",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-dev-shm-usage",
        "--disable-gpu",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--remote-debugging-pipe",
        "--window-size=1280,1000",
    ):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as driver:
        yield Browser(driver)


@pytest.fixture
def browser(heddle, past, chromium):
    chromium.sign_in(heddle("ui"))
    yield chromium
    chromium.driver.get("about:blank")
    assert chromium.errors() == []


def ask(url, method="GET", body=None, tls=None, **headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=PATIENCE)
    if tls:
        connection = http.client.HTTPSConnection(parts.netloc, timeout=PATIENCE, context=tls)
    if body is not None:
        headers["Content-Type"] = "application/x-www-form-urlencoded"
    try:
        connection.request(
            method, url.removeprefix(f"{parts.scheme}://{parts.netloc}"), body, headers
        )
        answer = connection.getresponse()
        return SimpleNamespace(
            status=answer.status, headers=answer.headers, text=answer.read().decode()
        )
    finally:
        connection.close()


def cookie_for(link, **options):
    page, _, secret = link.partition("#")
    return ask(page, "POST", secret, **options).headers["Set-Cookie"]


def test_a_death_is_drawn_as_the_command_line_tells_it(heddle, past, browser):
    record, told = heddle.json("why", past.grown), heddle("why", past.grown)
    assert record["cause"] == "memory_limit"
    browser.follow(f'[data-key="Latest deaths"] a[href$="{record["container"]}"]')
    assert browser.text("h1") == told.splitlines()[0]
    assert "<img src=x onerror=alert(1)></title>" in browser.text("h1")
    assert browser.texts("main img") == []
    tiles = browser.tiles()
    assert f"peak {tiles['Peak memory']} of {tiles['Limit']}" in told
    assert "limit 128 MiB" in browser.texts(".memory .label")
    marks = browser.texts(".memory .mark")
    for step, mark in (("sigterm", "SIGTERM"), ("sigkill", "SIGKILL"), ("empty", "empty")):
        assert (mark in marks) == bool(record["timeline"][step])
    pids = browser.texts('[data-key="Processes at the end"] td.number')
    assert sorted(map(int, pids)) == sorted(it["pid"] for it in record["evidence"]["processes"])
    browser.follow('a[href$="/logs"]')
    assert browser.text("pre").strip() == heddle("logs", past.grown, "--stdout") == "loading"
    browser.follow(f'a[href$="{past.grown}"]')
    assert browser.driver.title == f"{HOSTILE} · Heddle"


def test_reuse_shows_in_the_timeline(heddle, past, browser):
    browser.leave_by(lambda: browser.press("4"))
    browser.follow(f'a[href$="{past.mapped}"]')
    attempts = [json.loads(line) for line in heddle("tasks", past.mapped, "--json").splitlines()]
    ran = [attempt["container"] for attempt in attempts]
    assert len(set(ran)) < len(ran) == 40
    for container in set(ran):
        assert browser.text(f'.lanes [data-key="{container}"] .number') == str(ran.count(container))
    assert len(browser.texts(".attempt.busy")) == len(set(ran))
    assert browser.texts(".attempt.good")
    assert f"{browser.tiles()['Reuse']} of 40 attempts" in heddle("why", past.mapped)
    assert "40 of 40" in browser.text(".vertex")


@pytest.fixture
def spare(chromium):
    """A second cluster, with room, to which the browser is signed in."""
    with own_home() as heddle:
        try:
            heddle("local", "start", "--node-mem", "1G", "--node-cpus", "2")
            chromium.sign_in(heddle("ui"))
            yield heddle
        finally:
            chromium.driver.get("about:blank")
            heddle("local", "stop")
    assert chromium.errors() == []


def test_a_dag_is_followed_to_its_first_failure_and_then_to_its_critical_path(spare, chromium):
    heddle, browser, gate = spare, chromium, spare.folder / "gate"
    (heddle.folder / "job.toml").write_text(DAG.replace("GATE", str(gate)))
    gate.touch()
    gate.chmod(0o644)

    def submit():
        job = heddle("submit", "job.toml")
        browser.leave_by(lambda: browser.press("4"))
        browser.follow(f'a[href$="{job}"]')
        return job

    def await_states(*states):
        until(lambda: browser.texts(".vertex .state") == list(states), PATIENCE)

    job = submit()
    await_states("succeeded", "running", "waiting")
    assert browser.texts(".vertex .name") == ["count", "sum", "publish"]
    assert browser.texts(".edge text") == ["scatter-gather", "order"]
    awaited = heddle.json("why", job)["vertices"][2]["waiting_for"]
    until(lambda: f"publish waits for {awaited}." in browser.texts(".waits"), PATIENCE)
    gate.write_text("echo '<i>out of yarn' >&2; exit 3")
    await_states("succeeded", "failed", "killed")
    wrong, told = '[data-key="What went wrong"]', heddle("why", job).splitlines()[0]
    assert "sum[0]" in told
    until(lambda: browser.text(f"{wrong} .gist") == told, PATIENCE)
    assert "<i>out of yarn" in browser.text(wrong)

    gate.write_text("true")
    job = submit()
    await_states("succeeded", "succeeded", "succeeded")
    until(lambda: heddle.json("status", job)["state"] == "finished", PATIENCE)
    (path,) = re.findall("The critical path .*", heddle("why", job))
    until(lambda: browser.text('[data-key="Where the time went"] .gist') == path, PATIENCE)
    listed = [json.loads(line) for line in heddle("tasks", job, "--json").splitlines()]
    assert ("count", 1, "retry") in [(it["vertex"], it["index"], it["kind"]) for it in listed]
    for attempt in listed:
        key = "{vertex}[{index}] {attempt} {outcome}".format(**attempt)
        assert attempt["kind"] in browser.texts(f'[data-key="{key}"] td')
    assert browser.texts(".attempt.bad") == ["count[1] (first) failed"]


def test_nodes_and_queues_have_the_command_lines_figures(heddle, past, browser):
    assert browser.tiles() == {
        "Nodes running": "2",
        "Memory granted": "256 MiB",
        "CPUs granted": "4",
        "Containers": "2",
        "Applications running": "2",
    }
    browser.follow('header a[href="/nodes"]')
    for node in heddle.json("nodes"):
        _, state, memory, _, containers, *_ = browser.texts(f'[data-key="{node["name"]}"] td')
        assert (state, int(containers)) == (node["state"], node["containers"])
        assert memory in heddle("nodes")
    failures = [int(cell.split()[0]) for cell in browser.texts(".failures")]
    assert failures == [1, 0]
    browser.follow("tbody a")
    assert "memory_limit" in browser.text('[data-key="Latest deaths"]')

    browser.follow('header a[href="/queues"]')

    def agrees(queue):
        used, guarantee = queue["used"]["cpus"], queue["guarantee"]["cpus"]
        cpus = browser.texts(f'[data-key="{queue["path"]}"] td')[3]
        return cpus.startswith(f"{used:g} used, {guarantee:g} guaranteed")

    # A reservation for the job that waits may come between the two readings.
    until(lambda: all(map(agrees, heddle.json("queues"))), PATIENCE)
    browser.follow('[data-key="batch"] a')
    assert len(browser.texts("tbody tr")) == 4
    browser.follow(f'a[href$="{past.waiting}"]')
    until(lambda: browser.text("h1") == heddle("why", past.waiting).splitlines()[0], PATIENCE)
    assert "is waiting for" in browser.text("h1")


def test_the_audit_is_searched_by_keyboard(heddle, past, browser):
    browser.leave_by(lambda: browser.press("5"))
    browser.press("/")
    browser.leave_by(lambda: browser.press("hog" + Keys.ENTER))
    assert "name=hog" in browser.driver.current_url
    assert browser.texts("tbody .badge") == ["preempted"]
    browser.press("j")
    browser.leave_by(lambda: browser.press(Keys.ENTER))
    assert browser.text("h1") == heddle("why", past.preempted).splitlines()[0]
    colours = set()
    for _ in range(2):
        browser.press("t")
        colours.add(browser.find("body").value_of_css_property("background-color"))
    assert len(colours) == 2


def test_no_link_is_broken(browser):
    script = "return [...document.querySelectorAll('a')].map(link => link.href.split('#')[0])"
    ahead, kinds = browser.driver.execute_script(script), set()
    for url in ahead:
        # One page of each kind.
        if (kind := re.sub(r"\d+|=.*", "", url)) not in kinds:
            kinds.add(kind)
            browser.driver.get(url)
            assert browser.texts("#live"), f"{url}: {browser.text('main')}"
            ahead += browser.driver.execute_script(script)
    assert len(kinds) >= 12


def test_a_page_updates_in_place_and_can_kill(heddle, past, browser):
    browser.follow('header a[href="/applications"]')
    browser.driver.set_window_size(1280, 400)
    try:
        browser.find('input[name="user"]').send_keys("half typed" + Keys.ESCAPE)
        browser.press("jj")
        focused = browser.driver.switch_to.active_element
        href = focused.get_attribute("href")
        browser.driver.execute_script("scrollTo(0, 40)")
        job = heddle("run", "--detach", "--queue", "batch", "--mem", "64M", "--", "true")
        until(lambda: browser.texts(f'[data-key="{job}"]'), PATIENCE)
        assert browser.driver.switch_to.active_element == focused
        assert focused.get_attribute("href") == href
        assert browser.find('input[name="user"]').get_property("value") == "half typed"
        assert browser.driver.execute_script("return scrollY") >= 40
    finally:
        browser.driver.set_window_size(1280, 1000)
    browser.follow(f'a[href$="{job}"]')
    browser.find("summary").click()
    browser.find('input[name="reason"]').send_keys("not needed")
    browser.follow(".danger")
    assert "not needed" in browser.text("h1")
    assert heddle.json("status", job)["state"] == "killed"


def test_a_link_works_once_and_only_for_this_site(heddle, past, browser):
    given = heddle.json("ui")
    url, link = given["url"], given["link"]
    browser.sign_in(link)
    assert browser.driver.execute_script("return document.cookie") == ""
    assert cookie_for(link) is None
    cookie = browser.driver.get_cookie(f"heddle-{urlsplit(url).port}")
    own = {"Cookie": "{name}={value}".format(**cookie)}
    assert "default-src 'none'" in ask(url + "/", **own).headers["Content-Security-Policy"]
    assert ask(url + "/", **own).status == 200
    assert ask(url + "/").status == 401
    assert ask(url + "/", **own, Host="rebound.example").status == 403
    kill = f"{url}/applications/{past.hogs[0]}/kill"
    assert ask(kill, **own).status == 405
    for origin in ({}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
        assert ask(kill, "POST", "reason=", **own, **origin).status == 403
    assert heddle.json("status", past.hogs[0])["state"] == "running"

    # Another local user gets nowhere, even with the cookie.
    curl = ("curl", "-qs", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}")
    assert [run(*curl, "-b", own["Cookie"], url, user=user) for user in (0, "daemon")] == [
        "200",
        "401",
    ]

    assert browser.errors() == []
    browser.press("p")
    browser.follow('[action="/sign-out"] button')
    assert browser.text("h1") == "Sign in"
    # An update may have been under way.
    assert all("status of 401" in error for error in browser.errors())
    assert ask(url + "/", **own).status == 401


def test_over_tls_each_user_sees_only_their_own(heddle):
    folder, socket = heddle.folder, str(heddle.folder / "shared.sock")
    key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "web.key")
    names = ("-subj", "/CN=web", "-addext", "subjectAltName=IP:127.0.0.1")
    run("openssl", "req", "-x509", *key, *names, "-out", "web.pem", cwd=folder)
    tls = ssl.create_default_context(cafile=folder / "web.pem")
    (folder / "job.toml").write_text('name = "confidential"\n[master]\ncommand = ["true"]\n')
    (folder / "job.toml").chmod(0o644)
    (folder / "shared.toml").write_text(f"""
        state_dir = "{folder}/shared"
        socket = "{socket}"
        [web]
        listen = "127.0.0.1:0"
        certificate = "{folder}/web.pem"
        key = "{folder}/web.key"
    """)
    command = (heddle.program, "scheduler", "--config", folder / "shared.toml")
    with subprocess.Popen(command, env=heddle.env) as scheduler:
        try:
            until(lambda: os.path.exists(socket) and os.stat(socket).st_mode & 0o002, PATIENCE)
            job = heddle("--server", socket, "submit", "job.toml", user="daemon")
            for user, may in (("daemon", True), ("bin", False)):
                given = heddle.json("--server", socket, "ui", user=user)
                cookie, url = cookie_for(given["link"], tls=tls), given["url"]
                assert re.fullmatch("__Host-.*; HttpOnly; SameSite=Lax; Secure", cookie)
                own = {"tls": tls, "Cookie": cookie.partition(";")[0], "Origin": url}
                for path in ("/", "/applications", f"/applications/{job}"):
                    assert ("confidential" in ask(url + path, **own).text) == may, path
            assert ask(f"{url}/applications/{job}/kill", "POST", "reason=", **own).status == 403
            token = "Bearer " + heddle("--server", socket, "ui", "--token")
            acts = ask(url + "/audit/acts?find=another", tls=tls, Authorization=token)
            assert "user bin" in acts.text
            assert "for administrators" in ask(url + "/audit/acts", **own).text
            heddle("--server", socket, "revoke", "--user", "bin")
            assert ask(url + "/", **own).status == 401
        finally:
            scheduler.terminate()
