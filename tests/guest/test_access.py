from marram.guest import access


def test_an_authority_that_leaves_the_settings_is_dropped_at_the_next_boot(tmp_path, monkeypatch):
    for name in ("AUTHORITY", "SITE_AUTHORITIES", "TRUSTED"):
        monkeypatch.setattr(access, name, tmp_path / name)
    access.AUTHORITY.write_text("aws\n")
    access.TRUSTED.write_text("public\n")
    access.trust(b"own\npublic\nold\n")
    access.trust(b"own\nnew\n")
    assert access.TRUSTED.read_text().split() == ["public", "aws", "own", "new"]
