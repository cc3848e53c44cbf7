"""Every command, and `marram --help`. Neither imports a command, or the parser."""

from collections import namedtuple

Command = namedtuple("Command", ["target", "summary"])

ABOUT = "Amazon EKS on your own Linux machines."
SECTIONS = {
    "Clusters": {
        "cluster": Command("cluster:cluster", "Create, list, stop, restore and delete clusters"),
        "console": Command("console:console", "Open the web console, by a one-time link"),
        "env": Command("env:env", "Print shell lines that point every client at Marram"),
        "exec": Command("exec:run", "Run a command against Marram, only if it answers"),
        "addon": Command("addon:addon", "List add-ons, and offer Helm charts as more"),
        "image": Command("image:image", "Give nodes images, with no registry in reach"),
        "node-image": Command("node_image:node_image", "Build and list the images of nodes"),
        "platform": Command("platform:platform", "Check a GitOps tree, and bring it up"),
    },
    "The service": {
        "up": Command("service:up", "Start it in the background"),
        "serve": Command("service:serve", "Run it in the foreground"),
        "status": Command("service:status", "Show what runs, and what waits and why"),
        "explain": Command("explain:explain", "Show a resource, its waits and its events"),
        "restart": Command("service:restart", "Restart it, while clusters go on running"),
        "down": Command("service:down", "Stop it and all that it runs"),
    },
    "The installation": {
        "setup": Command("setup:setup", "Fetch and build what the cache lacks"),
        "doctor": Command("doctor:doctor", "Check this host, and say how to mend it"),
        "host": Command("host:host", "Add hosts, and take them out"),
        "account": Command("account:account", "Make and list AWS accounts, and set quotas"),
        "trust": Command("trust:trust", "Make this host's programs trust Marram's CA"),
        "backup": Command("backup:backup", "Write it all to one encrypted file"),
        "restore": Command("backup:restore", "Put a backup into a home that has none"),
        "bundle": Command("bundle:bundle", "Write one file for a site with no internet"),
        "install-service": Command("install_service:install_service", "Have systemd run Marram"),
        "completion": Command("completion:completion", "Print a shell's completion script"),
    },
}
COMMANDS = {name: command for section in SECTIONS.values() for name, command in section.items()}


def overview() -> str:
    width = max(map(len, COMMANDS))
    lines = ["Usage: marram COMMAND", "", ABOUT]
    for heading, section in SECTIONS.items():
        lines += ["", f"{heading}:"]
        lines += [f"  {name:{width}}  {command.summary}" for name, command in section.items()]
    lines += ["", "`marram COMMAND --help` tells more, and `marram --version` gives the version."]
    return "\n".join(lines)
