#!/bin/bash
# The Debian package's life, from install to purge. `cargo xtask vm --package` runs this as root at
# each of three boots, with two versions of the package and `workload` in /opt/heddle. A reboot ends
# the first, and a power cut the second.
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
        [ $SECONDS -lt $deadline ] || fail "${FUNCNAME[1]} waited in vain for: $*: $("$@" 2>&1)"
        sleep 0.3
    done
}
as() { setpriv --reuid "$1" --regid "$1" --init-groups env HOME=/ "${@:2}"; }
unit() { systemctl show --value --property "$2" "heddle-$1"; }
agent_pid() { pgrep --exact --parent "$(unit agent MainPID)" heddle-agent; }
node_is() { heddle nodes --json | jq -e ".[0] | $1"; }
record_is() { heddle why "$(cat "$1.id")" --json | jq -e "$2"; }
drop_in() { echo "$2" >"/etc/heddle/$1.toml.d/90-test.toml"; }

# start NAME USER COMMAND...: a job that has printed `ready`.
start() {
    as "$2" heddle run --detach --mem 64M --cpus 0.1 --grace 20s --timeout 1h -- "${@:3}" >"$1.id"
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
    kill -STOP "$(agent_pid)"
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

# Two days ahead, which is past every lease, token and timeout, and then half a day behind.
steps_of_the_clock_end_nothing() {
    local small=(--mem 64M --cpus 0.1) gated=(/opt/heddle/workload ready "await=$S/stepped")
    start_writer detached alice
    as bob heddle run "${small[@]}" --timeout 1h -- "${gated[@]}" >attached &
    local attached=$!
    as bob heddle map "${small[@]}" --timeout 1h --never-rerun --array 1-3 --slots 1 -- \
        sh -c 'touch "$0" && exec "$@"' $S/mapping "${gated[@]}" >mapped 2>map.err &
    local mapped=$!
    await test -s attached -a -e mapping

    # This launch is signed before the step, and checked after it.
    local agent
    agent=$(agent_pid) && kill -STOP "$agent"
    as bob heddle run "${small[@]}" --detach -- true >in-flight.id
    date --set '+2 days' >/dev/null
    kill -CONT "$agent"
    heddle wait "$(cat in-flight.id)"

    as bob heddle run "${small[@]}" --detach --timeout 4s -- /opt/heddle/workload ready hold >late.id
    await is_ready late
    date --set '-60 hours' >/dev/null
    is "$(as bob heddle run "${small[@]}" -- id -un)" bob
    await record_is late '.cause == "timeout"'

    touch stepped
    wait $attached
    wait $mapped
    is "$(grep -c ready mapped)" 3
    check_writer detached
    date --set '+12 hours' >/dev/null
    heddle audit verify >/dev/null
}

# Three loads, each of which notes what it is told. The notes are on another disk than Heddle's
# files, so syncing them saves none of those.
cut_the_power_under_load() {
    local small=(--mem 64M --cpus 0.1)
    start at-cut bob /opt/heddle/workload ready hold
    touch rebooting submitted ended tasks && sync --file-system .
    while as alice heddle run "${small[@]}" --detach -- false; do :; done | note submitted &
    while seq $RANDOM >input && id=$(as bob heddle run "${small[@]}" --file input --output copy \
        --output-dir $S/ignored -- sh -c 'cp input copy && echo $CONTAINER_ID'); do
        echo "$id $(wc -l <input)"
    done | note ended &
    as bob heddle map "${small[@]}" --detach --array 1-60 --slots 1 -- \
        sh -c 'echo $0 $CONTAINER_ID; test ! -e $1 || sleep 1' {} $S/rebooting | note map.id
    heddle wait "$(cat map.id)" | note tasks &
    await have_lines 4 submitted ended tasks
    echo heddle-vm-cut-power
}
note() { dd of="$1" bs=4K oflag=dsync status=none; }
have_lines() { for file in "${@:2}"; do [ "$(wc -l <"$file")" -ge "$1" ] || return; done; }

a_power_cut_loses_nothing_that_was_acknowledged() {
    heddle wait "$(cat map.id)" >all-tasks 2>map.err
    is "$(cut -d ' ' -f 1 all-tasks | sort -n)" "$(seq 60)"
    is "$(grep -Fxvf all-tasks tasks || true)" ""

    await each_submission_has_one_record
    heddle audit list --json --state-dir /var/lib/heddle/node >on-node
    while read -r id lines; do
        for copy in records on-node; do
            is "$(jq -c --arg id "$id" 'select(.container == $id) | .exit_status' $copy)" 0
        done
        heddle fetch "$id" --output-dir fetched 2>/dev/null
        cmp fetched/copy <(seq "$lines")
    done < <(tail -n 4 ended)
    heddle audit verify >/dev/null
    heddle audit verify --state-dir /var/lib/heddle/node >/dev/null
    heddle cache verify >/dev/null
}
each_submission_has_one_record() {
    heddle audit list --json >records
    jq -r 'select(.exit_status == 1 or .cause == "node_lost") | .application' records |
        grep -Fxf submitted | sort | cmp - <(sort submitted)
}

what_was_running_is_reported_and_leaves_nothing() {
    await record_is at-cut '.cause == "node_lost"'
    await is_clean
    is "$(as bob heddle run --mem 64M -- id -un)" bob
}
# The ends of a warm container's tasks are kept for a minute or two.
is_clean() { ! find /var/lib/heddle/node/{local,nmPrivate} -name '*container_*' ! -name '*.ends' | grep .; }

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
    run a_shutdown_drains without_an_agent_systemd_ends_them_and_is_named \
        steps_of_the_clock_end_nothing
    cut_the_power_under_load
    ;;
*)
    rm rebooting
    run a_power_cut_loses_nothing_that_was_acknowledged \
        what_was_running_is_reported_and_leaves_nothing removal_keeps_the_audit
    conclude 0
    ;;
esac
sleep infinity
