import java.util.List;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.commands.ProtocolCommand;
import redis.clients.jedis.util.SafeEncoder;

/** Asks sluicegate whether a user may place an order: java Check PORT USER. */
public final class Check {
    private static final ProtocolCommand CHECK = () -> SafeEncoder.encode("SG.CHECK");
    private static final ProtocolCommand DONE = () -> SafeEncoder.encode("SG.DONE");

    public static void main(String[] args) throws InterruptedException {
        var address = new HostAndPort("127.0.0.1", Integer.parseInt(args[0]));
        var config = DefaultJedisClientConfig.builder().password(System.getenv("SLUICEGATE_TOKEN")).build();
        try (var gate = new Jedis(address, config)) {
            var raw = gate.sendCommand(CHECK, "1", "api", "order", "user", args[1]);
            // allowed, remaining, retry_after_ms, wait_ms, rule, ticket
            var reply = (List<?>) SafeEncoder.encodeObject(raw);
            if (reply.get(0).equals(1L)) {
                Thread.sleep((Long) reply.get(3));
                System.out.println("allowed, " + reply.get(1) + " left");
                if (reply.get(5) instanceof String ticket) {
                    gate.sendCommand(DONE, ticket, "OK");
                }
            } else {
                System.out.println("denied by " + reply.get(4) + ", retry in " + reply.get(2) + " ms");
            }
        }
    }
}
