"""Why something has no render."""


class RenderError(Exception):
    """The tree has a fault. The message names it, and where it is."""


class ChartFailure(RenderError):
    """Helm refused a chart, as it may do where the cluster lacks an API."""


class Unavailable(RenderError):
    """The tree may well be right, but this needs what is not here: a network, or a plugin."""


class Unreachable(Unavailable):
    """A host does not answer."""
