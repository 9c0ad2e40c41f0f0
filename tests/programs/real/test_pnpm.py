from tests.support.site import SLOTFS

PACKAGES = """for name in fern moss tool; do
    mkdir -p package; echo '#!/bin/sh' >package/run; echo "echo $name" >>package/run
    echo '{"name":"'$name'","version":"1.0.0","bin":"run"}' >package/package.json; tar czf $name.tgz package
done; echo {} >package.json"""


def test_pnpm_works_in_and_out_of_a_run_on_one_node_modules_and_writes_nothing_of_the_hosts(rig):
    home = rig.root / ".local/share/pnpm"
    rig.variables |= {"PNPM_HOME": home, "PATH": f"{rig.variables['PATH']}:{home}:{home}/bin"}

    def sh(script, *before):
        return rig.call(rig.isolated(*before, "bash", "-ec", script)).stdout

    rig.sh(PACKAGES)
    sh("pnpm add --offline ./fern.tgz; pnpm add -g --offline $PWD/tool.tgz")
    before = sorted(home.rglob("*"))
    script = "pnpm add --offline ./moss.tgz >&2; pnpm exec moss; tool; pnpm -s dlx $PWD/fern.tgz"
    assert sh(script, SLOTFS, "run", "--").split() == ["moss", "tool", "fern"]
    assert sorted(home.rglob("*")) == before
    sh("pnpm remove fern; pnpm exec moss")
    assert sorted(path.name for path in rig.work.glob("node_modules/[!.]*")) == ["moss"]
    assert not list(rig.work.rglob(".pnpm-store"))
