from marram.host.consoles import KEPT_BYTES, MAX_BYTES, trim_console


def test_a_flooded_console_keeps_its_end_and_its_writer(tmp_path):
    path = tmp_path / "console"
    trim_console(path)
    with path.open("ab", buffering=0) as writer:
        writer.write(b"x" * MAX_BYTES + b"end\n")
        trim_console(path)
        writer.write(b"more\n")
    assert path.read_bytes() == b"x" * (KEPT_BYTES - 4) + b"end\nmore\n"
