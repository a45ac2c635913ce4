"""`--outpost` and a Redis that speaks TLS."""

from tests.support.certificates import Certificates
from tests.support.outpost import make_tables
from tests.support.servers import RedisServer
from tests.support.service import Service
from tests.support.waiting import spare_port


def test_its_redis_must_have_a_trusted_certificate(own, tmp_path, postgres, rabbit):
    ours = Certificates(tmp_path / "ca")
    port = spare_port()
    queue = rabbit.new_queue()
    pem = ours.issue()
    files = [f"tls-{kind}-file {pem}" for kind in ("cert", "key")]
    own(RedisServer(f"tls-port {port}", "tls-auth-clients no", *files))
    service = own(Service(tmp_path, outpost={"enabled": True, "health": ""}))
    service.env |= {"REDIS_PORT": str(port), "REDIS_TLS_ENABLED": "true"}
    service.env |= {"RABBITMQ_SERVER_URL": queue.server.url, "RABBITMQ_LOG_QUEUE": queue.name}
    service.env["POSTGRES_URL"] = make_tables(postgres)
    for is_cluster in ("true", "false"):
        service.env["REDIS_CLUSTER_ENABLED"] = is_cluster
        assert "redis.ca_file" in service.command("run", "--drain", code=69)
    service.set(redis={"ca_file": ours.root})
    service.command("run", "--drain")
