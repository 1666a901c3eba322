"""Programs for `model`, most with one known fault. A comment marks the line to be named."""

import random

STEP = 0.01


def noise(me, step):
    return random.Random(f"{me.rank} {step}").random()


async def halo(me, size=4096):
    requests = [me.irecv(me.left), me.irecv(me.right)]
    requests += [me.isend(me.right, size), me.isend(me.left, size)]
    await me.waitall(requests)  # halo


def stepping(work, steps=40):
    async def program(me):
        for step in range(steps):
            me.compute(STEP * work(me, step))
            await me.collective()  # stepping

    return program


def stencil(work, steps=60):
    async def program(me):
        for step in range(steps):
            await halo(me)
            me.compute(STEP * work(me, step))

    return program


def jitter(me, step):
    return 1 + 0.1 * noise(me, step)


def slow(*ranks, factor=2):
    return lambda me, step: jitter(me, step) * (factor if me.rank in ranks else 1)


def erratic(me, step):
    return 0.5 + 2 * noise(me, step)


async def even_and_odd(me, work=jitter):
    for step in range(40):
        me.compute(STEP * work(me, step))
        if me.rank % 2:
            await me.recv(me.left)
            await me.send(me.right)
        else:
            await me.send(me.right)
            await me.recv(me.left)


async def serial_start(me):
    me.compute(0.4 if me.rank == 0 else 0)
    await me.collective("Bcast", 100_000)  # serial_start
    await stepping(jitter)(me)


async def straggler(me):
    me.compute(2 if me.rank == 1 else 1)


async def two_programs(me):
    for step in range(40):
        if me.rank < me.size // 2:
            me.compute(STEP * jitter(me, step))
            await me.collective("Barrier")  # two_programs
        else:
            me.compute(2 * STEP * jitter(me, step))
            await me.collective("Barrier")


async def late_receiver(me):
    for _ in range(40):
        if me.rank == 0:
            me.compute(STEP)
            await me.send(1, 1 << 20)  # late_receiver
        else:
            me.compute(3 * STEP)
            await me.recv(0)


async def ring(me, laps=10):
    for lap in range(laps):
        if me.rank or lap:
            await me.recv(me.left)  # ring
        me.compute(STEP * jitter(me, lap))
        await me.send(me.right)


async def pass_along(me, size=2048):
    if me.rank:
        await me.recv(me.left)  # prefix_sum
    me.compute(STEP / 2)
    if me.right:
        await me.send(me.right, size)


async def prefix_sum(me):
    for step in range(20):
        me.compute(STEP * jitter(me, step))
        await pass_along(me)
        await me.collective()


async def blocking_shift(me):
    for _ in range(20):
        me.compute(STEP / 10)
        if me.right:
            await me.send(me.right, 20 << 20)  # blocking_shift
        if me.rank:
            await me.recv(me.left)
        await me.collective()


async def in_order(me):
    for turn in range(me.size):
        me.compute(0.1 if turn == me.rank else 0)
        await me.collective("Barrier")  # in_order


def pipeline(items):
    async def program(me):
        for item in range(items):
            if me.rank:
                await me.recv(me.left)  # pipeline
            me.compute(STEP * jitter(me, item))
            if me.right:
                await me.send(me.right)

    return program


def farm(at_once=True, collating=0.0):
    async def program(me):
        for _ in range(30):
            if me.rank:
                await me.recv(0)  # farm
                me.compute(STEP)
                await me.send(0)
                continue
            workers = range(1, me.size)
            for batch in [workers] if at_once else [[worker] for worker in workers]:
                for worker in batch:
                    await me.send(worker)
                for worker in batch:
                    await me.recv(worker)  # collect
            me.compute(collating)

    return program


async def flood(me, count=3000):
    for _ in range(count):
        me.compute(0.5e-6)
        await me.sendrecv(me.right, me.left, 8)  # flood


async def flood_of_requests(me):
    for _ in range(2):
        requests = [me.isend(me.right, 16) for _ in range(2000)]  # flood_of_requests
        await me.waitall(requests + [me.irecv(me.left) for _ in range(2000)])
        me.compute(STEP / 10)


async def flood_of_reductions(me):
    for _ in range(3000):
        await me.collective()  # flood_of_reductions


async def transpose(me):
    for step in range(20):
        me.compute(STEP * jitter(me, step))
        await me.collective("Alltoall", 50_000_000)  # transpose


async def paused_start(me):
    me.call("Pcontrol", "local", tag=0)
    me.compute(5 if me.rank == 0 else 1)
    me.call("Pcontrol", "local", tag=1)
    await stepping(jitter)(me)


async def never_comes(me):
    await stepping(jitter, 10)(me)
    if me.rank == 2:
        me.compute(1)
        await me.recv(0)
    else:
        await me.collective("Barrier")  # never_comes


async def three_faults(me):
    await stepping(slow(1, factor=3), 24)(me)
    await ring(me, 16)
    await me.collective("Alltoall", 1_100_000_000)


async def solver(me, steps=40, late=2):
    """Its functions are sampled. The late rank's extra work is over before the others wait."""
    for _ in range(steps):
        me.compute(STEP * (me.rank == late), "main", "step", "refine")
        me.compute(1.5 * STEP, "main", "step", "smooth")
        me.compute(STEP / 2, "main", "step", "norm")
        await me.collective()
