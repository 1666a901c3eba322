/* Finds the driver's functions, once the program has loaded it. */
#include "driver.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "../../state.h"
#include "../cuda.h"

enum { LONGEST_FAILURE = 256 };

struct driver driver;

static int read_loads(struct dl_phdr_info *library, size_t size, void *loads) {
    (void)size;
    *(uint64_t *)loads = library->dlpi_adds;
    return 1;
}

static bool find_functions(void) {
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
#define FIND(name, suffix, ...) driver.is_too_old |= !(driver.name = dlsym(library, #name suffix));
    if (library) {
        DRIVER_FUNCTIONS(FIND)
    }
    dlerror();
    return library && driver.cuPointerGetAttributes;
}

bool rte_cuda_is_loaded(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static uint64_t loads_seen;
    static bool is_loaded;
    uint64_t loads = 0;
    if (load_acquire(&is_loaded)) return true;
    dl_iterate_phdr(read_loads, &loads);
    if (loads != load_acquire(&loads_seen)) { /* dlopen would search the disk each time */
        pthread_mutex_lock(&lock);
        if (!is_loaded) store_release(&is_loaded, find_functions());
        store_release(&loads_seen, loads);
        pthread_mutex_unlock(&lock);
    }
    return load_acquire(&is_loaded);
}

const char *driver_failure(const char *function, int result) {
    static _Thread_local char text[LONGEST_FAILURE];
    const char *name = NULL, *meaning = NULL;
    if (!result) return NULL;
    driver.cuGetErrorName(result, &name);
    driver.cuGetErrorString(result, &meaning);
    snprintf(text, sizeof text, "%s gave %s (%s)", function, name ?: "an unknown error",
             meaning ?: "no description");
    return text;
}

void driver_give_up(const char *failure) {
    char reason[2 * LONGEST_FAILURE];
    snprintf(reason, sizeof reason, "the GPU failed while MPI used its memory: %s", failure);
    launcher_abort(reason);
    _exit(1);
}
