/* The processes that this one knows: its own job's, and any that it meets later. */
#include "peers.h"

#include "credit.h"
#include "transport/transport.h"

enum { BUCKETS = 4096 };

/* Threads read `rte_peers` without the lock, so a table that is outgrown is kept. */
struct table {
    struct table *outgrown;
    struct peer *peers[];
};

struct peer **rte_peers;
static struct table *table;
static int numbers_given, table_size;
static struct peer *buckets[BUCKETS];
static uint64_t own_job;
static int own_job_size;
static const struct transport *within_job;

int peers_job_size(void) { return own_job_size; }

static void resize_table(int size) {
    struct table *larger = rte_allocate(sizeof *larger + size * sizeof *larger->peers);
    for (int i = 0; i < size; i++) larger->peers[i] = i < table_size ? table->peers[i] : NULL;
    larger->outgrown = table;
    table = larger;
    table_size = size;
    store_release(&rte_peers, &table->peers[0]);
}

static int number_for(uint64_t job, int rank) {
    if (job == own_job && 0 <= rank && rank < own_job_size) return rank;
    if (numbers_given == table_size) resize_table(2 * table_size);
    return numbers_given++;
}

struct peer *peers_find(uint64_t job, int rank) {
    struct peer **bucket = &buckets[(job + (unsigned)rank) % BUCKETS];
    for (struct peer *peer = *bucket; peer; peer = peer->next_in_bucket)
        if (peer->job == job && peer->rank == rank) return peer;
    struct peer *peer = rte_allocate(sizeof *peer);
    *peer = (struct peer){.job = job, .rank = rank, .offset = -FRAME_SIZE};
    peer->credit = peer->budget = credit_budget(job == own_job ? own_job_size : 0);
    peer->transport = job == own_job && within_job ? within_job : transport_default();
    peer->number = number_for(job, rank);
    store_release(&table->peers[peer->number], peer);
    peer->next_in_bucket = *bucket;
    return *bucket = peer;
}

struct peer *peers_find_in_own_job(int rank) { return peers_find(own_job, rank); }

void peers_visit(void (*visit)(struct peer *)) {
    for (int i = 0; i < BUCKETS; i++)
        for (struct peer *peer = buckets[i]; peer; peer = peer->next_in_bucket) visit(peer);
}

static void claim(struct peer *peer) {
    if (peer->job == own_job && peer->transport == transport_default())
        peer->transport = within_job;
}

void peers_serve_job_by(const struct transport *transport) {
    within_job = transport;
    peers_visit(claim);
}

void peers_ask_for_address(struct peer *peer) {
    if (peer->wanted) return;
    peer->wanted = true;
    peer->next_wanted = engine.wanted;
    engine.wanted = peer;
    call_for_caller();
}

void rte_set_identity(uint64_t job, int rank, int job_size) {
    own_job = job;
    own_job_size = numbers_given = job_size;
    resize_table(job_size + 1);
    engine.self = rte_peer(job, rank);
}

struct peer *rte_peer(uint64_t job, int rank) {
    engine_lock();
    struct peer *peer = peers_find(job, rank);
    engine_unlock();
    return peer;
}

struct peer *rte_peer_in_own_job(int rank) { return rte_peer(own_job, rank); }

const char *rte_transport_name(const struct peer *peer) { return peer->transport->name; }

void rte_connect(struct peer *peer) {
    engine_lock();
    if (peer->transport->connect) peer->transport->connect(peer);
    engine_unlock();
}

struct peer *rte_next_unknown_peer(void) {
    engine_lock();
    struct peer *peer = engine.wanted;
    if (peer) {
        engine.wanted = peer->next_wanted;
        peer->wanted = false;
    }
    store_release(&rte_needs_caller, engine.wanted || engine.reductions);
    engine_unlock();
    return peer;
}
