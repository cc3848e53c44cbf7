from marram.assembly.plan import *  # noqa: F403
