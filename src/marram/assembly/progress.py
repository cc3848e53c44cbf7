"""Where the steps tell what they are doing."""

from typing import Protocol


class Progress(Protocol):
    def step(self, description: str) -> None:
        """Ends the step before."""

    def note(self, text: str) -> None: ...
