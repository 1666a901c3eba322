/* Puts rte's C library under a program that was built for MPICH; see rtld-audit(7).
 *
 * The loader asks an auditor about each name before it searches, so this beats an RPATH. Unlike
 * LD_PRELOAD it loads nothing that the process does not ask for, and leaves a PMPI wrapper ahead of
 * the library. It does without libc, of which it would get a copy of its own.
 */
#include <stddef.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))

enum { AS_FIRST_ASKED = 1 }; /* LA_SER_ORIG */

static char library[4096]; /* a copy, since a program may write over its environment */

/* What follows the prefix, or NULL if the text starts otherwise. */
static const char *after(const char *prefix, const char *text) {
    while (*prefix)
        if (*prefix++ != *text++) return NULL;
    return text;
}

__attribute__((constructor)) static void find_library(int count, char **words, char **variables) {
    (void)count, (void)words;
    for (; variables && *variables; variables++) {
        const char *path = after("RTE_LIBMPI=", *variables);
        for (size_t i = 0; path && i < sizeof library - 1 && (library[i] = path[i]); i++) continue;
    }
}

static int is_mpich(const char *path) {
    const char *name = path, *rest;
    for (const char *each = path; *each; each++)
        if (*each == '/') name = each + 1;
    if ((rest = after("libmpi.so.12", name)) || (rest = after("libmpich.so", name)))
        return !*rest || *rest == '.';
    return (rest = after("libmpi.so", path)) && !*rest; /* in a directory, it may be Open MPI's */
}

EXPORTED unsigned la_version(unsigned version) { return version; }

EXPORTED char *la_objsearch(const char *name, uintptr_t *cookie, unsigned stage) {
    (void)cookie;
    return stage == AS_FIRST_ASKED && *library && is_mpich(name) ? library : (char *)name;
}
