#!/bin/bash
# The Debian package's life, from install to purge. `cargo xtask vm --package` runs this as root at
# each of three boots, with two versions of the package and `workload` in /opt/heddle.
set -Eeuo pipefail
[ "${HEDDLE_TEST_VM:-}" = 1 ] || { echo "this changes the whole machine: run it in the VM" >&2; exit 1; }

# Notes that outlast a reboot, and the gates that jobs wait at.
S=/scratch/package
mkdir -p $S && chmod 1777 $S && cd $S

conclude() {
    trap - ERR
    echo "$(cat passed 2>/dev/null | wc -l) passed, $1 failed, 0 skipped"
    exit "$1"
}
fail() {
    [ $BASH_SUBSHELL = 0 ] || exit 1
    echo "FAILED: $*"
    journalctl --boot --no-pager --lines 60 --unit 'heddle-*' --output short-monotonic
    conclude 1
}
trap 'fail "${FUNCNAME[0]:-main}, line $LINENO: $BASH_COMMAND"' ERR

run() {
    for step; do
        SECONDS=0
        $step
        echo "test package::$step ... ok ($SECONDS s)" | tee -a passed
    done
}
is() { [ "$1" = "$2" ] || fail "${FUNCNAME[1]} expected '$2', not '$1'"; }
has() { [[ $1 == *"$2"* ]] || fail "${FUNCNAME[1]} found no '$2' in '$1'"; }
# Prints what a command that must fail said.
refused() { if "$@" 2>&1; then echo "$* succeeded" >&2; return 1; fi; }
await() {
    local deadline=$((SECONDS + 90))
    until "$@" >/dev/null 2>&1; do
        [ $SECONDS -lt $deadline ] || fail "${FUNCNAME[1]} waited in vain for: $*"
        sleep 0.3
    done
}
as() { setpriv --reuid "$1" --regid "$1" --init-groups env HOME=/ "${@:2}"; }
unit() { systemctl show --value --property "$2" "heddle-$1"; }
node_is() { heddle nodes --json | jq -e ".[0] | $1"; }
record_is() { heddle why "$(cat "$1.id")" --json | jq -e "$2"; }
drop_in() { echo "$2" >"/etc/heddle/$1.toml.d/90-test.toml"; }

# start NAME USER COMMAND...: a job that has printed `ready`.
start() {
    as "$2" heddle run --detach --mem 64M --cpus 0.1 --grace 20s -- "${@:3}" >"$1.id"
    await is_ready "$1"
}
is_ready() { heddle logs --stdout "$(cat "$1.id")" | grep -a '^ready$'; }

# A job that writes numbered lines until its gate opens, and then leaves its count and exits with 7.
start_writer() {
    local script='$| = 1; print "ready\n"; ($gate) = @ARGV;
        until (-e $gate) { print ++$n, "\n"; select undef, undef, undef, 0.05 }
        open $count, ">", "$gate.count"; print $count $n; exit 7'
    start "$1" "$2" perl -e "$script" "$S/$1"
}
check_writer() {
    local code=0
    touch "$1"
    heddle wait "$(cat "$1.id")" >"$1.out" || code=$?
    is $code 7
    cmp "$1.out" <(echo ready; seq "$(cat "$1.count")")
    await record_is "$1" '.cause == "exited" and .exit_status == 7'
}

it_installs_and_starts_nothing() {
    useradd --create-home alice
    sed -i -E 's/^(passwd|group):.*/& extrausers/' /etc/nsswitch.conf
    echo "bob:x:2000:2000::/:/bin/sh" >/var/lib/extrausers/passwd
    echo "bob:x:2000:" >/var/lib/extrausers/group
    dpkg --install "$(ls /opt/heddle/heddle_*.deb | grep -v next)" >/dev/null
    is "$(unit scheduler ActiveState) $(unit agent ActiveState)" "inactive inactive"
    has "$(heddle config check)" "agent.toml"
    test -s /usr/share/man/man1/heddle-run.1.gz -a -s /usr/share/bash-completion/completions/heddle
}

init_and_join_make_a_cluster() {
    local join
    join=$(heddle init | grep -o 'heddle join .*')
    $join >/dev/null
    await node_is '.state == "running" and .mode == "full" and .probes'
    has "$(unit agent StatusText)" "full mode"
    is "$(ps -o user:20= -C heddle-agent)" heddle-agent
    has "$(journalctl --unit heddle-agent)" "is up in full mode"
}

jobs_run_as_two_users() {
    is "$(as alice heddle run --mem 64M -- id -un)" alice
    # As a JVM does: mmap, and then mprotect to make it executable.
    local jit='$at = syscall 9, 0, 4096, 3, 0x22, -1, 0; syscall(10, $at, 4096, 7) == 0 or die $!;
        print scalar getpwuid($<), grep /NOTIFY|WATCHDOG|JOURNAL|HEDDLE_AGENT/, keys %ENV'
    is "$(as bob heddle run --mem 64M -- perl -e "$jit")" bob
    has "$(as alice heddle run --mem 64M -- sh -c 'touch ~alice/file && cat /proc/self/cgroup')" \
        heddle-containers.service/containers/container_
}

restarts_lose_nothing() {
    start_writer throughout alice
    start_writer meanwhile bob
    start hog bob perl -e '$| = 1; print "ready\n"; sleep 1 until -e $ARGV[0];
        $n = 80e6; $bytes = "x" x $n; sleep' $S/hog
    unit containers InvocationID >holder
    systemctl restart heddle-agent heddle-scheduler
    systemctl stop heddle-agent
    touch meanwhile
    await test -s meanwhile.count
    systemctl start heddle-agent
    check_writer meanwhile
}

