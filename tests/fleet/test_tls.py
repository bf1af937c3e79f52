"""The real Temporal server, behind a TLS endpoint on loopback with a private CA."""

import asyncio
import ssl
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from temporalio.client import Client

from supervisor import ConfigError, Supervisor
from supervisor._cli.fleet import join
from supervisor._config.temporal import read_temporal

pytestmark = [pytest.mark.anyio, pytest.mark.fleet]
KEY = "a-made-up-key-0123456789"
NAME = "temporal.test"
TRUSTING = {"tls_ca_file": "ca.pem", "tls_server_name": NAME}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TEMPORAL_KEY", KEY)
    pem, now, day = serialization.Encoding.PEM, datetime.now(UTC), timedelta(days=1)
    keys = {who: ec.generate_private_key(ec.SECP256R1()) for who in ("ca", "server", "client")}
    for serial, (who, key) in enumerate(keys.items(), 1):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("ca", who))
        certificate = (
            x509.CertificateBuilder(issuer, subject, key.public_key(), serial, now - day, now + day)
            .add_extension(x509.BasicConstraints(who == "ca", None), critical=True)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(NAME)]), critical=False)
            .sign(keys["ca"], hashes.SHA256())
        )
        (tmp_path / f"{who}.pem").write_bytes(certificate.public_bytes(pem))
        secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (tmp_path / f"{who}.key").write_bytes(secret)
    return tmp_path


def server_context(folder, *, mutual=False):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    context.set_alpn_protocols(["h2"])
    if mutual:
        context.load_verify_locations(folder / "ca.pem")
        context.verify_mode = ssl.CERT_REQUIRED
    return context


@asynccontextmanager
async def endpoint(upstream, context):
    """Yields its address, and what it has passed on to Temporal."""
    heard, writers, tasks = bytearray(), [], []

    async def pipe(reader, writer, log):
        with suppress(OSError):
            while data := await reader.read(2**16):
                log += data
                writer.write(data)
        writer.transport.abort()

    async def relay(reader, writer):
        tasks.append(asyncio.current_task())
        answers, onward = await asyncio.open_connection(*upstream.split(":"))
        writers.extend((writer, onward))
        await asyncio.gather(pipe(reader, onward, heard), pipe(answers, writer, bytearray()))

    async with await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context) as server:
        try:
            yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", heard
        finally:
            for writer in writers:
                writer.transport.abort()
            await asyncio.gather(*tasks)


async def is_known(address, run):
    return (await (await Client.connect(address)).get_workflow_handle(run.id).describe()).id == run.id


async def submit(database, folder, address, **settings):
    async with Supervisor(journal=database) as supervisor:
        fleet = await join(supervisor, read_temporal({"address": address, **settings}, folder))
        return await fleet.submit("writer", "Write")


@pytest.mark.parametrize(
    "settings",
    [{"api_key_env": "TEMPORAL_KEY"}, {"tls_cert_file": "client.pem", "tls_key_file": "client.key"}],
    ids=["key", "certificate"],
)
async def test_a_run_is_submitted_over_tls(database, temporal_address, folder, settings):
    context = server_context(folder, mutual="tls_key_file" in settings)
    async with endpoint(temporal_address, context) as (address, heard):
        run = await submit(database, folder, address, **TRUSTING, **settings)
    assert (heard.startswith(b"PRI * HTTP/2"), await is_known(temporal_address, run)) == (True, True)


@pytest.mark.parametrize(
    ("settings", "mutual", "fix"),
    [
        ({}, False, "tls_ca_file"),
        ({"tls_ca_file": "ca.pem"}, False, "tls_server_name"),
        (TRUSTING, True, "tls_cert_file"),
        ({"tls": False}, False, "tls = true"),
    ],
)
async def test_a_failed_handshake_names_its_setting(
    database, temporal_address, folder, settings, mutual, fix
):
    async with endpoint(temporal_address, server_context(folder, mutual=mutual)) as (address, heard):
        with pytest.raises(ConfigError, match=fix) as raised:
            await submit(database, folder, address, api_key_env="TEMPORAL_KEY", **settings)
    assert (heard, KEY in str(raised.value)) == (b"", False)


async def test_a_key_goes_in_the_clear_only_if_tls_is_turned_off(database, temporal_address, folder):
    async with endpoint(temporal_address, None) as (address, heard):
        with pytest.raises(ConfigError, match="tls = false"):
            await submit(database, folder, address, api_key_env="TEMPORAL_KEY")
        assert (heard[:2], b"HTTP/2" in heard) == (b"\x16\x03", False)  # A TLS handshake, and no more.
        run = await submit(database, folder, address, api_key_env="TEMPORAL_KEY", tls=False)
    assert await is_known(temporal_address, run)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"tls": False, "tls_ca_file": "ca.pem"}, "tls_ca_file: it has no use with tls = false"),
        ({"tls_cert_file": "client.pem"}, "tls_key_file: missing"),
        ({"tls_ca_file": "lost.pem"}, "tls_ca_file: there is no such file"),
        ({"tls_ca_file": "ca.key"}, "tls_ca_file: it must hold a certificate"),
        ({"tls_cert_file": "client.pem", "tls_key_file": "client.pem"}, "it must hold a private key"),
    ],
)
async def test_a_mistaken_setting_is_named(database, temporal_address, folder, settings, words):
    with pytest.raises(ConfigError, match=words):
        await submit(database, folder, temporal_address, **settings)
