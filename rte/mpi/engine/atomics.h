/* Atomics with their memory order spelled out, and the pause of a spinning core. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#define load_relaxed(place) __atomic_load_n(place, __ATOMIC_RELAXED)
#define load_acquire(place) __atomic_load_n(place, __ATOMIC_ACQUIRE)
#define store_relaxed(place, value) __atomic_store_n(place, value, __ATOMIC_RELAXED)
#define store_release(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)
#define exchange(place, value) __atomic_exchange_n(place, value, __ATOMIC_ACQ_REL)
#define add_and_fetch(place, change) __atomic_add_fetch(place, change, __ATOMIC_ACQ_REL)

static inline bool swap_if_equal(uint64_t *word, uint64_t expected, uint64_t desired) {
    return __atomic_compare_exchange_n(word, &expected, desired, false, __ATOMIC_ACQ_REL,
                                       __ATOMIC_ACQUIRE);
}

static inline void full_fence(void) {
#if defined(__SANITIZE_THREAD__) /* it does not model fences, and refuses to compile one */
    static uint64_t word;
    __atomic_fetch_add(&word, 1, __ATOMIC_SEQ_CST);
#else
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

static inline void cpu_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}
