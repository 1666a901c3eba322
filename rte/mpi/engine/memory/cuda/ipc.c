/* From device to device within a host: the receiver maps the sender's memory, and copies. */
#include <string.h>

#include "device.h"

static void give_back_packed(struct transfer *send) {
    int64_t size = send->data.size;
    send->finish = NULL;
    rte_give_back_scratch(&send->data);
    send->data.size = size;
}

/* The receiver does not know our datatype, so it gets a packed copy. */
static bool pack_on_device(struct transfer *send) {
    struct span packed;
    if (!rte_take_scratch(send->data.memory, send->data.size, &packed)) return false;
    copy_spans(&send->data, &packed);
    send->data = packed;
    send->finish = give_back_packed;
    return true;
}

/* Managed memory, stream-ordered pools and ranges that the program maps itself have no handles. */
static bool describe(const struct span *data, struct export *export) {
    static const int wanted[] = {POINTER_IS_IPC_CAPABLE, POINTER_BUFFER_ID};
    int is_capable = 0;
    void *answers[] = {&is_capable, &export->allocation};
    char *start;
    size_t size;
    cu_ipc_handle handle;
    if (driver.cuPointerGetAttributes(2, wanted, answers, data->base) || !is_capable ||
        driver.cuMemGetAddressRange(&start, &size, data->base) ||
        driver.cuIpcGetMemHandle(&handle, start))
        return false;
    export->start = (uintptr_t)start;
    export->size = size;
    export->offset = data->base - start;
    memcpy(export->handle, &handle, sizeof handle);
    return true;
}

bool ipc_export(struct transfer *send, struct export *export) {
    struct device *device = device_of(&send->data);
    if (send->data.shape && !pack_on_device(send)) return false;
    device_enter(device);
    bool is_exported = describe(&send->data, export);
    device_leave(device);
    return is_exported;
}

bool ipc_import(struct peer *owner, const struct export *export, const struct span *target) {
    if (export->offset < 0 || export->offset > export->size - target->size) return false;
    char *mapped = cache_lock_mapping(device_of(target), owner, export);
    if (mapped) {
        struct span source = {mapped + export->offset, NULL, 0, target->size, target->memory};
        copy_spans(&source, target);
    }
    cache_unlock();
    return mapped;
}
