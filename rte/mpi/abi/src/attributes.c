/* The attributes of keys that C has made. PETSc reads them for every object that it makes, and
 * still does after Python has ended. Python's Dup and Free call us for them. */
#include <stdlib.h>

#include "records.h"

/* MPICH's Fortran and C++ libraries call the program's functions through these. */
typedef int copy_proxy(MPI_Copy_function *function, int handle, int keyval, void *extra_state,
                       int form, void *value, void **copy, int *is_copied);
typedef int delete_proxy(MPI_Delete_function *function, int handle, int keyval, int form,
                         void *value, void *extra_state);

#define FIRST_KEYVAL 0xA4000000u

enum { MOST_KEYVALS = 1 << 26 };

struct key {
    int keyval;
    enum kind kind;
    int64_t references; /* its attributes, and the program until it frees it */
    bool is_freed;
    MPI_Copy_function *copy;
    MPI_Delete_function *delete;
    copy_proxy *copy_through;
    delete_proxy *delete_through;
    void *extra_state;
};

struct attribute {
    struct attribute *next;
    struct key *key;
    void *value;
    int form; /* an integer from Fortran is seen in C as a pointer to it */
};

static struct key **keys;
static uint32_t key_count, first_free;

/* ---- Keys ---- */

static int copy_in_c(MPI_Copy_function *function, int handle, int keyval, void *extra_state,
                     int form, void *value, void **copy, int *is_copied) {
    bool is_as_it_is = form == VALUE_POINTER || function == MPIR_Dup_fn;
    return function(handle, keyval, extra_state, is_as_it_is ? value : &value, copy, is_copied);
}

static int delete_in_c(MPI_Delete_function *function, int handle, int keyval, int form, void *value,
                       void *extra_state) {
    return function(handle, keyval, form == VALUE_POINTER ? value : &value, extra_state);
}

int MPIR_Dup_fn(int handle UNUSED, int keyval UNUSED, void *extra_state UNUSED, void *value,
                void *copy, int *is_copied) {
    *(void **)copy = value;
    return DONE(*is_copied = true);
}

bool rte_libmpi_owns_keyval(int keyval) { return keyval - FIRST_KEYVAL < MOST_KEYVALS; }

int create_keyval(CALL, MPI_Copy_function *copy, MPI_Delete_function *delete, int *keyval,
                  void *extra_state, enum kind kind) {
    current_phase(call);
    lock_records();
    while (first_free < key_count && keys[first_free]) first_free++;
    if (first_free == key_count && !(keys = realloc(keys, ++key_count * sizeof *keys)))
        end_job("%s has run out of memory", call->name);
    *keyval = FIRST_KEYVAL + first_free;
    *(keys[first_free] = rte_allocate(sizeof **keys)) =
        (struct key){*keyval, kind, 1, false, copy, delete, copy_in_c, delete_in_c, extra_state};
    unlock_records();
    return MPI_SUCCESS;
}

/* With a reference for the caller. NULL if there is none. */
static struct key *take_key(int keyval, enum kind kind) {
    lock_records();
    struct key *key = keyval - FIRST_KEYVAL < key_count ? keys[keyval - FIRST_KEYVAL] : NULL;
    if (key && key->kind != kind) key = NULL;
    if (key) key->references++;
    unlock_records();
    return key;
}

static void release_key(struct key *key) {
    lock_records();
    if (!--key->references) {
        uint32_t index = key->keyval - FIRST_KEYVAL;
        keys[index] = NULL;
        if (index < first_free) first_free = index;
        free(key);
    }
    unlock_records();
}

int set_proxies(CALL, int keyval, void *copy, void *delete) {
    lock_records();
    struct key *key = keyval - FIRST_KEYVAL < key_count ? keys[keyval - FIRST_KEYVAL] : NULL;
    if (key) key->copy_through = copy, key->delete_through = delete;
    unlock_records();
    return MPI_SUCCESS;
}

int free_keyval(CALL, int *keyval, enum kind kind) {
    struct key *key = take_key(*keyval, kind);
    if (!key) return DECLINED;
    if (!exchange(&key->is_freed, true)) release_key(key);
    release_key(key);
    return DONE(*keyval = MPI_KEYVAL_INVALID);
}

/* ---- One object's attributes ---- */

/* It needs the lock. */
static struct attribute **link_to(struct record *record, int keyval) {
    struct attribute **link = &record->attributes;
    while (*link && (*link)->key->keyval != keyval) link = &(*link)->next;
    return link;
}

/* The attribute takes over the caller's reference to the key. */
static void add(int handle, struct key *key, void *value, int form) {
    struct attribute *made = rte_allocate(sizeof *made);
    lock_records();
    struct record *record = record_for(handle);
    *made = (struct attribute){record->attributes, key, value, form};
    record->attributes = made;
    unlock_records();
}

