/* The memory in which a rank tells its daemon what it waits for; see rte.protocol.status_page. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "progress.h"

struct page {
    uint64_t serial; /* 0 while the report is hidden */
    uint64_t sent, received;
    uint32_t length;
    uint32_t activity;
    char report[];
};

static struct page unmapped, *page = &unmapped;
static size_t room;
static uint64_t showings;

int page_map(int fd, size_t size) {
    void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED) return errno;
    page = mapped;
    room = size - sizeof *page;
    return 0;
}

bool rte_page_is_shown(void) { return load_relaxed(&page->serial); }

void rte_page_hide(void) { store_release(&page->serial, 0); }

void rte_page_set_activity(enum page_activity activity) {
    store_relaxed(&page->activity, activity);
}

void page_refresh(void) {
    if (page->sent != engine.sent || page->received != engine.received) rte_page_hide();
    engine.page_may_show = rte_page_is_shown();
}

void page_show(void) {
    if (rte_page_is_shown()) return;
    full_fence(); /* a reader that sees a new count must also see that the page was hidden */
    page->sent = engine.sent;
    page->received = engine.received;
    rte_page_set_activity(PAGE_WAITING);
    engine.page_may_show = true;
    store_release(&page->serial, ++showings);
}

void rte_page_show(const uint64_t *word, uint64_t seen) {
    engine_lock();
    if (load_relaxed(word) == seen && !rte_needs_caller && !engine.deferred) page_show();
    engine_unlock();
}

void rte_page_write_report(const char *report, size_t length) {
    engine_lock();
    rte_page_hide();
    full_fence(); /* a release does not keep the stores that follow it from being seen first */
    page->length = MIN(length, room);
    memcpy(page->report, report, page->length);
    engine_unlock();
}
