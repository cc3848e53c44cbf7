"""`marram completion`."""

from typing import Literal

from marram.cli.parser import parser


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a shell's completion script: `source <(marram completion bash)`.

    Parameters
    ----------
    shell
        The shell that will read it.
    """
    print(parser().generate_completion(shell=shell))
    if shell == "zsh":  # which otherwise finds the function only by a file's name
        print("compdef _cyclopts_marram marram")
