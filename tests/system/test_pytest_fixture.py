from tests.support.installation import run

SUITE = """
def test_nodes(marram_cluster):
    assert marram_cluster.kubectl("get", "nodes", "-l", "colour=blue", "-o", "name")
    assert "main" in marram_cluster.run("marram", "cluster", "list")
"""


def test_a_users_suite_takes_a_cluster_that_exists_as_it_is(marram, cluster, tmp_path):
    def state():
        groups = marram.client("eks").list_nodegroups(clusterName="main")["nodegroups"]
        return groups, marram.home.kubeconfig.read_text()

    before = state()
    (tmp_path / "test_theirs.py").write_text(SUITE)
    plugin = ("-p", "marram.testing.plugin", "--marram-cluster=main")
    variables = marram.shell | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert "1 passed" in run("pytest", *plugin, cwd=tmp_path, env=variables)
    assert state() == before
