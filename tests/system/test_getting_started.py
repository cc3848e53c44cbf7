import re

from tests.support.installation import CLONE, run


def test_the_pages_commands_work_as_written(marram):
    page = (CLONE / "docs/getting-started.md").read_text()
    script = "\n".join(re.findall(r"```bash\n(.*?)```", page, re.S))
    output = run("bash", "-euc", script, env=marram.shell)
    assert len(re.findall(r"internal +Ready ", output)) == 2
    assert re.search(r"Name:\s+kubernetes.default.svc.cluster.local\nAddress: ", output)
    assert "tour" not in marram.client("eks").list_clusters()["clusters"]
