import io
import tarfile

import pytest

from marram.cloud.eks.addon_charts import addon_version, read_chart
from marram.cloud.eks.addon_values import misfit
from marram.wire.errors import AwsError

ABOUT = {"Chart.yaml": "name: a\nversion: 1.0.0"}


def packaged(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"a/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def test_only_the_top_charts_files_are_read():
    files = ABOUT | {"values.yaml": "day: 2026-01-01", "charts/b/values.yaml": "other: 1"}
    assert read_chart(packaged(files))[1:] == [{"day": "2026-01-01"}, {}]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "no Chart.yaml"),
        (ABOUT | {"values.yaml": "- 1"}, "not a mapping"),
        (ABOUT | {"values.yaml": "a: {"}, "values.yaml cannot be read"),
        (ABOUT | {"values.schema.json": '{"type": "thing"}'}, "schema.json is wrong"),
        (ABOUT | {"values.schema.json": '{"$schema": []}'}, "schema.json is wrong"),
    ],
)
def test_a_broken_chart_is_refused(files, cause):
    with pytest.raises(AwsError, match=cause):
        read_chart(packaged(files))


def test_a_version_must_be_one_that_terraform_takes():
    assert addon_version("1.2.3-rc.1") == "v1.2.3-rc.1"
    with pytest.raises(AwsError, match="is not like"):
        addon_version(1.2)


def test_values_are_checked_over_the_defaults():
    schema = {"properties": {"a": {"required": ["b", "c"]}}}
    assert misfit(schema, {"a": {"b": 1}}, {"a": {"c": 1}}) is None
    assert "'b' is a required" in misfit(schema, {"a": {"b": 1, "c": 1}}, {"a": {"b": None}})


def test_a_schema_reads_nothing_outside_itself(tmp_path):
    outside = tmp_path / "schema.json"
    outside.write_text("{}")
    for reference in (outside.as_uri(), "#"):
        with pytest.raises(AwsError, match="leads outside it, or round"):
            misfit({"$ref": reference}, {}, {})
