"""A made-up /sys/class/infiniband."""

from ipaddress import IPv6Address


def add_port(folder, device, gids, port=1, state="4: ACTIVE"):
    path = folder / device / "ports" / str(port)
    (path / "gids").mkdir(parents=True)
    (path / "state").write_text(f"{state}\n")
    for index, gid in enumerate(["fe80::1", *gids, "::"]):
        address = IPv6Address(f"::ffff:{gid}" if "." in gid else gid).packed
        (path / "gids" / str(index)).write_text(f"{address.hex(':', 2)}\n")
