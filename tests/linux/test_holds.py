import asyncio

from marram.linux.holds import Hold


async def test_a_hold_lapses_by_itself(tmp_path):
    held, note = tmp_path / "it's held", tmp_path / "note"
    hold = await Hold.start(["touch", str(held)], ["mv", str(held), f"{held} no more"], 0.05, note)
    while note.exists():
        await asyncio.sleep(0.02)
    assert [path.name for path in tmp_path.iterdir()] == ["it's held no more"]
    await hold.end()


async def test_what_another_holds_is_not_let_go(tmp_path):
    hold = await Hold.start(["false"], ["touch", str(tmp_path / "let go")], 60, tmp_path / "note")
    await hold.end()
    assert list(tmp_path.iterdir()) == []
