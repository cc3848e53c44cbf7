from marram.assembly.addons import *  # noqa: F403
