# Usage: attempt.sh WHAT N LIMIT. Goes as far as N in the row WHAT of docs/reference/limits.md.
N=$2 LIMIT=$3 SOCKET=$HEDDLE_HOME/run/scheduler.sock
trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
cd "$(mktemp -d -p .)" || exit

bytes() { head -c "$1" /dev/zero | tr '\0' "${2:-a}"; }
# Its argument N times, with each & made the number.
each() { seq "${2:-$N}" | sed "s|.*|$1|"; }
repeated() { each "$1" "$2" | tr -d '\n'; }
# There is no such queue, so a job that passes the checks does not run.
checked() { heddle run --queue none "$@" -- true; }
web() { heddle ui | cut -d / -f 3; }
rest() {
    curl -sS -w ' %{http_code}' --oauth2-bearer "$(heddle ui --token)" "${@:2}" "http://$(web)/ws/v1/cluster/$1"
}
post() { rest apps --data-binary @-; }
call() { ../grpcurl -plaintext -authority localhost -d @ "unix://$SOCKET" "heddle.v1.$1" || return 1; }
import() { cat >site.xml && heddle import site.xml --output-dir out | tail -n 3; }
unpack() { heddle run --archive a.tar -- true; }
python() { /usr/bin/python3 -c "import io, socket, struct, sys, tarfile; N = $N; $1"; }
# A worker that answers its task with these fields.
answer() {
    python "sized = lambda it: struct.pack('>I', len(it)) + it
for name, fields in [('ready', [b'ready', b'version', b'1']), ('done', [b'done', b'ok', b'1', $1])]:
    open(name, 'wb').write(sized(b''.join(map(sized, fields))))"
    heddle map --array 1 --worker --file ready --file done -- \
        sh -c 'cat ready >&4; head -c 1 <&3 >/dev/null; cat done >&4'
}
# A scheduler with no node, for one setting. Unlike the cluster's, it serves ordinary users.
scheduler() {
    chmod 755 . && SOCKET=$PWD/socket && export HEDDLE_SERVER=$PWD/socket
    printf '%s\n' "state_dir = '$PWD/state'" "socket = '$SOCKET'" "$1 = $LIMIT" >scheduler.toml
    timeout 60 heddle scheduler --config scheduler.toml 2>log &
    until heddle ps >/dev/null 2>&1; do sleep 0.05; done
}
AS_USER='setpriv --reuid=nobody --regid=nogroup --clear-groups'
# An application that stays, since nobody starts its master.
pending() { $AS_USER heddle submit job; }
printf '[master]\nunmanaged = true' >job

case $1 in
'A job file, or a file of settings') bytes "$N" '#' >job && heddle submit job ;;
'Levels of lists and tables in one') echo "a = $(repeated '[')$(repeated ']')" >job && heddle submit job ;;
'Drop-ins of one file of settings')
    mkdir agent.toml.d && touch agent.toml $(each 'agent.toml.d/&.toml')
    heddle config check agent.toml ;;
'A certificate, a key or a token')
    bytes "$N" >token && HEDDLE_AUTHORITY=none HEDDLE_TOKEN_FILE=token heddle --server "$(web)" ps ;;
'Levels of queues')
    echo "[queues.\"a$(repeated .a $((N - 1)))\"]" >scheduler.toml && heddle config check scheduler.toml ;;
'Days in a duration') checked --timeout "${N}d" ;;

'Its name') checked --name "$(bytes "$N")" ;;
'Its command and environment')
    ulimit -s 65536 && heddle run --queue none -- $(bytes "$N" | fold -w 100000) ;;
'Its `--file`s and `--archive`s') checked $(each '--file=file:///&') ;;
'The URL of one') checked --file "file:///$(bytes $((N - 8)))#a" ;;
'Its credentials for fetching')
    each '[[credential]]\nprefix = "webhdfs://h&"' >file && checked --fetch-credentials file ;;
'Its `--output` globs') checked $(each '--output=&') ;;
'One glob') checked --output "$(bytes "$N")" ;;
'Its secrets') touch empty && checked $(each '--secret=&=empty') ;;
'Its secrets, together') bytes $((N - 1)) >a && bytes 1 >b && checked --secret a=a --secret b=b ;;
'Its `--writable` folders') checked $(each '--writable=/&') ;;
'Entries in an ACL') checked $(each '--view-acl=u&') ;;
Vertices) each '[[vertex]]' >job && heddle submit job ;;
Edges) each '[[edge]]' >job && heddle submit job ;;
"A vertex's name") printf '[[vertex]]\nname = "%s"' "$(bytes "$N")" >job && heddle submit job ;;
Tasks) heddle map --array "1-$N" -- true ;;
'An item') bytes "$N" | heddle map -- true ;;
'Items in one range of `--array`') heddle map --queue none --array "1-$N" -- true ;;
'Digits in a number of `--array`') heddle map --array "$(bytes "$N" 0)" -- true ;;

