"""`marram trust`, in namespaces where the folders that it changes are overlays."""

from tests.support.installation import CLONE, Installation, run
from tests.system.conftest import scratch_folder

OVERLAYS = """
mount -t tmpfs tmpfs "$LAYERS"
for folder in /etc /usr/local/share; do
    mkdir -p "$LAYERS/upper$folder" "$LAYERS/work$folder"
    mount -t overlay overlay "$folder" \
        -o "lowerdir=$folder,upperdir=$LAYERS/upper$folder,workdir=$LAYERS/work$folder"
done
# Hooks write elsewhere, and a short list of authorities is quick to rebuild.
mount -t tmpfs tmpfs /etc/ca-certificates/update.d
mount -t tmpfs tmpfs /etc/ssl/certs
grep -m1 ^mozilla /etc/ca-certificates.conf >"$LAYERS/list"
cp "$LAYERS/list" /etc/ca-certificates.conf
update-ca-certificates
exec "$@"
"""

STORY = """
trap 'marram down --destroy --yes' EXIT
state() {
    find /etc /usr/local/share -path '/etc/docker*' -o -name '*marram*' | sort
    ls /etc/ssl/certs
    sha256sum /etc/ssl/certs/ca-certificates.crt /etc/ca-certificates.conf
}
trusted() { curl -sf "$api/marram/health"; }

before=$(state)
api=$(marram up | grep -o 'https://.*internal')
trusted && exit 1

marram trust
marram trust
trusted
cmp /etc/docker/certs.d/*.dkr.ecr.us-east-1.${api#*.}/*.crt "$MARRAM_HOME/client/ca.pem"
marram trust --undo
trusted && exit 1
diff <(echo "$before") <(state)

mkdir -p /etc/docker
touch /etc/docker/daemon.json
before=$(state)
marram trust
marram down --destroy --yes
diff <(echo "$before") <(state)
"""


def test_trust_is_given_and_taken_back():
    with scratch_folder() as folder:
        layers = folder / "layers"
        layers.mkdir()
        said = run(
            *("unshare", "--mount", "bash", "-euc", OVERLAYS, "overlays"),
            *(CLONE / "scripts/isolate", "bash", "-euxc", STORY),
            env=Installation(folder).shell | {"LAYERS": str(layers)},
        )
    assert "This host no longer trusts Marram." in said
