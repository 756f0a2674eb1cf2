"""Apache Kafka's Java client on a port with TLS and tokens."""

import re
from pathlib import Path

from clients import tool
from processes import Process, run
from servers import STYLUS, free_address


def test_the_java_client_logs_in_over_tls(tmp_path: Path) -> None:
    certificate, key, tokens, settings = (tmp_path / name for name in ("crt", "key", "tokens", "properties"))
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=tests -addext subjectAltName=IP:127.0.0.1"
    run("openssl", *request.split(), "-keyout", key, "-out", certificate)
    tokens.write_text("read reads\nwrite writes\n")
    address = free_address()

    def topics(token: str, *arguments: str, status: int = 0) -> str:
        module = "org.apache.kafka.common.security.plain.PlainLoginModule"
        settings.write_text(
            "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n"
            f'sasl.jaas.config={module} required username="ann" password="{token}";\n'
            f"ssl.truststore.type=PEM\nssl.truststore.location={certificate}\n"
        )
        return tool("TopicCommand", address, "--command-config", settings, *arguments, status=status)

    guards = ["--tokens", tokens, "--tls-cert", certificate, "--tls-key", key]
    with Process(STYLUS, "broker", "--data", tmp_path, "--listen", free_address(), "--kafka", address, *guards):
        assert "Created topic orders." in topics("writes", "--create", "--topic", "orders")
        assert "the write right" in topics("reads", "--create", "--topic", "more", status=1)
        assert "not a token" in topics("another", "--list", status=1)
        assert re.findall(r"^(?:orders|more)$", topics("reads", "--list"), re.MULTILINE) == ["orders"]