static struct attribute *find(int handle, int keyval) {
    lock_records();
    struct record *record = find_record(handle);
    struct attribute *found = record ? *link_to(record, keyval) : NULL;
    unlock_records();
    return found;
}

/* The caller has a reference to the key. If its function fails, the attribute stays. The function
 * may read the attribute, or delete it itself. */
static int delete(int handle, struct key *key) {
    struct attribute *it = find(handle, key->keyval);
    if (!it) return MPI_SUCCESS;
    if (key->delete) {
        int code = key->delete_through(key->delete, handle, key->keyval, it->form, it->value,
                                       key->extra_state);
        if (code) return code;
    }
    lock_records();
    struct record *record = record_for(handle);
    struct attribute **link = link_to(record, key->keyval);
    if ((it = *link)) {
        *link = it->next;
        key->references--;
        free(it);
    }
    drop_record_if_empty(record);
    unlock_records();
    return MPI_SUCCESS;
}

static int report(CALL, int handle, int keyval, int code) {
    if (!code) return MPI_SUCCESS;
    return fail(call, handle, code, "the delete function of keyval %#x failed", keyval);
}

static bool is_valid(CALL, int handle, enum kind kind) {
    current_phase(call);
    return kind_of(handle) == kind && (rte_handle_object(handle) || late_communicator(handle));
}

static struct key *key_for(CALL, int handle, int keyval, enum kind kind) {
    return is_valid(call, handle, kind) ? take_key(keyval, kind) : NULL;
}

int set_attribute(CALL, int handle, int keyval, void *value, int form, enum kind kind) {
    struct key *key = key_for(call, handle, keyval, kind);
    if (!key) return DECLINED;
    int code = delete(handle, key);
    if (code)
        release_key(key);
    else
        add(handle, key, value, form);
    return report(call, handle, keyval, code);
}

int delete_attribute(CALL, int handle, int keyval, enum kind kind) {
    struct key *key = key_for(call, handle, keyval, kind);
    if (!key) return DECLINED;
    int code = delete(handle, key);
    release_key(key);
    return report(call, handle, keyval, code);
}

int get_attribute(CALL, int handle, int keyval, void *value, int *flag, int form, enum kind kind) {
    static const int tag_ub = INT_MAX; /* libraries ask for it with each communicator they make */
    if (keyval == MPI_TAG_UB && form == VALUE_POINTER && kind == KIND_COMM &&
        communicator_of(handle))
        return DONE((*(const int **)value = &tag_ub, *flag = true));
    struct key *key = key_for(call, handle, keyval, kind);
    if (!key) return DECLINED;
    struct attribute *it = find(handle, keyval);
    if (it) *(void **)value = form == VALUE_POINTER && it->form != form ? &it->value : it->value;
    release_key(key);
    return DONE(*flag = it != NULL);
}

bool rte_libmpi_find_attribute(int handle, int keyval, void **value) {
    struct attribute *it = find(handle, keyval);
    if (it) *value = it->value;
    return it;
}

/* ---- All of them, for Dup and Free. Their functions may change the list meanwhile. ---- */

/* The keys, the latest first, each with a reference. The list ends with NULL. */
static struct key **list_keys(int handle) {
    size_t count = 0;
    lock_records();
    struct record *record = find_record(handle);
    struct attribute *first = record ? record->attributes : NULL;
    for (struct attribute *each = first; each; each = each->next) count++;
    struct key **list = rte_allocate((count + 1) * sizeof *list), **end = list;
    for (struct attribute *each = first; each; each = each->next)
        (*end++ = each->key)->references++;
    *end = NULL;
    unlock_records();
    return list;
}

int rte_libmpi_copy_attributes(int original, int duplicate) {
    int code = MPI_SUCCESS;
    struct key **list = list_keys(original), **end = list;
    while (*end) end++;
    while (end != list) {
        struct key *key = *--end;
        struct attribute *it = code || !key->copy ? NULL : find(original, key->keyval);
        int is_copied = false, form = it ? it->form : 0;
        void *copy = NULL;
        if (it)
            code = key->copy_through(key->copy, original, key->keyval, key->extra_state, form,
                                     it->value, &copy, &is_copied);
        if (is_copied && !code)
            add(duplicate, key, copy, form);
        else
            release_key(key);
    }
    free(list);
    if (code) rte_libmpi_delete_attributes(duplicate);
    return code;
}

int rte_libmpi_delete_attributes(int handle) {
    int code = MPI_SUCCESS;
    for (bool had_any = true; had_any && !code;) {
        struct key **list = list_keys(handle);
        had_any = *list;
        for (struct key **key = list; *key; key++) {
            code = code ?: delete(handle, *key);
            release_key(*key);
        }
        free(list);
    }
    return code;
}