reloads_apply_what_they_can() {
    drop_in agent 'containers.graec = "1s"'
    refused systemctl reload heddle-agent >/dev/null
    has "$(refused heddle config reload agent)" 'line 1 (containers.graec = "1s")'
    drop_in agent $'rack = "r2"\nprobes = false'
    has "$(heddle config reload agent)" "need a restart: probes"
    await node_is '.rack == "r2" and .probes'
    drop_in agent 'rack = "r3"'
    systemctl kill --kill-whom main --signal HUP heddle-agent
    await node_is '.rack == "r3"'

    drop_in scheduler 'lease = "1ms"'
    refused systemctl reload heddle-scheduler >/dev/null
    refused as alice heddle config reload scheduler >/dev/null
    drop_in scheduler $'state_dir = "/elsewhere"\nadministrators = ["alice"]'
    has "$(heddle config reload scheduler)" "need a restart: state_dir"
    as alice heddle config reload scheduler >/dev/null
    drop_in scheduler ''
    systemctl reload heddle-scheduler
    is "$(unit scheduler NRestarts) $(unit agent NRestarts)" "0 0"
}

the_watchdog_replaces_a_hung_agent() {
    local override=/run/systemd/system/heddle-agent.service.d
    mkdir -p $override && printf '[Service]\nWatchdogSec=5s\nRestartSec=0\n' >$override/test.conf
    systemctl daemon-reload
    systemctl restart heddle-agent
    kill -STOP "$(pgrep --exact --parent "$(unit agent MainPID)" heddle-agent)"
    rm -r $override
    await restarted_by_the_watchdog
}
restarted_by_the_watchdog() {
    [ "$(unit agent NRestarts) $(unit agent ActiveState)" = "1 active" ] &&
        journalctl --unit heddle-agent | grep "Watchdog timeout"
}

an_upgrade_under_load_loses_nothing() {
    (until [ -e upgraded ]; do as bob heddle run --mem 64M --cpus 0.1 -- true && echo ok || echo lost; done) \
        >load &
    await test -s load
    dpkg --install /opt/heddle/heddle_*next*.deb >/dev/null
    touch upgraded
    wait $!
    is "$(sort -u load)" ok
    for daemon in scheduler agent; do
        is "$(readlink "/proc/$(unit $daemon MainPID)/exe")" /usr/bin/heddle
    done
    is "$(unit containers InvocationID)" "$(cat holder)"
    check_writer throughout
    touch hog
    await record_is hog '.cause == "memory_limit"'
}

# A job that was drained had time for its handler, and its record says who ended it.
check_drained() {
    await record_is "$1" '.cause == "node_lost" and (.rule | test("drained")) and .process.exit_code == 3'
    await has_last_words "$1"
}
has_last_words() { heddle logs --stdout "$(cat "$1.id")" | grep '^finished$'; }

a_drain_waits_and_then_ends_gracefully() {
    start brief alice /opt/heddle/workload ready await=$S/brief
    start endless bob /opt/heddle/workload handle=TERM,300,3 ready hold
    heddle agent drain --timeout 1h >/dev/null 2>&1 &
    await node_is '.state != "running"'
    touch brief
    await record_is brief '.cause == "exited"'
    systemctl stop heddle-containers
    wait $! || true
    is "$(unit agent ActiveState) $(unit agent Result)" "inactive success"
    check_drained endless
    systemctl start heddle-agent
}

without_an_agent_systemd_ends_them_and_is_named() {
    start orphan bob /opt/heddle/workload ready hold
    systemctl stop heddle-agent
    systemctl restart heddle-containers
    systemctl start heddle-agent
    await record_is orphan '.cause == "external_signal" and .sender.pid == 1'
}

a_shutdown_drains() {
    check_drained at-shutdown
}

a_crash_leaves_nothing_and_is_reported() {
    await record_is at-crash '.cause == "node_lost" and (.rule | test("reboot"))'
    await is_clean
    is "$(as bob heddle run --mem 64M -- id -un)" bob
    heddle audit verify >/dev/null
}
is_clean() { ! find /var/lib/heddle/node/{local,nmPrivate} -name '*container_*' | grep .; }

removal_keeps_the_audit() {
    start at-removal alice /opt/heddle/workload handle=TERM,300,3 ready hold
    dpkg --purge heddle >/dev/null 2>&1
    is "$(pgrep --list-name 'heddle|workload' || true)" ""
    test ! -e /usr/bin/heddle -a ! -e /etc/heddle -a -s /var/lib/heddle/scheduler/store.redb
    is "$(ls /var/lib/heddle/node)" audit
    has "$(grep -rh "$(cat at-removal.id)" /var/lib/heddle/node/audit)" drained
}

echo >>boots && sync
case $(wc -l <boots) in
1)
    run it_installs_and_starts_nothing init_and_join_make_a_cluster jobs_run_as_two_users \
        restarts_lose_nothing reloads_apply_what_they_can the_watchdog_replaces_a_hung_agent \
        an_upgrade_under_load_loses_nothing a_drain_waits_and_then_ends_gracefully
    start at-shutdown alice /opt/heddle/workload handle=TERM,300,3 ready hold
    touch rebooting && systemctl reboot
    ;;
2)
    rm rebooting
    run a_shutdown_drains without_an_agent_systemd_ends_them_and_is_named
    start at-crash bob /opt/heddle/workload ready hold
    touch rebooting && sync && echo b >/proc/sysrq-trigger
    ;;
*)
    rm rebooting
    run a_crash_leaves_nothing_and_is_reported removal_keeps_the_audit
    conclude 0
    ;;
esac
sleep infinity
