from marram.assembly.roles import *  # noqa: F403
