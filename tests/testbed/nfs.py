"""Real NFS clients with separate caches, in an emulated machine: few CI hosts allow an NFS mount.

The machine serves one directory to itself, and mounts it at /run/nfs/MOUNT/a and /run/nfs/MOUNT/b
for each of `MOUNTS`.
"""

import shlex

from testbed import machine

MOUNTS = {"v4": "vers=4.2", "v3-nolock": "vers=3,nolock"}

_SETUP = """
mount -t nfsd nfsd /proc/fs/nfsd
mount -t tmpfs state /var/lib
mkdir /var/lib/nfs /run/export /run/rpcbind
touch /var/lib/nfs/etab /var/lib/nfs/rmtab
mount -t tmpfs export /run/export
{tree}/bin/busybox sed 's/^root:/_rpc:/;q' /etc/passwd | cat /etc/passwd - >/run/passwd
mount --bind /run/passwd /etc/passwd
# Two mounts of one machine are one client to the server, which would delegate a file to both.
echo 0 >/proc/sys/fs/leases-enable
(
    export LD_LIBRARY_PATH={tree}/lib/x86_64-linux-gnu:{tree}/usr/lib/x86_64-linux-gnu
    rpcbind
    exportfs -i -o rw,fsid=0,no_root_squash,no_subtree_check 127.0.0.1:/run/export
    rpc.mountd
    rpc.nfsd --grace-time 10 4
    {mounts}
)
"""


def start(runner, *command):
    """Run a command in a new machine, as a job of this `harness.Mpirun`."""
    setup = _SETUP.format(
        tree=shlex.quote(str(machine.TREE)),
        mounts="\n".join(_mount(name, client) for name in MOUNTS for client in "ab"),
    )
    return machine.start(runner, ["nfsd", "nfsv3", "nfsv4"], setup, command)


def _mount(name, client):
    source, target = "/" if "vers=4" in MOUNTS[name] else "/run/export", f"/run/nfs/{name}/{client}"
    return (
        f"mkdir -p {target}; mount.nfs 127.0.0.1:{source} {target} -no nosharecache,{MOUNTS[name]}"
    )
