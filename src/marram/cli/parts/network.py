from marram.assembly.network import *  # noqa: F403
