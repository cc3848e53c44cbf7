from marram.assembly.waiting import *  # noqa: F403
