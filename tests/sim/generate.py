"""Random platforms, and random scripts for the players that cannot deadlock."""

from itertools import combinations, permutations

HEADER = '<?xml version="1.0"?>\n<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">\n'
# Each side of every step of the model: a message is 16 bytes longer than its data.
STEPS = [n - 16 + over for n in (257, 732, 1426, 3484, 5776, 9376, 15424, 65472) for over in (0, 1)]


def document(body):
    return f'{HEADER}<platform version="4.1">\n{body}\n</platform>\n'


def tag(name, inside="", **attributes):
    words = " ".join(f'{key}="{value}"' for key, value in attributes.items())
    return f"<{name} {words}>{inside}</{name}>\n" if inside else f"<{name} {words}/>\n"


def bandwidth(rng):
    return f"{rng.randint(10, 999)}{rng.choice(['MBps', 'MiBps', 'Mbps', '0Mbps'])}"


def latency(rng):
    return rng.choice([f"{rng.randint(1, 200)}us"] * 6 + [f"{rng.uniform(1, 30):.2f}ms", "0s"])


def power(rng):
    speeds = [f"{rng.randint(500, 3000)}Mf" for _ in range(rng.choice([1, 1, 3]))]
    return {"speed": ",".join(speeds), "core": rng.randint(1, 3)}


def cluster(rng, name="n"):
    """Return the XML and its hosts, as do the others."""
    count = rng.randint(2, 6)
    options = [
        {"sharing_policy": rng.choice(["SHARED", "FATPIPE"])},
        {"loopback_bw": bandwidth(rng), "loopback_lat": latency(rng)},
        {"limiter_link": bandwidth(rng)},
    ]
    chosen = {key: text for each in options if rng.random() < 0.4 for key, text in each.items()}
    if policy := rng.choice(["", "SHARED", "FATPIPE"]):
        chosen |= {"bb_bw": bandwidth(rng), "bb_lat": latency(rng), "bb_sharing_policy": policy}
    names = {"id": f"{name}s", "prefix": name, "suffix": ".x", "radical": f"1-{count - 1},9"}
    xml = tag("cluster", **names, **power(rng), bw=bandwidth(rng), lat=latency(rng), **chosen)
    return xml, [f"{name}{number}.x" for number in (*range(1, count), 9)]


def cables(rng, prefix, count):
    """Return the XML of some links, and a function that picks a few of them for a route."""
    policies = {
        f"{prefix}{n}": rng.choice(["SHARED", "SPLITDUPLEX", "FATPIPE"]) for n in range(count)
    }

    def use(name):
        way = {"direction": rng.choice(["UP", "DOWN"])} if policies[name] == "SPLITDUPLEX" else {}
        return tag("link_ctn", id=name, **way)

    xml = "".join(
        tag("link", id=name, bandwidth=bandwidth(rng), latency=latency(rng), sharing_policy=policy)
        for name, policy in policies.items()
    )
    return xml, lambda most: "".join(map(use, rng.sample(list(policies), rng.randint(1, most))))


def full(rng, name="f"):
    hosts = [f"{name}{n}" for n in range(rng.randint(2, 6))]
    links, pick = cables(rng, f"{name}link", 6)
    both_ways = rng.choice(["YES", "NO"])
    pairs = (combinations if both_ways == "YES" else permutations)(hosts, 2)
    routes = "".join(tag("route", pick(3), src=a, dst=b, symmetrical=both_ways) for a, b in pairs)
    points = "".join(tag("host", id=host, **power(rng)) for host in hosts)
    return tag("zone", points + links + routes, id=f"{name}s", routing="Full"), hosts


def floyd(rng, name="y"):
    """A ring with chords, so that many ways are equally short."""
    hosts, routers = [f"{name}{n}" for n in range(5)], [f"{name}router{n}" for n in range(5)]
    ring = rng.sample(hosts + routers, 10)
    pairs = [*zip(ring, ring[1:] + ring[:1], strict=True), *zip(ring[:3], ring[5:8], strict=True)]
    links, pick = cables(rng, f"{name}link", 20)
    points = [tag("host", id=host, **power(rng)) for host in hosts]
    points += [tag("router", id=router) for router in routers]
    routes = "".join(tag("route", pick(rng.choice([1, 1, 2])), src=a, dst=b) for a, b in pairs)
    body = "".join(rng.sample(points, 10)) + links + routes
    return tag("zone", body, id=f"{name}s", routing="Floyd"), hosts


