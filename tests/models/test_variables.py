"""The environment variables of the vendors' own clients."""

import shutil
import ssl
import subprocess

import pytest

from elsai import Agent
from elsai.errors import ConfigError, ModelError
from elsai.models._presets import CHAT_PRESETS
from tests.loopback import Loopback
from tests.models.wire import KEY, exchange, model_at, says
from tests.support import unavailable


def headers_sent(server, monkeypatch, name, kind, **variables):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    server.will(says(kind, "Hi."))
    Agent(name)("Hi.")
    return server.requests[-1].headers


def test_anthropics_token_is_a_bearer_unless_there_is_a_key(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    headers = headers_sent(
        server, monkeypatch, "anthropic:m", "anthropic", ANTHROPIC_AUTH_TOKEN="dummy-token"
    )
    assert (headers["authorization"], headers.get("x-api-key")) == ("Bearer dummy-token", None)
    headers = headers_sent(server, monkeypatch, "anthropic:m", "anthropic", ANTHROPIC_API_KEY=KEY)
    assert (headers.get("authorization"), headers["x-api-key"]) == (None, KEY)


@pytest.mark.parametrize(
    ("name", "address", "token"),
    [
        ("azure:m", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_AD_TOKEN"),
        ("ollama:m", "OLLAMA_HOST", "OLLAMA_API_KEY"),
    ],
)
def test_other_tokens_are_bearers(server, monkeypatch, name, address, token):
    kind = "ollama" if name == "ollama:m" else "chat"
    headers = headers_sent(server, monkeypatch, name, kind, **{address: server.url, token: "dummy-token"})
    assert headers["authorization"] == "Bearer dummy-token"


@pytest.mark.parametrize(("name", "kind"), [("openai:m", "chat"), ("openai-responses:m", "responses")])
def test_openais_organisation_and_project_are_sent(server, monkeypatch, name, kind):
    variables = {"OPENAI_BASE_URL": server.url, "OPENAI_ORG_ID": "org-1", "OPENAI_PROJECT_ID": "proj-1"}
    headers = headers_sent(server, monkeypatch, name, kind, **variables)
    assert (headers["openai-organization"], headers["openai-project"]) == ("org-1", "proj-1")


@pytest.mark.parametrize("kind", ["chat", "anthropic"])
def test_none_of_them_goes_to_another_address(server, monkeypatch, kind):
    for variable in ("ANTHROPIC_AUTH_TOKEN", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(variable, "private")
    server.will(says(kind, "Hi."))
    exchange(model_at(server, kind, api_key=None))
    assert "private" not in str(server.requests[0].headers)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ("0.0.0.0:99", "http://127.0.0.1:99"),
        ("http://0.0.0.0:99/", "http://127.0.0.1:99"),
        ('"0.0.0.0"', "http://127.0.0.1:11434"),
        (":99", "http://127.0.0.1:99"),
        ("::", "http://[::1]:11434"),
        ("[::1]", "http://[::1]:11434"),
        ("box/ollama", "http://box:11434/ollama"),
        ("https://box", "https://box"),
        ("ollama.com", "https://ollama.com"),
    ],
)
def test_ollamas_host_is_read_as_its_own_client_reads_it(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert CHAT_PRESETS["ollama"].base_url(None) == f"{url}/v1"


def test_an_ollama_host_that_is_no_address_is_named(monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", "box:port")
    with pytest.raises(ConfigError, match="OLLAMA_HOST"):
        CHAT_PRESETS["ollama"].base_url(None)


def test_bedrock_trusts_awss_ca_bundle(tmp_path, monkeypatch):
    if shutil.which("openssl") is None:
        unavailable("Install the openssl program.")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    server = Loopback()
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.url = server.url.replace("http:", "https:")
    server.will(says("bedrock", "Hi."))
    with server:
        with pytest.raises(ModelError, match=r"(?i)certificate"):
            exchange(model_at(server, "bedrock"))
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "missing.pem"))
        with pytest.raises(ModelError, match=r"missing\.pem cannot be read"):
            exchange(model_at(server, "bedrock"))
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        assert str(Agent(model_at(server, "bedrock"))("Hi.")) == "Hi."
