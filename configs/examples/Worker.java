// A worker in plain Java, which shows what a warm JVM saves. Its item is a number, and it answers
// with how many primes there are up to that. The sieve is made once for each container.
//
//   javac -d classes Worker.java
//   heddle map --worker --array 1000-100000:1000 --mem 256M --file classes -- \
//       java -Xms32m -Xmx32m -XX:+AlwaysPreTouch -XX:+UseSerialGC -cp classes Worker
//
// For a worker of your own, replace `run`. docs/reference/workers.md describes the protocol.

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.EOFException;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

public final class Worker {
    private static final int LARGEST = 10_000_000;
    private static final int MAX_FRAME = 4 << 20;

    private static DataOutputStream answers;

    static byte[] run(Message task, Registry registry) throws IOException {
        int number = Integer.parseInt(task.text("item").strip());
        if (number < 0 || number > LARGEST) {
            throw new IllegalArgumentException(number + " is not between 0 and " + LARGEST);
        }
        BitSet primes = (BitSet) registry.get("primes");
        if (primes == null) {
            System.out.println("making the sieve");
            primes = sieve();
            registry.put("primes", primes, Scope.SESSION);
            progress(0.9);
        }
        if (registry.get("greeted") == null) {
            System.out.println("beginning " + task.text("job"));
            registry.put("greeted", true, Scope.DAG);
        }
        return (number + " " + primes.get(0, number + 1).cardinality()).getBytes(UTF_8);
    }

    private static BitSet sieve() {
        BitSet primes = new BitSet();
        primes.set(2, LARGEST + 1);
        for (int prime = 2; prime * prime <= LARGEST; prime = primes.nextSetBit(prime + 1)) {
            for (int multiple = prime * prime; multiple <= LARGEST; multiple += prime) {
                primes.clear(multiple);
            }
        }
        return primes;
    }

    /** An entry lasts until a task of another vertex comes, or of another DAG, or session. */
    enum Scope { VERTEX, DAG, SESSION }

    /** Objects that are kept from one task to the next. A key names one, whatever its scope. */
    static final class Registry {
        private record Entry(Object value, Scope scope) {}

        private final Map<String, Entry> entries = new HashMap<>();
        private boolean hasGrown;

        synchronized void put(String key, Object value, Scope scope) {
            entries.put(key, new Entry(value, scope));
            hasGrown = true;
        }

        /** Returns null if there is no such entry. */
        synchronized Object get(String key) {
            Entry entry = entries.get(key);
            return entry == null ? null : entry.value();
        }

        /** Says whether there was such an entry. */
        synchronized boolean delete(String key) {
            return entries.remove(key) != null;
        }

        private synchronized void begin(String changed) {
            hasGrown = false;
            if (changed.equals("vertex")) {
                entries.values().removeIf(entry -> entry.scope() == Scope.VERTEX);
            } else if (changed.equals("dag")) {
                entries.values().removeIf(entry -> entry.scope() != Scope.SESSION);
            } else if (changed.equals("session")) {
                entries.clear();
            }
        }
    }

    /** A frame's kind, and the values of each name, since some names may repeat. */
    record Message(String kind, Map<String, List<byte[]>> values) {
        String text(String name) {
            return new String(values.get(name).get(0), UTF_8);
        }

        /** In a DAG, the folder with the files that the tasks of another vertex sent to this one. */
        Path inputs(String producer) {
            return Path.of(text("inputs"), producer);
        }

        /** In a DAG, where to write one partition for another vertex. */
        Path output(String consumer, int partition) {
            return Path.of(text("outputs"), consumer, Integer.toString(partition));
        }

        /** How many partitions that vertex takes: 1, unless the edge is scatter-gather. */
        int partitions(String consumer) {
            for (byte[] value : values.getOrDefault("partitions", List.of())) {
                String[] edge = new String(value, UTF_8).split("=");
                if (edge[0].equals(consumer)) {
                    return Integer.parseInt(edge[1]);
                }
            }
            return 1;
        }
    }

    /** Says that the task in hand is alive, and how far it has come, from 0 to 1. */
    static void progress(double fraction) throws IOException {
        send("progress", Map.of("fraction", Double.toString(fraction).getBytes(UTF_8)));
    }

    public static void main(String[] arguments) throws IOException {
        if (!"1".equals(System.getenv("HEDDLE_WORKER"))) {
            System.err.println("this program is a worker: start it with `heddle map --worker`");
            System.exit(2);
        }
        var tasks = new DataInputStream(new BufferedInputStream(new FileInputStream("/dev/fd/3")));
        answers = new DataOutputStream(new BufferedOutputStream(new FileOutputStream("/dev/fd/4")));
        var registry = new Registry();
        send("ready", Map.of("version", flag(true)));
        for (Message task; (task = receive(tasks)) != null && task.kind().equals("task"); ) {
            registry.begin(task.text("changed"));
            var done = new HashMap<String, byte[]>();
            try {
                done.put("value", run(task, registry));
            } catch (Exception error) {
                error.printStackTrace();
            }
            done.put("ok", flag(done.containsKey("value")));
            done.put("cached", flag(registry.hasGrown));
            System.out.flush();
            System.err.flush();
            send("done", done);
        }
    }

    private static byte[] flag(boolean isOn) {
        return (isOn ? "1" : "0").getBytes(UTF_8);
    }

    /** Returns null once the pipe is closed. */
    private static Message receive(DataInputStream pipe) throws IOException {
        int length;
        try {
            length = pipe.readInt();
        } catch (EOFException closed) {
            return null;
        }
        if (length < 0 || length > MAX_FRAME) {
            throw new IOException("a frame is larger than 4 MiB");
        }
        ByteBuffer body = ByteBuffer.wrap(pipe.readNBytes(length));
        var message = new Message(new String(field(body), UTF_8), new HashMap<>());
        while (body.hasRemaining()) {
            String name = new String(field(body), UTF_8);
            message.values().computeIfAbsent(name, any -> new ArrayList<>()).add(field(body));
        }
        return message;
    }

    private static byte[] field(ByteBuffer body) {
        byte[] field = new byte[body.getInt()];
        body.get(field);
        return field;
    }

    private static synchronized void send(String kind, Map<String, byte[]> values)
            throws IOException {
        var fields = new ArrayList<byte[]>(List.of(kind.getBytes(UTF_8)));
        values.forEach((name, value) -> fields.addAll(List.of(name.getBytes(UTF_8), value)));
        answers.writeInt(fields.stream().mapToInt(field -> 4 + field.length).sum());
        for (byte[] field : fields) {
            answers.writeInt(field.length);
            answers.write(field);
        }
        answers.flush();
    }
}