def star(rng):
    """Cabinets and single hosts round a backbone, and one more host in a zone of its own."""
    rates = {"speed": "2Gf", "bw": bandwidth(rng), "lat": latency(rng)}
    body = tag("cabinet", id="rack", prefix="r", suffix="", radical="1-3", **rates)
    body += tag("router", id="gate")
    for host, policy, halves in (("a", "SHARED", ("", "")), ("b", "SPLITDUPLEX", ("_UP", "_DOWN"))):
        body += tag("host", id=host, speed="1Gf,3Gf", pstate=rng.randrange(2))
        link = {"bandwidth": bandwidth(rng), "latency": latency(rng), "sharing_policy": policy}
        body += tag("link", id=f"to{host}", **link)
        body += tag("host_link", id=host, up=f"to{host}{halves[0]}", down=f"to{host}{halves[1]}")
    body += tag("backbone", id="spine", bandwidth=bandwidth(rng), latency=latency(rng))
    zones = tag("zone", body, id="star", routing="Cluster")
    zones += tag("zone", tag("host", id="far", **power(rng)), id="afar", routing="Full")
    links, pick = cables(rng, "wide", 2)
    route = tag("zoneRoute", pick(2), src="star", dst="afar", gw_src="gate", gw_dst="far")
    hosts = ["r1", "r2", "r3", "a", "b", "far"]
    return tag("zone", zones + links + route, id="world", routing="Full"), hosts


def nested(rng):
    parts = {"as": cluster(rng, "a"), "bs": full(rng, "b"), "cs": floyd(rng, "c")}
    gates = {"as": ["aas_router.x"], "bs": parts["bs"][1], "cs": parts["cs"][1]}
    routing = rng.choice(["Full", "Floyd"])
    pairs = [("as", "bs"), ("bs", "cs"), ("as", "cs")][: 3 if routing == "Full" else 2]
    links, pick = cables(rng, "wide", 4)
    routes = "".join(
        tag("zoneRoute", pick(2), src=a, dst=b, gw_src=gates[a][0], gw_dst=gates[b][-1])
        for a, b in pairs
    )
    body = "".join(xml for xml, _ in parts.values()) + links + routes
    hosts = [host for _, hosts in parts.values() for host in hosts]
    return tag("zone", body, id="world", routing=routing), hosts


def size(rng):
    return rng.choice([0, 65535, 65536, rng.choice(STEPS), *[int(2 ** rng.uniform(0, 22))] * 4])


def script(rng, ranks, phases=10):
    """Ranks drift apart, so the phases overlap and compete for the links."""
    lines = []
    for phase in range(phases):
        lines += [(rank, "compute", 0, 0, rng.randint(1, 10**7)) for rank in range(ranks)]
        lines += PHASES[phase % len(PHASES)](rng, ranks, phase)
    return "".join(" ".join(map(str, line)) + "\n" for line in lines)


def _blocking(rng, ranks, phase):
    for _ in range(ranks):
        (a, b), length = rng.sample(range(ranks), 2), size(rng)
        yield a, rng.choice(["Send", "Send", "Ssend"]), b, phase, length
        yield b, "Recv", a, phase, length


def _all_at_once(rng, ranks, phase):
    lines = []
    for _ in range(3 * ranks):
        a, b = rng.randrange(ranks), rng.randrange(ranks)
        lines += [(a, "Isend", b, phase, size(rng)), (b, "Irecv", a, phase, 1 << 22)]
    yield from rng.sample(lines, len(lines))
    for verb in ("Waitany", "compute", "Waitany", "compute", "Waitall"):
        yield from ((rank, verb, 0, 0, rng.randint(1, 10**7)) for rank in range(ranks))


def _from_any_source(rng, ranks, phase):
    root, *others = rng.sample(range(ranks), ranks)
    for rank in others:
        yield rank, "Send", root, phase, size(rng)
        yield root, "Recv", -1, phase, 1 << 22


def _round_a_ring(rng, ranks, phase):
    step = rng.randrange(1, ranks)
    return [(rank, "Sendrecv", (rank + step) % ranks, phase, size(rng)) for rank in range(ranks)]


def _with_any_tag(rng, ranks, phase):
    a, b = rng.sample(range(ranks), 2)
    yield a, "Issend", b, phase, size(rng)
    yield a, "Waitall", 0, 0, 0
    yield b, "Recv", a, -1, 1 << 22


PHASES = (_blocking, _all_at_once, _from_any_source, _round_a_ring, _with_any_tag)