'A file or an archive, fetched or unpacked')
    bytes "$N" >a && tar czf a.tgz a && heddle run --archive a.tgz -- true ;;
'Entries in an archive') touch $(each 'f&') && tar cf a.tar f* && unpack ;;
'Levels of folders in an archive') mkdir -p "$(repeated a/)" && tar cf a.tar a && unpack ;;
'The headers of one member of a tar')
    python "member = tarfile.TarInfo('a'); member.pax_headers = {'comment': 'a' * (N - 1041)}
with tarfile.open('a.tar', 'w') as tar: tar.addfile(member)" && unpack ;;
"A command's stdout and stderr") heddle run -- sh -c "head -c $N /dev/zero; sleep 0.5" >/dev/null ;;
"A container's results") heddle run --output a -- truncate -s "$N" a ;;
'A frame from a worker') answer "b'x', bytes(N - 28)" ;;
'A value from a worker') answer "b'value', bytes(N)" >/dev/null ;;

'One gRPC message') echo "{\"reason\": \"$(bytes $((N - 5)))\"}" | call Scheduler/Kill ;;
'Calls in a second'*)
    scheduler limits.calls_per_second && began=$(date +%s%N)
    # Over four seconds' worth beyond the burst. Unchecked, they take a small part of one.
    seq $((5 * LIMIT + N)) | xargs -P 0 -I % $AS_USER heddle ps >/dev/null
    (($(date +%s%N) - began > 3000000000)) && echo They wait ;;
'Open calls and streams')
    scheduler limits.max_calls && id=$($AS_USER heddle map --detach --array 1 -- true)
    for _ in $(seq "$LIMIT"); do $AS_USER heddle wait "$id" >/dev/null 2>&1 & done
    while $AS_USER heddle ps >/dev/null; do sleep 0.05; done ;;
'Connections from a uid or an address')
    scheduler limits.max_connections
    $AS_USER /usr/bin/python3 -c "import socket
held = [socket.socket(socket.AF_UNIX) for _ in range($N)]
for it in held: it.connect('$SOCKET')
while it.recv(99): pass" && cat log ;;
'Live applications') scheduler applications.max_live_per_user && for _ in $(seq "$N"); do pending; done ;;
"A master's asks")
    id=$(heddle submit job)
    call Masters/RegisterMaster <<<"{\"application\": \"$id\"}" >events 2>&1 &
    until [ -s events ]; do sleep 0.05; done
    call Masters/Allocate <<<"{\"application\": \"$id\", \"asks\": [$(repeated '{},' $((N - 1))){}]}"
    heddle kill "$id" && wait ;;
'The unfinished head of a request to the web port')
    python "port = socket.create_connection('$(web)'.split(':'))
port.sendall(b'GET / HTTP/1.1\r\nA: '.ljust(N, b'a')); port.shutdown(socket.SHUT_WR)
print(port.recv(12))" ;;
'The body of one') bytes "$N" ' ' | post ;;
'Levels of JSON in it') echo "{\"queue\": $(repeated '[' $((N - 1)))$(repeated ']' $((N - 1)))}" | post ;;
'Values of one REST parameter') rest "apps?applicationTags=$(repeated '&,')" ;;

'All files together') bytes "$N" | import ;;
'Files and includes')
    echo '<configuration/>' >a
    echo "<configuration>$(each '<include href="a"/>' $((N - 1)))</configuration>" | import ;;
'Levels of elements and includes') echo "<configuration>$(each '<a>')$(each '</a>')</configuration>" | import ;;
'Attributes of an element') echo "<configuration $(each 'a&=""')/>" | import ;;
Entities) echo "<!DOCTYPE a [$(each '<!ENTITY a& "">')]><configuration/>" | import ;;
'What they could expand to')
    echo "<!DOCTYPE a [<!ENTITY a '$(bytes "$N")'>]><configuration>&a;</configuration>" | import ;;
Settings*) { echo min.user.id=1; each '' $((N - 1)); } | import ;;
Queues) echo "<allocations>$(each '<queue name="q&"/>')</allocations>" | import ;;
*) echo "there is no attempt for '$1'" && exit 99 ;;
esac
