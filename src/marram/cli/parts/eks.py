from marram.assembly.eks import *  # noqa: F403
