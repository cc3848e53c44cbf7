"""`marram platform install`, as far as it gets with no API server."""


def test_an_add_on_that_is_not_offered_means_that_it_could_not_run(
    marram, host, reused_clients, tmp_path, monkeypatch
):
    monkeypatch.setattr("structlog.configure", lambda **_: None)  # It would outlast the test.
    (root := tmp_path / "tree/root").mkdir(parents=True)
    (root / "a.yaml").write_text("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}")
    (root.parent / "platform.toml").write_text('addons = ["none"]')
    assert marram("cluster", "create", "demo", "--nodes", "0").code == 0
    outcome = marram("platform", "install", str(root.parent), "--cluster", "demo")
    assert "There is no add-on 'none'" in outcome.err
    assert outcome.code == 2
