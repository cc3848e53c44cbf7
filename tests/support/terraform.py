"""OpenTofu and the providers, from conda-forge. Run this module to put them in the cache."""

import json

from marram.images import conda
from marram.images.cache import Cache
from marram.images.recipes import Package, Recipe
from tests.support.installation import CACHE, run

_PROVIDERS = {
    "aws-6.46.0": "63a69da2df254f8d5c4ce76162ad9b1f56f065877875d35cf95828fa5e6af7a7",
    "cloudinit-2.4.0": "631da0c7f587421f212e5295f2bccb88c16e374168b876a2c1a01222ee0f7547",
    "kubernetes-3.1.0": "5e1b98053e45a7c97ac5dbde1236309f6c07d01ecdae23a714491f76f4269b93",
    "null-3.3.0": "c48b9f9fba825db1e1f1a1c298840a6adf3b136a80284004e72e976d4005813f",
    "time-0.14.0": "a324f26fc3e628c80bf9e976365e27c54da5690a858747f7d74847387d482a39",
    "tls-4.3.0": "e6cc20d5f59e3862ed8cdbb2f7d3dcd5e87ac66dd4150bb5b7d839a6bfb9502b",
}


def _provider(release, sha256):
    """Its package, and its place in a provider mirror."""
    name, version = release.split("-")
    place = f"hashicorp/{name}/{version}/linux_amd64"
    program = f"plugins/registry.terraform.io/{place}/terraform-provider-{name}_v{version}"
    package = Package(f"terraform-provider-{release}-h520bb56_0.conda", sha256, (program,))
    return package, f"mirror/registry.opentofu.org/{place}"


_TOFU = Package(
    "opentofu-1.11.5-ha770c72_0.conda",
    "e960bb0f76a530a78c50a36f9e4cbfc69c64dcf2162382a1d250afa7f8dca27b",
    ("bin/tofu",),
)
_FOLDERS = {_TOFU: "bin"} | dict(map(_provider, _PROVIDERS, _PROVIDERS.values()))
OPENTOFU = Recipe("opentofu", 1, tuple(_FOLDERS))


class Tofu:
    """Runs in `folder`, with what `marram env` exports and the cache's providers."""

    def __init__(self, marram, folder):
        self.folder = folder
        self._tools = Cache(CACHE).tree(OPENTOFU)
        assert self._tools.is_dir(), "Run `python -m tests.support.terraform` first."
        settings = folder / "offline.tofurc"
        mirror = f'filesystem_mirror {{ path = "{self._tools}/mirror" }}'
        settings.write_text(f"provider_installation {{\n  {mirror}\n}}\n")
        self.environment = marram.environment | {
            "PATH": f"{self._tools}/bin:{marram.environment['PATH']}",
            "TF_CLI_CONFIG_FILE": str(settings),
            "TF_CLI_ARGS": "-no-color",
            "TF_INPUT": "false",
        }

    def __call__(self, *arguments, **options):
        options = {"cwd": self.folder, "env": self.environment, "timeout": 600} | options
        return run(self._tools / "bin/tofu", *arguments, **options)

    def apply(self, *arguments):
        """Its messages, in OpenTofu's machine-readable form."""
        output = self("apply", "-auto-approve", "-json", *arguments)
        return [json.loads(line) for line in output.splitlines()]

    def use_local_modules(self, folders):
        """Makes `init` take registry modules as installed, by {call: (name, version, folder)}."""
        modules = [
            {
                "Key": call,
                "Source": f"registry.opentofu.org/terraform-aws-modules/{name}",
                "Version": version,
                "Dir": str(folder),
            }
            for call, (name, version, folder) in folders.items()
        ]
        manifest = self.folder / ".terraform/modules/modules.json"
        manifest.parent.mkdir(parents=True)
        manifest.write_text(json.dumps({"Modules": modules}))


if __name__ == "__main__":
    Cache(CACHE).add(OPENTOFU, lambda root: conda.fetch(root, _FOLDERS))
