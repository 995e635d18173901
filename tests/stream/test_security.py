import stat

import pytest
import zmq
import zmq.auth
from stream.rig import message, until

from boltsight.cli.main import main
from boltsight.config import Config, is_local


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name in ("daemon", "clients/friend", "stranger"):
        assert main(["keygen", str(folder / name)]) == 0
    return folder


def curve(keys, name):
    public, secret = zmq.auth.load_certificate(keys / f"{name}.key_secret")
    server = zmq.auth.load_certificate(keys / "daemon.key")[0]
    return {"curve_publickey": public, "curve_secretkey": secret, "curve_serverkey": server}


def test_a_secret_key_is_private_and_never_overwritten(keys, capsys):
    before = (keys / "daemon.key_secret").read_text()
    assert main(["keygen", str(keys / "daemon")]) == 2
    assert "never overwritten" in capsys.readouterr().err
    assert (keys / "daemon.key_secret").read_text() == before
    assert stat.S_IMODE((keys / "daemon.key_secret").stat().st_mode) == 0o600


def test_only_allowed_keys_send_frames_or_hear_results(rig, keys, caplog):
    security = {"secret_key": str(keys / "daemon.key_secret"), "allowed_keys": [str(keys / "clients")]}
    daemon = rig(task="bolts", input={"socket": "pull", "bind": True}, security=security).start(False, False)
    others = (curve(keys, "stranger"), {})
    listeners = [daemon.peer(daemon.config.output, subscribe=b"", **options) for options in others]
    for options in others:
        daemon.peer(daemon.config.input, **options).send_multipart(message(666))
    until(lambda: len({record.fields["where"] for record in caplog.records if "not allowed" in record.msg}) == 2)

    daemon.subscribe(**curve(keys, "clients/friend"))
    daemon.connect_scanner(**curve(keys, "clients/friend"))
    daemon.next("status")
    assert daemon.ask(1)["seq"] == 1
    assert (daemon.status()["messages"], [listener.poll(0) for listener in listeners]) == (1, [0, 0])


def test_the_commands_speak_curve_as_server_and_as_client(rig, keys, tmp_path, capsys):
    security = {"secret_key": str(keys / "daemon.key_secret"), "allowed_keys": [str(keys / "clients/friend.key")]}
    source = {"socket": "pull", "server_key": str(keys / "clients/friend.key")}
    daemon = rig(task="bolts", input=source, output={"socket": "push"}, security=security).start(False, False)
    (tmp_path / "a.xyz").write_text("1 2 3\n")
    flags = ["--config", daemon.path, "--key", keys / "clients/friend.key_secret", "--peer-key", keys / "daemon.key"]
    assert main(["replay", str(tmp_path / "a.xyz"), "--units", "mm", "--timeout", "60", *map(str, flags)]) == 0
    assert main(["listen", "--json", "--count", "1", "--seconds", "60", *map(str, flags)]) == 0
    assert '"file": "a.xyz"' in capsys.readouterr().out


def test_the_defaults_are_loopback():
    assert is_local(Config().input.endpoint) and is_local(Config().output.endpoint) and not Config().health.address
    assert all(map(is_local, ("ipc:///run/scan", "tcp://localhost:1", "tcp://[::1]:1", "127.0.0.2:1")))
    assert not any(map(is_local, ("tcp://*:1", "tcp://0.0.0.0:1", "tcp://[::]:1", "tcp://eth0:1", "127.example:1")))


# A check opens no socket, so these addresses are never bound.
@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("output: {endpoint: 'tcp://*:5556'}", "without keys"),
        ("input: {endpoint: 'tcp://0.0.0.0:5555', bind: true}", "without keys"),
        ("health: {address: '0.0.0.0:9555'}", "health.allow_remote"),
        ("security: {secret_key: daemon.key_secret}", "encrypts nothing"),
        ("security: {allowed_keys: [clients]}", "needs a secret_key"),
        ("security: {secret_key: daemon.key, allowed_keys: [clients]}", "only a public key"),
        ("security: {secret_key: daemon.key_secret, allowed_keys: [check.yaml]}", "not a key file"),
        ("bolts: {model: absent.onnx}", "absent.onnx"),
        ("inspection: {reference: absent.yaml}", "absent.yaml"),
        ("journal: {path: daemon.key/results.jsonl}", "not a folder"),
        ("output: {endpoint: 'tcp://*:5556'}\nsecurity: {allow_unencrypted: true}", None),
        (
            "output: {endpoint: 'tcp://*:5556'}\nsecurity: {secret_key: daemon.key_secret, allowed_keys: [clients]}",
            None,
        ),
    ],
)
def test_check_refuses_what_is_unsafe_or_unusable(keys, capsys, text, complaint):
    (keys / "check.yaml").write_text(text)
    assert main(["serve", "--check", "--task", "bolts", "--config", str(keys / "check.yaml")]) == (
        2 if complaint else 0
    )
    assert (complaint or "") in capsys.readouterr().err
